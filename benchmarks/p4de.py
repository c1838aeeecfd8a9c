"""Simulates `usp`, `topology` and `torus` on p4de nodes, for the SwiftFusion paper's workloads.

It needs no GPU, and nothing in it is measured or fitted.
"""

import argparse
import statistics

import seqweave

# Tokens, text tokens, heads and head_dim. CogVideoX has 4,080 tokens in a latent frame at 768x1360,
# and two such frames a second after the first.
WORKLOADS = {
    "Flux 3072": (192 * 192, 512, 24, 128),
    "Flux 4096": (256 * 256, 512, 24, 128),
    "CogVideoX 20 s": (41 * 4080, 226, 48, 64),
    "CogVideoX 40 s": (81 * 4080, 226, 48, 64),
}
# The projections and the MLP of a block have 12 width^2 weights for each token, and an A100 is
# taken to multiply at 80% of its peak.
BLOCK_FLOPS_PER_WIDTH_SQUARED = 24
MATRIX_FLOPS_PER_SECOND = 250e12


def simulate(shape: tuple[int, int, int, int], nodes: int, transport: str) -> list[float]:
    """Seconds of `usp` over NCCL, and of `topology` and `torus` over `transport`."""
    tokens, text_tokens, heads, head_dim = shape
    return [
        seqweave.plan(
            tokens=tokens,
            text_tokens=text_tokens,
            heads=heads,
            head_dim=head_dim,
            topology=seqweave.Topology.preset("p4de", nodes=nodes),
            strategy=strategy,
            transport="nccl" if strategy == "usp" else transport,
        ).predicted_seconds
        for strategy in ("usp", "topology", "torus")
    ]


def row(*cells: object) -> None:
    print("| " + " | ".join(f"{x:.2f}" if isinstance(x, float) else str(x) for x in cells) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transport", choices=["nccl", "nvshmem"], default="nccl")
    transport = parser.parse_args().transport

    row("Workload", "Nodes", "usp, ms", "topology", "torus", "topology, block", "torus, block")
    print("|---" + "|--:" * 6 + "|")
    gains: dict[int, list[list[float]]] = {2: [], 3: [], 4: []}
    for name, shape in WORKLOADS.items():
        tokens, text_tokens, heads, head_dim = shape
        for nodes, rows in gains.items():
            usp, *others = simulate(shape, nodes, transport)
            flops = BLOCK_FLOPS_PER_WIDTH_SQUARED * (heads * head_dim) ** 2
            rest = flops * (tokens / (8 * nodes) + text_tokens) / MATRIX_FLOPS_PER_SECOND
            rows.append([(usp + extra) / (one + extra) for extra in (0, rest) for one in others])
            row(name, nodes, f"{1e3 * usp:.1f}", *rows[-1])
    gains_by_nodes = {**gains, "All": [gain for rows in gains.values() for gain in rows]}
    for nodes, rows in gains_by_nodes.items():
        row("Mean", nodes, "", *map(statistics.mean, zip(*rows, strict=True)))

    print()
    row("Tokens, 24 heads, 4 nodes", "torus, heads of 64", "torus, heads of 128")
    print("|---" + "|--:" * 2 + "|")
    for thousands in (96, 128, 160, 192):
        times = (simulate((1024 * thousands, 0, 24, size), 4, transport) for size in (64, 128))
        row(f"{thousands}K", *(usp / torus for usp, _, torus in times))


if __name__ == "__main__":
    main()
