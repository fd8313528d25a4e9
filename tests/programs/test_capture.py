"""Captures of each kind of link, as tshark reads them."""

import contextlib
import signal
import subprocess

from network import NETDEV, SOAK, HostsTest
from support import BUILD, LOOPBACK, SOFTHCA, FabricTest, pair, run, softhca
from tshark import ReadsCaptures

CHECKSUMS = ("-o", "ip.check_checksum:TRUE", "-o", "tcp.check_checksum:TRUE")
FIELDS = ("infiniband.bth.opcode", "infiniband.mad.attributeid", "infiniband.mad.mgmtclass", "iwarp_rdma.opcode", "udp.dstport")
RPING = "rping -a 127.0.0.1 -V -C 2 -S 9001"


class CaptureTest(ReadsCaptures, FabricTest):
    def setUp(self):
        super().setUp()
        self.file = self.scratch / "capture.pcapng"

    @contextlib.contextmanager
    def capturing(self, *options, prefix=(), ending=signal.SIGINT):
        with self.started([*prefix, SOFTHCA, "capture", *options, self.file]) as capture:
            self.assertIn("capturing", capture.stdout.readline())
            yield
            capture.send_signal(ending)
            self.assertRegex(capture.stdout.read(), r"\Asofthca: captured \d+ packets\n\Z")

    def decoded(self):
        """Nothing is malformed or out of its order. Gives the values of each of FIELDS."""
        fields = (*FIELDS, "_ws.malformed", "tcp.analysis.flags", "ip.checksum_bad.expert", "tcp.checksum_bad.expert", "iwarp_mpa.bad_length")
        rows = [line.split("\t") for line in self.tshark(*CHECKSUMS, "-T", "fields", *(f"-e{field}" for field in fields)).splitlines()]
        self.assertEqual([row for row in rows if any(row[len(FIELDS):])], [])
        return [{int(word, 0) for row in rows for word in row[column].split(",") if word} for column in range(len(FIELDS))]

    def converse(self, link):
        for server, client in ((f"{RPING} -s", f"{RPING} -c"), (f"{SOAK} serve 1", f"{SOAK} 127.0.0.1 0")):
            prefix = [SOFTHCA, "run", "--link", link]
            pair.run_pair(prefix + server.split(), prefix + client.split(), lambda: pair.fabric_status(SOFTHCA, link).get("listeners"))


class OneHost(CaptureTest):
    def test_roce(self):
        for path in ("auto", "wire"):
            with self.subTest(path=path):
                with self.capturing("--path", path):
                    self.converse("roce")
                    self.run_tcp_pair("ibv_ud_pingpong", "-g", "0", "-n", "2")
                opcodes, attributes, *_ = self.decoded()
                self.assertLessEqual({0, 1, 2, 4, 6, 7, 8, 12, 13, 14, 15, 17, 18, 20, 100}, opcodes)
                self.assertLessEqual({0x10, 0x13, 0x14, 0x15, 0x16}, attributes)
                self.assertIn(b"rdma-ping-1: ", self.file.read_bytes())
                self.wait_until(lambda: not list(self.runtime.iterdir()))

    def test_iwarp(self):
        for path in ("auto", "wire"):
            with self.subTest(path=path):
                with self.capturing("--link", "iwarp", "--path", path):
                    self.converse("iwarp")
                self.assertEqual(self.decoded()[3], {0, 1, 2, 3, 10, 11})
                details = self.tshark("-O", "iwarp_mpa", "-c", "200")
                self.assertIn("Good CRC32", details)
                self.assertNotIn("Bad CRC32", details)
                self.wait_until(lambda: not list(self.runtime.iterdir()))

    def test_infiniband_with_its_mads(self):
        with self.capturing("--link", "ib", "--devices", "2"):
            self.converse("ib")
            for command in ("ibnetdiscover", "perfquery"):
                self.output_of("run", "--link", "ib", command)
        opcodes, _, classes, *_ = self.decoded()
        self.assertLessEqual({0, 4, 6, 12, 13, 17, 18, 20, 100}, opcodes)
        self.assertLessEqual({0x03, 0x04, 0x07, 0x81}, classes)

    def test_ethernet(self):
        self.output_of("run", "--devices", "2", "--capture", self.file, "raw_ethernet_bw", "--client", "-F", "-s", "100", "-n", "20",
                       *"-B 02:00:00:00:00:02 -E 02:00:00:00:00:03 -j 10.0.0.1 -J 10.0.0.2 -k 4000 -K 4001".split())
        self.assertEqual(self.tshark("-T", "fields", "-e", "udp.dstport", "-e", "_ws.malformed").split(), ["4001"] * 20)

    def test_a_stream_has_nothing_of_the_programs_output(self):
        done = subprocess.run([SOFTHCA, "run", "--capture", "-", "sh", "-c", f"echo hello; {LOOPBACK}"], capture_output=True, check=True)
        self.file.write_bytes(done.stdout)
        self.assertTrue(self.decoded()[0])
        self.assertIn(b"hello", done.stderr)

    def test_a_killed_capture_of_a_live_connection_is_readable(self):
        prefix = [SOFTHCA, "run", "--link", "iwarp", "rping", "-a", "127.0.0.1", "-S", "5000"]
        with self.started([*prefix, "-s"]):
            self.wait_until(lambda: pair.fabric_status(SOFTHCA, "iwarp").get("listeners"))
            with self.started([*prefix, "-c", "-v"]) as client:
                client.stdout.readline()
                reader = subprocess.Popen(["cat"], stdin=client.stdout, stdout=subprocess.DEVNULL)
                with self.capturing("--link", "iwarp", ending=signal.SIGKILL):
                    self.wait_until(lambda: self.file.stat().st_size > 100000)
            reader.wait()
        self.assertEqual(self.decoded()[3], {0, 1, 2, 3})

    def test_what_cannot_be_written_is_named(self):
        self.assert_fails(softhca("run", "--capture", self.scratch / "none/file", "true"), 125, "none/file", "No such file")
        self.assert_fails(softhca("capture", "/dev/full"), 1, "No space")
        self.assert_fails(softhca("capture"), 2, "one file")

    def test_a_full_disk_leaves_whole_packets(self):
        self.need_user_namespaces()
        disk = self.scratch / "disk"
        disk.mkdir()
        done = run("unshare", "-Urm", "sh", "-c", f"""mount -t tmpfs -o size=16k none {disk}
            {SOFTHCA} run --capture {disk}/file sh -c 'for i in 1 2 3 4 5 6; do {BUILD}/examples/signature; done'
            echo $?; cp {disk}/file {self.file}""")
        self.assertEqual(done.stdout.split()[-1], "125")
        self.assertIn("No space", done.stderr)
        self.decoded()


class BetweenHosts(CaptureTest, HostsTest):
    def test_both_directions_are_shown(self):
        first, _ = self.make_hosts()
        common = f"rping -a {first.ipv4} -V -C 3 -S 100"
        for self.link in ("roce", "iwarp"):
            with self.subTest(link=self.link):
                with self.capturing("--link", self.link, "--netdev", NETDEV, prefix=first.user):
                    self.across(f"{common} -s", f"{common} -c")
                self.assertLessEqual({4, 10, 12, 16, 100} if self.link == "roce" else {0, 1, 2, 3}, set.union(*self.decoded()))
                self.assertGreaterEqual(self.file.read_bytes().count(b"rdma-ping-1: "), 2)
