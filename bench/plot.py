"""Draws latency and bandwidth against message size."""

import statistics
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from measure import Machine

LATENCY_SIZES = [8, 64, 512, 4096, 32768, 262144]
BANDWIDTH_SIZES = [8, 64, 512, 4096, 65536, 1 << 20, 16 << 20]

Series = dict[str, tuple[Callable[[int], float], str, str]]


def size_label(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if size >> shift:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def series(machine: Machine, kind: str) -> Series:
    """By label: how to measure a size, the colour, and the line style."""
    return {
        "softhca send": (lambda n: machine.perftest(f"ib_send_{kind}", n, "auto"), "C0", "-"),
        "softhca write": (lambda n: machine.perftest(f"ib_write_{kind}", n, "auto"), "C1", "-"),
        "softhca write, --memory copy":
            (lambda n: machine.perftest(f"ib_write_{kind}", n, "copy"), "C2", ":"),
        "UCX tag": (lambda n: machine.ucx(f"tag_{kind}", n), "C0", "--"),
        "UCX put": (lambda n: machine.ucx(f"ucp_put_{kind}", n), "C1", "--"),
    }


def sweep(lines: Series, sizes: list[int], rounds: int) -> dict[str, list[float]]:
    """Gives each point's median."""
    samples = [{(label, size): line[0](size) for size in sizes for label, line in lines.items()}
               for _ in range(rounds)]
    return {label: [statistics.median(sample[label, size] for sample in samples) for size in sizes]
            for label in lines}


def draw(machine: Machine, path: Path, rounds: int) -> None:
    figure = Figure(figsize=(10, 4), layout="tight")
    panels = (("lat", LATENCY_SIZES, "One-way latency (µs), lower is better"),
              ("bw", BANDWIDTH_SIZES, "Bandwidth (GB/s), higher is better"))
    for axes, (kind, sizes, title) in zip(figure.subplots(1, 2), panels):
        lines = series(machine, kind)
        for label, values in sweep(lines, sizes, rounds).items():
            if kind == "bw":
                values = [rate * size / 1e9 for rate, size in zip(values, sizes)]
            axes.loglog(sizes, values, marker=".", label=label, color=lines[label][1],
                        linestyle=lines[label][2])
        axes.set_title(title)
        axes.set_xticks(sizes, [size_label(size) for size in sizes])
        axes.tick_params(axis="x", which="minor", bottom=False)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "softhca"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
