"""Reading a capture, in `self.file`, with tshark."""

import functools
import os

from support import run

# Every other protocol is turned off. Hundreds of them guess from a port or a few bytes that a
# payload is theirs, and then find it malformed; ports, keys and perftest's payloads are random.
PROTOCOLS = {"frame", "erf", "eth", "ethertype", "vlan", "raw", "ip", "ipv6", "udp", "tcp", "data",
             "infiniband", "infiniband_link", "iwarp_mpa", "iwarp_ddp_rdmap"}


@functools.cache
def other_protocols():
    names = {line.split("\t")[2] for line in run("tshark", "-G", "protocols").stdout.splitlines()}
    return "".join(f"{name}\n" for name in names - PROTOCOLS)


class ReadsCaptures:
    def tshark(self, *words):
        (self.scratch / "disabled_protos").write_text(other_protocols())
        done = run("tshark", "-n", "-r", self.file, "--disable-heuristic", "eth_over_ib",
                   "-o", "tcp.reassemble_out_of_order:TRUE", *words,
                   env={**os.environ, "WIRESHARK_CONFIG_DIR": str(self.scratch)})
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def values(self, field, wanted=None):
        words = self.tshark("-Y", wanted or field, "-T", "fields", "-e", field).replace(",", " ").split()
        return {int(word, 0) for word in words}
