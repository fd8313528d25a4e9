"""Raw Ethernet with real programs: perftest, tshark, `softhca hairpin` and `softhca tap`."""

import os

from ip_hosts import InterfaceTest
from support import BUILD, PATIENCE_S, SOFTHCA, FabricTest, pair, softhca, status
from tshark import ReadsCaptures


class Raw(ReadsCaptures, FabricTest):
    def setUp(self):
        super().setUp()
        self.output_of("up", "--devices", 3)
        self.macs = [device["ports"][0]["mac"] for device in status()["devices"]]

    def tearDown(self):
        self.output_of("down")
        super().tearDown()

    def perftest(self, program, server_device, *options):
        """The client is on softhca0, and sends to softhca1's address."""
        def command(role, device, own, peer):
            return [SOFTHCA, "run", program, role, "-d", f"softhca{device}", "-B", self.macs[own], "-E", self.macs[peer],
                    "-F", "-s", "64", *options]

        def is_ready():
            used = status()["devices"][server_device]["resources"]["flow"]["used"]
            return used and any(qp["state"] in ("RTR", "RTS") and qp["type"] == "RAW_PACKET" and qp["max_recv_wr"]
                                for process in status()["processes"] for qp in process["queue_pairs"])

        return pair.run_pair(command("--server", server_device, 1, 0), command("--client", 0, 0, 1), is_ready, PATIENCE_S)

    def test_perftest_between_two_adapters(self):
        for program, options in (("raw_ethernet_bw", ["-D", "2", "-f", "0"]), ("raw_ethernet_lat", ["-n", "200"]),
                                 ("raw_ethernet_lat", "-n 200 --tcp -j 10.0.0.1 -J 10.0.0.1 -k 7 -K 7".split())):
            for output in self.perftest(program, 1, *options):
                self.assertRegex(output, r"\n 64 +[1-9]\d+ ")

    def test_a_hairpin_forwards_what_matches(self):
        command = [SOFTHCA, "hairpin", "softhca1", "softhca2:1", f"DST-MAC={self.macs[1].upper()}", "--channels", "3"]
        with self.started(command) as hairpin:
            self.assertEqual(hairpin.stdout.readline(), f"forwarding from softhca1:1 to softhca2:1 (process {hairpin.pid})\n")
            self.assertRegex(self.perftest("raw_ethernet_bw", 2, "-D", "2", "-f", "0")[0], r"\n 64 +[1-9]\d+ ")
            _, first, second = (device["ports"][0]["counters"] for device in status()["devices"])
            self.assertEqual(first["bytes_in"], second["bytes_out"])
            hairpin.terminate()
            self.assertEqual(hairpin.wait(PATIENCE_S), 0)
        self.wait_until(lambda: not any(kind["used"] for device in status()["devices"] for kind in device["resources"].values()))

    def test_hairpin_mistakes_are_named(self):
        for words, said in (("", "two devices"), ("softhca3", "has 3"), ("softhca1 port=1", "dst-port"),
                            ("softhca1 dst-port=1", "proto=tcp"), ("softhca1 vlan=4096", "4095"),
                            ("softhca1 src-ip=10.0.0.1 dst-ip=::1", "IPv6"), ("softhca1 type=1 type=2", "twice"),
                            ("softhca1 --link ib --devices 2", "InfiniBand")):
            self.assert_fails(softhca("hairpin", "softhca0", *words.split()), 2, said)

    def test_tshark_finds_the_checksums_of_segments_right(self):
        self.file = self.scratch / "segments.pcap"
        done = softhca("run", BUILD / "tests/behaviour_tests", "frames_are_cut_from_a_long_message",
                       env={**os.environ, "SOFTHCA_TEST_PCAP": str(self.file)})
        self.assertEqual(done.returncode, 0, done.stderr)
        options = [word for name in ("ip", "tcp", "udp")
                   for word in ("-o", f"{name}.check_checksum:TRUE", "-e", f"{name}.checksum.status")]
        rows = self.tshark("-T", "fields", "-E", "separator=,", *options).split()
        self.assertEqual(sorted(rows), sorted(["1,1,", "1,,1", ",1,", ",,1"] * 92))


class Tap(InterfaceTest):
    link = "roce"

    def test_two_kernels_talk_through_the_switch(self):
        self.output_of("up", "--devices", 2)
        taps = [self.make(host, "tap0", [f"10.1.0.{host + 1}/24", f"fd01::{host + 1}/64"], "tap", f"softhca{host}")
                for host in (0, 1)]
        self.assertIn(status()["devices"][1]["ports"][0]["mac"], self.do(1, "ip", "link", "show", "tap0").stdout)
        for address in "10.1.0.2", "fd01::2":
            self.assertTrue(self.ping(address, "-s5000"))
            self.assertGreater(self.iperf3(address, "-n", "40M"), 1 << 20)
        self.assertGreater(min(self.total(taps[0], "tso_packets"), self.total(taps[1], "gro_packets")), 0)

    def test_a_raw_queue_pair_reaches_the_kernel(self):
        self.output_of("up", "--devices", 2)
        tap = self.make(0, "tap0", ["10.1.0.1/24"], "tap")
        self.output_of("run", "raw_ethernet_bw", "--client", "-d", "softhca1", "-B", "02:00:00:00:00:02", "-E",
                       self.shown(tap)["link_address"], "-F", "-s", "128", "-n", "50")
        self.wait_until(lambda: self.total(tap, "packets_in") == 50)
        self.assertRegex((self.hosts[0].net / "dev").read_text(), r"tap0: +6200 +50 ")
