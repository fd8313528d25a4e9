"""The rows of bench/run that show what threads, and reading what arrives, cost a program."""

import statistics
import subprocess

from measure import Machine, iterations, named_figures
from pair import mpirun
from tables import Comparison

SIZES = {"4 KiB": 1 << 12, "64 KiB": 1 << 16, "1 MiB": 1 << 20, "16 MiB": 1 << 24}
THREAD_COST = 1.15
PEAK_MIB = 64


def beside_one_thread(machine: Machine, name: str, program: str, size: int) -> Comparison:
    is_latency = program.endswith("_lat")
    scale, form = (1, "{:.3f} µs") if is_latency else (1e-6, "{:.1f} M/s") if size == 8 else (size / 1e9, "{:.1f} GB/s")
    return Comparison(name, "one thread", form, THREAD_COST if is_latency else round(1 / THREAD_COST, 2),
                      not is_latency, lambda: scale * machine.perftest(program, size, "auto"),
                      lambda: scale * machine.perftest(program, size, "auto", threads=False))


def read_by_receiver(machine: Machine, name: str) -> Comparison:
    size = SIZES[name]
    count = iterations(size, True) * 2
    cpus = (machine.server_cpu, machine.client_cpu)

    def on_ucx() -> float:
        return named_figures(subprocess.check_output(
            ["taskset", "-c", "{},{}".format(*cpus), *mpirun("posix,cma"), "-n", "2", "--bind-to", "hwthread",
             machine.build / "bench/mpi_stream", str(size), str(count)], text=True))["per_second"]

    return Comparison(f"Sends of {name} that the receiver reads", "UCX", "{:.1f} GB/s", 1.5, True,
                      lambda: machine.figures("stream", size, count, *cpus)["per_second"] * size / 1e9,
                      lambda: on_ucx() * size / 1e9)


def registration_loop(machine: Machine, name: str) -> Comparison:
    arguments = ("registration", "loop", SIZES[name], min(30_000, iterations(SIZES[name], True)))
    return Comparison(f"Register, receive {name} once and deregister", "`--memory copy`", "{:.1f} µs", 1.2, False,
                      lambda: machine.figures(*arguments)["us"],
                      lambda: machine.figures(*arguments, options=["--memory", "copy"])["us"])


def beside_mappings(machine: Machine, name: str, figure: str, target: float | None) -> Comparison:
    return Comparison(f"Register beside 10,000 mappings: {name}", "none", "{:.0f} µs", target, False,
                      lambda: machine.figures("registration", "beside", 10_000)[figure],
                      lambda: machine.figures("registration", "beside", 0)[figure])


def comparisons(machine: Machine) -> list[Comparison]:
    return [
        beside_one_thread(machine, "`ib_write_lat`, 8 B, with threads", "ib_write_lat", 8),
        beside_one_thread(machine, "`ib_read_lat`, 8 B, with threads", "ib_read_lat", 8),
        beside_one_thread(machine, "`ib_atomic_lat`, with threads", "ib_atomic_lat", 8),
        beside_one_thread(machine, "`ib_write_bw`, 8 B, with threads", "ib_write_bw", 8),
        beside_one_thread(machine, "`ib_write_bw`, 64 KiB, with threads", "ib_write_bw", 1 << 16),
        *(read_by_receiver(machine, name) for name in ("64 KiB", "1 MiB")),
        *(registration_loop(machine, name) for name in SIZES),
        beside_mappings(machine, "each of 1,000 new buffers", "mean_us", 1.5),
        beside_mappings(machine, "one that moves at once", "first_us", None),
        Comparison("Register 1 GiB of touched memory", "a copy into fresh pages", "{:.0f} ms", 1.5, False,
                   lambda: machine.figures("registration", "first")["ms"],
                   lambda: machine.figures("registration", "first")["copy_ms"]),
    ]


def peak_cost(machine: Machine) -> tuple[str, str, str, bool]:
    mib = statistics.median(machine.figures("registration", "peak")["mib"] for _ in range(3))
    return "Extra memory at the peak of registering 1 GiB", f"{mib:.0f} MiB", f"< {PEAK_MIB} MiB", mib < PEAK_MIB
