"""Virtual machines from scripts/guest, each with a shell that takes commands."""

import os
import select
import shlex
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from pair import PairError

SCRIPT = Path(__file__).resolve().parents[1] / "scripts/guest"
MARK = b"\n@status "
PATIENCE_S = 120

NVME_PORT = 4420
NVME_TARGET = """
modprobe -a nvmet-rdma configfs && modprobe brd rd_nr=1 rd_size={kib}
mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
cd /sys/kernel/config/nvmet
mkdir subsystems/disk subsystems/disk/namespaces/1 ports/1
echo 1 >subsystems/disk/attr_allow_any_host
echo /dev/ram0 >subsystems/disk/namespaces/1/device_path
echo 1 >subsystems/disk/namespaces/1/enable
cd ports/1
echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo {address} >addr_traddr; echo {port} >addr_trsvcid
ln -s /sys/kernel/config/nvmet/subsystems/disk subsystems/disk
"""


class Guest:
    """It boots in the background. The first command waits for that."""

    def __init__(self, softhca: str, address: str, *options: object, prefix: Sequence[str] = ()) -> None:
        self.address = address
        self.unread = b""
        self.process = subprocess.Popen([*prefix, SCRIPT, "--address", f"{address}/24", *map(str, options), "--", "bash"],
                                        env={**os.environ, "SOFTHCA": softhca}, stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0)

    def begin(self, commands: str) -> None:
        """They stop at the first that fails. finish() waits for them."""
        assert self.process.stdin
        self.process.stdin.write(f"(set -e; eval {shlex.quote(commands)}) </dev/null; "
                                 f"printf '\\n@status %03d' $?\n".encode())

    def finish(self, timeout_s: float = PATIENCE_S) -> str:
        """Returns what they, and `softhca vfio-user`, have printed."""
        assert self.process.stdout
        deadline = time.monotonic() + timeout_s
        while len(self.unread.partition(MARK)[2]) < 3:
            is_ready = select.select([self.process.stdout], [], [], max(0, deadline - time.monotonic()))[0]
            if not is_ready or not (more := self.process.stdout.read(1 << 16)):
                raise PairError(f"guest {self.address} has {'ended' if is_ready else 'not answered'}:\n"
                                + self.unread.decode(errors="replace"))
            self.unread += more
        output, _, rest = self.unread.partition(MARK)
        self.unread = rest[3:]
        if int(rest[:3]):
            raise PairError(f"a command in guest {self.address} has status {int(rest[:3])}:\n"
                            + output.decode(errors="replace"))
        return output.decode(errors="replace")

    def do(self, commands: str, timeout_s: float = PATIENCE_S) -> str:
        self.begin(commands)
        return self.finish(timeout_s)

    def wait_until(self, condition: str) -> None:
        self.do(f"until {condition}; do sleep 0.1; done >/dev/null 2>&1")

    def close(self) -> None:
        """As if its power were cut."""
        self.process.terminate()
        self.process.communicate()


def connect_nvme(host: Guest, target: Guest, mib: int) -> None:
    """The target's RAM disk, /dev/ram0, becomes the host's /dev/nvme0n1."""
    host.begin("modprobe nvme-rdma")
    target.do(NVME_TARGET.format(kib=mib << 10, address=target.address, port=NVME_PORT))
    host.finish()
    host.do(f"echo transport=rdma,traddr={target.address},trsvcid={NVME_PORT},nqn=disk,reconnect_delay=1 >/dev/nvme-fabrics")
    host.wait_until("test -b /dev/nvme0n1")
