"""Where the link and the multiprocessors stand idle in one call, by PyTorch's profiler."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import torch

TENTHS = 10


def trace(call: Callable[[], object]) -> list[dict[str, Any]]:
    """The copies and kernels of the second of two calls, after one event for the whole of it."""
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        common.milliseconds(call)
        with torch.profiler.record_function("call"):
            common.milliseconds(call)
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    whole = next(one for one in events if one.get("cat") == "user_annotation")
    work = (one for one in events if one.get("cat") in ("kernel", "gpu_memcpy"))
    return [whole, *(one for one in work if one["ts"] > whole["ts"])]


def print_busy_shares(call: Callable[[], object], ranks: int) -> None:
    whole, *events = trace(call)
    width = whole["dur"] / TENTHS
    edges = [whole["ts"] + tenth * width for tenth in range(TENTHS)]
    rows = {
        "Copies to the host": ([one for one in events if "DtoH" in one["name"]], 1),
        "Copies from the host": ([one for one in events if "HtoD" in one["name"]], 1),
        "Kernels": ([one for one in events if one["cat"] == "kernel"], ranks),
    }
    ends = (f"{(tenth + 1) * width / 1e3:.0f}" for tenth in range(TENTHS))
    common.print_head(f"{ranks} ranks, % busy until ms", *ends, "First at, ms", "GB/s when busy")
    for name, (spans, queues) in rows.items():
        shares = [
            sum(
                max(0, min(one["ts"] + one["dur"], edge + width) - max(one["ts"], edge))
                for one in spans
            )
            / (queues * width)
            for edge in edges
        ]
        first = (min(one["ts"] for one in spans) - whole["ts"]) / 1e3
        rate = sum(one["args"].get("bytes", 0) for one in spans) / sum(one["dur"] for one in spans)
        cells = (f"{100 * share:.0f}" for share in shares)
        common.print_row(name, *cells, f"{first:.1f}", f"{rate / 1e3:.0f}" if rate else "")
