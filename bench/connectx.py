"""The rows of bench/run that set the mlx5 model beside the default one."""

from measure import Machine
from tables import Comparison

MIB = 1 << 20


def by_perftest(machine: Machine, program: str, size: int, size_name: str, target: float) -> Comparison:
    is_latency = program.endswith("_lat")
    scale, form = (1, "{:.3f} µs") if is_latency else (1e-6, "{:.1f} M/s") if size == 8 else (size / 1e9, "{:.1f} GB/s")
    on_mlx5 = [machine.under_softhca("auto", "--model", "mlx5")] * 2
    return Comparison(f"mlx5: `{program}`, {size_name}", "the default model", form, target, not is_latency,
                      lambda: scale * machine.perftest(program, size, "auto", on_mlx5),
                      lambda: scale * machine.perftest(program, size, "auto"))


def comparisons(machine: Machine) -> list[Comparison]:
    def ucx(test: str, size: int, transport: str) -> float:
        if transport == "tcp":
            return machine.ucx(test, size, "tcp", count=20_000)
        # Long enough that UCX's registration of its buffer pools, once, counts for little.
        model = "mlx5" if transport == "mlx5" else "softhca"
        return machine.ucx(test, size, f"rc_{transport},ud_{transport}", machine.under_softhca("auto", "--model", model),
                           500_000)

    return [
        *(by_perftest(machine, f"ib_{verb}_lat", 8, "8 B", 2.5) for verb in ("send", "write")),
        *(by_perftest(machine, f"ib_{verb}_bw", 8, "8 B", 0.4) for verb in ("send", "write")),
        *(by_perftest(machine, f"ib_{verb}_bw", 1 << 16, "64 KiB", 0.85) for verb in ("send", "write", "read")),
        Comparison("mlx5: `tag_lat` on `rc_mlx5`, 8 B", "`tcp`", "{:.3f} µs", 1.0, False,
                   lambda: ucx("tag_lat", 8, "mlx5"), lambda: ucx("tag_lat", 8, "tcp")),
        Comparison("mlx5: `tag_lat` on `rc_mlx5`, 8 B", "`rc_verbs`", "{:.3f} µs", 3.0, False,
                   lambda: ucx("tag_lat", 8, "mlx5"), lambda: ucx("tag_lat", 8, "verbs")),
        Comparison("mlx5: `tag_bw` on `rc_mlx5`, 1 MiB", "`rc_verbs`", "{:.1f} GB/s", 0.85, True,
                   lambda: ucx("tag_bw", MIB, "mlx5") * MIB / 1e9, lambda: ucx("tag_bw", MIB, "verbs") * MIB / 1e9),
    ]
