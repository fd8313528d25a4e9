"""Runs a server and its client to their end, for the benchmark and the tests."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

TCP_LISTEN = "0A"

# opensm, nft and the InfiniBand diagnostics are there, and an ordinary user's PATH lacks it.
os.environ["PATH"] += ":/usr/sbin:/sbin"


class PairError(Exception):
    """One side failed, or did not finish in time."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))  # as the servers do, so that no other local address has the port
        return probe.getsockname()[1]


def tcp_listens(port: int, net: Path = Path("/proc/net")) -> bool:
    tables = [net / "tcp", net / "tcp6"]
    rows = [line.split() for table in tables if table.exists()
            for line in table.read_text().splitlines()[1:]]
    return any(row[1].endswith(f":{port:04X}") and row[3] == TCP_LISTEN for row in rows)


def fabric_status(softhca: str, fabric: str, prefix: Sequence[str] = ()) -> dict[str, Any]:
    """What `softhca status --json` prints, or nothing if the fabric is not running."""
    done = subprocess.run([*prefix, softhca, "status", "--json", "--fabric", fabric],
                          capture_output=True, text=True, check=False)
    return json.loads(done.stdout) if done.returncode == 0 else {}


def run_pair(server: Sequence[str], client: Sequence[str], ready: Callable[[], bool],
             timeout_s: float = 120) -> tuple[str, str]:
    """Starts the client once `ready()` holds. Returns the server's output and the client's."""
    deadline = time.monotonic() + timeout_s
    processes: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryFile() as server_log, tempfile.TemporaryFile() as client_log:
        try:
            for command, log in ((server, server_log), (client, client_log)):
                while processes and processes[0].poll() is None and not ready():
                    if time.monotonic() > deadline:
                        raise subprocess.TimeoutExpired(server, timeout_s)
                    time.sleep(0.005)
                processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log,
                                                  stderr=subprocess.STDOUT))
            if processes[1].wait(deadline - time.monotonic()) == 0:
                processes[0].wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            pass
        finally:
            statuses = [process.poll() for process in processes]
            for process in processes:
                process.kill()
                process.wait()
        server_log.seek(0)
        client_log.seek(0)
        outputs = (server_log.read().decode(errors="replace"),
                   client_log.read().decode(errors="replace"))
    if statuses != [0, 0]:
        raise PairError(f"{' '.join(map(str, client))}: exit statuses {statuses} (None: still running)\n"
                        f"--- server\n{outputs[0]}\n--- client\n{outputs[1]}")
    return outputs


def mpirun(transports: str, netdev: str = "lo") -> list[str]:
    """Starts Open MPI with nothing to carry data but these transports of UCX's."""
    settings = {"pml": "ucx", "osc": "ucx", "btl": "self", "pml_ucx_tls": "any",
                "pml_ucx_devices": "any", "oob_tcp_if_include": netdev}
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "-x", f"UCX_TLS={transports},self",
            *(word for name, value in settings.items() for word in ("--mca", name, value))]
