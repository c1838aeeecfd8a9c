"""Draws the flagship's times, from the table in docs/benchmarks.md. Needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
BARS = {
    "Stock peer": ("Ulysses with FlexAttention", "#8b95a3"),
    "Tuned peer": ("The same, pipelined by head", "#5b6572"),
    "`auto`": ("seqweave", "#1f6feb"),
}


def cells(label: str) -> list[float]:
    """The first number in each column of the row with that label."""
    row = re.search(rf"^\| {re.escape(label)} \|(.*)", (DOCS / "benchmarks.md").read_text(), re.M)
    if row is None:
        raise SystemExit(f"docs/benchmarks.md has no row '{label}'")
    return [float(number) for number in re.findall(r"(?:^|\|) \**([\d.]+)", row[1])[:3]]


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "seqweave"})
    figure, axes = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
    for index, (row, (label, colour)) in enumerate(BARS.items()):
        places = [column + 0.27 * (index - 1) for column in range(3)]
        times = cells(row)
        axes.bar(places, times, 0.25, label=label, color=colour)
        # At the foot of the bars, clear of the floor's line.
        for place, time in zip(places, times, strict=True):
            axes.text(place, 4, f"{time:.0f}", ha="center", color="white", fontweight="bold")
    edges = ([column + side for column in range(3)] for side in (-0.43, 0.43))
    axes.hlines(cells("The floor"), *edges, "black", "dashed", label="The floor", linewidth=1)
    axes.set_xticks(range(3), ["2 ranks", "4 ranks", "8 ranks"])
    axes.set(ylabel="ms", title="One sparse HunyuanVideo layer, on the scale model")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    figure.savefig(DOCS / "images" / "flagship.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
