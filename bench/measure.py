"""One measurement of each program. A latency is in microseconds, and a rate in messages a second."""

import argparse
import contextlib
import itertools
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pair import PairError, fabric_status, free_port, mpirun, run_pair, tcp_listens

MPI_TURNS = 20
WAYS = {"shared memory": [], "RoCEv2": ["--path", "wire"], "iWARP": ["--link", "iwarp", "--path", "wire"]}
SERIALS = itertools.count()


def iterations(size: int, is_latency: bool) -> int:
    """Enough for some tenths of a second, and for perftest to skip its search for a peak."""
    if is_latency:
        return min(200_000, max(200, 2_000_000_000 // size))
    return min(3_000_000, max(200, 10_000_000_000 // size))


def ucx_mean_us(output: str) -> float:
    # iterations; latency: median, last, overall; MB/s: last, overall; rate: last, overall
    return float([line.split() for line in output.splitlines() if line.strip()[:1].isdigit()][-1][3])


def named_figures(output: str) -> dict[str, float]:
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


@dataclass(frozen=True)
class Machine:
    build: Path
    server_cpu: int
    client_cpu: int

    @property
    def softhca(self) -> str:
        return str(self.build / "bin/softhca")

    def under_softhca(self, memory: str = "auto", *options: str) -> list[str]:
        return [self.softhca, "run", "--fabric", f"bench-{os.getpid()}-{memory}",
                "--memory", memory, *options, "--"]

    def perftest(self, program: str, size: int, memory: str, launches: Sequence[list[str]] = (),
                 count: int = 0, flags: Sequence[str] = (), threads: bool = True) -> float:
        """`launches` start the server and the client, if not in the usual fabric."""
        is_latency = program.endswith("_lat")
        count = count or iterations(size, is_latency)
        if memory == "copy":
            count = max(20, count // 5)
        port = free_port()
        server, client = launches or [self.under_softhca(memory)] * 2
        with_thread = ["sh", "-c", 'LD_PRELOAD=$LD_PRELOAD:$0 exec "$@"', str(self.build / "bench/libidle_thread.so")]
        command = [*with_thread * threads, program, "-F", "-s", str(size), "-n", str(count), "-p", str(port), *flags,
                   *(["--output=latency"] if is_latency else ["--output=message_rate", "-N"])]
        _, output = run_pair(["taskset", "-c", str(self.server_cpu), *server, *command],
                             ["taskset", "-c", str(self.client_cpu), *client, *command, "127.0.0.1"],
                             lambda: tcp_listens(port))
        return float(output.split()[-1]) * (1 if is_latency else 1e6)

    def ucx(self, test: str, size: int, transports: str = "posix,cma", launch: Sequence[str] = (), count: int = 0) -> float:
        is_latency = test.endswith("_lat")
        count = count or iterations(size, is_latency)
        if test == "tag_bw" and size > 4096:
            count = max(20, count // 5)
        port = free_port()
        command = [*launch, "env", f"UCX_TLS={transports}", "ucx_perftest", "-p", str(port)]
        _, output = run_pair(
            [*command, "-c", str(self.server_cpu)],
            [*command, "127.0.0.1", "-c", str(self.client_cpu), "-t", test, "-s", str(size),
             "-n", str(count), "-w", str(max(2, count // 20)), "-f"],
            lambda: tcp_listens(port))
        return ucx_mean_us(output) if is_latency else 1e6 / ucx_mean_us(output)

    def mpi(self, size: int, memories: list[str]) -> dict[str, float]:
        """The jobs take short turns, so that each meets the same placement of the CPUs."""
        launches = {"peer": mpirun("posix,cma"),
                    **{each: [*self.under_softhca(each), *mpirun("rc_verbs,ud_verbs")] for each in memories}}
        times: dict[str, list[float]] = {name: [] for name in launches}
        with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
            jobs = {}
            for name, launch in launches.items():
                fifos = [f"{directory}/{name}{rank}" for rank in (0, 1)]
                for fifo in fifos:
                    os.mkfifo(fifo)
                job = stack.enter_context(subprocess.Popen(
                    ["taskset", "-c", f"{self.server_cpu},{self.client_cpu}", *launch, "-n", "2",
                     "--bind-to", "hwthread", self.build / "bench/mpi_pingpong", str(size),
                     str(iterations(size, True) // 20), f"{directory}/{name}"],
                    stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True))
                jobs[name] = job, [stack.enter_context(open(fifo, "r+b", buffering=0)) for fifo in fifos]
            for name, (job, turns) in list(jobs.items()) * (MPI_TURNS + 1):
                for turn in turns:
                    turn.write(b".")
                assert job.stdout
                if not (line := job.stdout.readline()):
                    raise PairError(f"mpi_pingpong failed: {' '.join(launches[name])}")
                times[name].append(float(line))
        return {name: statistics.mean(each[1:]) for name, each in times.items()}

    def signature(self, block: int) -> dict[str, float]:
        """Bytes a second through a key that verifies, and through ISA-L's CRC alone."""
        output = subprocess.check_output(["taskset", "-c", str(self.client_cpu), *self.under_softhca(),
                                          self.build / "bench/signature", str(block)], text=True)
        return named_figures(output)

    def figures(self, program: str, *arguments: object, options: Sequence[str] = ()) -> dict[str, float]:
        """What one of the benchmark's own programs prints, in a fabric of its own."""
        done = subprocess.run([self.softhca, "run", "--fabric", f"bench-{os.getpid()}-{next(SERIALS)}", *options,
                               "--", self.build / "bench" / program, *map(str, arguments)],
                              stdout=subprocess.PIPE, text=True, check=False)
        if done.returncode:
            raise PairError(f"{program} has ended with status {done.returncode}")
        return named_figures(done.stdout)

    def floor(self, size: int, is_latency: bool) -> float:
        arguments = (["line", self.client_cpu, self.server_cpu] if is_latency
                     else ["memcpy", self.client_cpu, size])
        return float(subprocess.check_output([self.build / "bench/floors", *map(str, arguments)]))

    def wake_floor(self) -> float:
        return float(subprocess.check_output([self.build / "bench/floors", "wake", str(self.client_cpu),
                                              str(self.server_cpu)]))

    def cold_start_ms(self) -> float:
        """Each run has a fabric of its own, so each starts a manager."""
        times = []
        for run in range(21):
            start = time.perf_counter()
            subprocess.run([self.softhca, "run", "--fabric", f"cold-{os.getpid()}-{run}", "--",
                            "true"], check=True)
            times.append((time.perf_counter() - start) * 1e3)
            time.sleep(0.02)
        return statistics.median(times)

    def footprint(self) -> dict[str, float]:
        command = [*self.under_softhca(), str(self.build / "bench/footprint")]
        manager_kib = 0
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as program:
            time.sleep(0.7)
            manager = fabric_status(self.softhca, command[3])["manager_pid"]
            for line in Path(f"/proc/{manager}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    manager_kib = int(line.split()[1])
            output, _ = program.communicate()
        return {**named_figures(output), "manager_mib": manager_kib / 1024}


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    def rounds(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be at least 1")
        return int(text)

    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--rounds", type=rounds, default=7)
    parser.add_argument("--only", metavar="TEXT", default="",
                        help="just the rows with this in their name, such as 'send_lat'")


def find_machine(build: Path, *programs: str) -> Machine:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise PairError("two CPUs are needed")
    machine = Machine(build.resolve(), cpus[0], cpus[1])
    for program in (machine.softhca, "ib_send_lat", "ucx_perftest", *programs):
        if not shutil.which(program):
            raise PairError(f"{program} is missing; run 'scripts/setup bench' and scripts/build")
    return machine
