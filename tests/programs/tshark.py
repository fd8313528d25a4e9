"""Reading a capture, in `self.file`, with tshark."""

from support import run

# These guess that a payload is theirs, and then find it malformed.
GUESSERS = [word for name in ("rpcordma", "smb_direct", "iser", "nvme-rdma", "infiniband_sdp", "fcoib", "smc", "lnet")
            for word in ("--disable-protocol", name)]
GUESSERS += [word for name in ("eth_over_ib", "mellanox_eoib") for word in ("--disable-heuristic", name)]


class ReadsCaptures:
    def tshark(self, *words):
        done = run("tshark", "-n", "-r", self.file, *GUESSERS, "-o", "tcp.try_heuristic_first:TRUE",
                   "-o", "tcp.reassemble_out_of_order:TRUE", *words)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def values(self, field, wanted=None):
        words = self.tshark("-Y", wanted or field, "-T", "fields", "-e", field).replace(",", " ").split()
        return {int(word, 0) for word in words}
