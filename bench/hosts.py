"""Hosts on one machine: network namespaces joined by veth, which an ordinary user can make."""

import subprocess
from pathlib import Path

from pair import PairError

NETDEV = "eth0"


class Host:
    """Has 10.9.0.N and fd09::N. `user` runs a command there with no privilege."""

    def __init__(self, number: int, make: list[str]) -> None:
        self.ipv4, self.ipv6 = f"10.9.0.{number}", f"fd09::{number}"
        self.holder = subprocess.Popen([*make, "sh", "-c", "echo; read -r _"], stdin=subprocess.PIPE,
                                       stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        assert self.holder.stdout
        if not self.holder.stdout.readline():
            raise PairError(f"cannot make a network namespace: {self.holder.communicate()[1]}")
        self.net = Path(f"/proc/{self.holder.pid}/net")
        self.root = ["nsenter", "-t", str(self.holder.pid), "-U", "-n", "-m", "--preserve-credentials",
                     f"--wd={Path.cwd()}"]
        self.user = [*self.root, "setpriv", "--bounding-set=-all", "--inh-caps=-all"]

    def configure(self, script: str) -> None:
        done = subprocess.run([*self.root, "sh", "-ec", script],
                              capture_output=True, text=True, check=False)
        if done.returncode:
            raise PairError(f"{script}: {done.stderr}")

    def lose(self, percent: float) -> None:
        """Drops that share of the RoCE datagrams that come in."""
        self.configure(f"""nft -f - <<END
            flush ruleset
            table inet loss {{
                chain in {{
                    type filter hook input priority 0
                    udp dport 4791 numgen random mod 10000 < {round(percent * 100)} drop
                }}
            }}\nEND""" if percent else "nft flush ruleset")


class Hosts(list[Host]):
    """Two are joined directly, and more by a bridge in the first.

    veth passes a batch of segments on whole. With `one_by_one` it takes them apart, as a cable does.
    """

    def __init__(self, count: int = 2, mtu: int = 9000, one_by_one: bool = False) -> None:
        super().__init__([Host(1, ["unshare", "-Urnm"])])
        first = self[0]
        shape = f"mtu {mtu}" + " gso_max_segs 1" * one_by_one
        if count > 2:
            first.configure(f"ip link add name {NETDEV} mtu {mtu} type bridge mcast_snooping 0")
        for number in range(2, count + 1):
            self.append(Host(number, [*first.root, "unshare", "-nm"]))
            name = NETDEV if count == 2 else f"port{number} master {NETDEV} up"
            first.configure(f"ip link add name {name} {shape} type veth peer name {NETDEV} {shape} "
                            f"netns {self[-1].holder.pid}")
        for host in self:
            host.configure(f"""mount -t sysfs none /sys || true
                echo 0 >/proc/sys/net/ipv6/conf/{NETDEV}/accept_dad || true
                ip link set lo up; ip link set {NETDEV} up
                ip address add {host.ipv4}/24 dev {NETDEV}; ip address add {host.ipv6}/64 dev {NETDEV}""")

    def close(self) -> None:
        for host in self:
            host.holder.communicate()
