"""A running `softhca cluster`, whose hosts take commands from outside it."""

import contextlib
import itertools
import os
import subprocess
import time
from collections.abc import Sequence
from typing import Any

from pair import PairError, fabric_status

SERIALS = itertools.count()
FIRST_PORT = 18515


class Cluster:
    def __init__(self, softhca: str, *options: object) -> None:
        self.softhca, self.fabric = softhca, f"cluster-{os.getpid()}-{next(SERIALS)}"
        self.holder = subprocess.Popen([softhca, "cluster", "--fabric", self.fabric, *map(str, options), "--",
                                        "sh", "-c", "echo; read -r _ || :"],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.holder.stdout
        if not self.holder.stdout.readline():
            raise PairError(f"the cluster has ended with status {self.holder.wait()}")

    def on(self, host: int, *command: object) -> list[str]:
        return [self.softhca, "on", "--fabric", self.fabric, f"host{host}", *map(str, command)]

    def status(self) -> dict[str, Any]:
        return fabric_status(self.softhca, self.fabric)

    def close(self) -> None:
        self.holder.communicate()


def incast(receiver: Sequence[str], senders: Sequence[Sequence[str]], address: str, *perftest: str) -> list[float]:
    """Each sequence starts a command on a host. Returns the MB/s of each sender, which all run at once."""
    with contextlib.ExitStack() as stack:
        def start(host: Sequence[str], number: int, *words: str) -> subprocess.Popen[str]:
            process = stack.enter_context(subprocess.Popen(
                [*host, *perftest, "-F", "-x", "1", "--report_gbits", "--output=bandwidth", "-p", str(FIRST_PORT + number), *words],
                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
            stack.callback(process.kill)
            return process

        servers = [start(receiver, number) for number in range(len(senders))]
        while subprocess.check_output([*receiver, "ss", "-Hltn"]).count(b"\n") < len(servers):
            if any(server.poll() is not None for server in servers):
                raise PairError("a server has ended before its client came")
            time.sleep(0.01)
        clients = [start(host, number, address) for number, host in enumerate(senders)]
        outputs = [client.communicate(timeout=60)[0] for client in clients]
        if any(client.returncode for client in clients):
            raise PairError("".join(outputs))
    return [float(output.split()[-1]) * 125 for output in outputs]
