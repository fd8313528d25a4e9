"""Stock programs between two hosts, on both link types and both IP versions."""

from network import PORT, HostsTest
from support import THOROUGH, pair, perftest_iterations

# These programs meet over IPv4, whichever GID their packets then use.
IPV4_GID, IPV6_GID = 1, 2


class OnBothLinks:
    def setUp(self):
        super().setUp()
        self.server = self.make_hosts()[0]

    def test_rping(self):
        for address in (self.server.ipv4, self.server.ipv6):
            for size in (64, 60001):
                with self.subTest(address=address, size=size):
                    common = f"rping -a {address} -V -v -C 5 -S {size}"
                    self.assertIn("rdma-ping-4", self.across(f"{common} -s", f"{common} -c")[1])

    def test_ucmatose(self):
        for address in (self.server.ipv4, self.server.ipv6):
            for output in self.across(f"ucmatose -c 5 -b {address}", f"ucmatose -c 5 -s {address}"):
                self.assertIn("data transfers complete", output)

    def test_perftest_at_every_size(self):
        """perftest spins for a third of a second at each size, so only one program on each link tries them all."""
        for verb in ("send", "write", "read"):
            for program in (f"ib_{verb}_bw", f"ib_{verb}_lat"):
                with self.subTest(program=program):
                    sizes, rows = ("-a", 23) if THOROUGH or program == self.at_every_size else ("-s 70000", 1)
                    _, output = self.across_alike(f"{program} -R {sizes} -F -n 5")
                    self.assertEqual(perftest_iterations(output), [5] * rows, output)


class Roce(OnBothLinks, HostsTest):
    at_every_size = "ib_read_bw"

    def test_perftest_by_gid(self):
        for index in (IPV4_GID, IPV6_GID):
            for command in ("ib_atomic_lat", "ib_atomic_bw -A CMP_AND_SWAP", "ib_read_bw -m 256",
                            "ib_write_bw -q 3", "ib_send_bw -e", "ib_send_lat -c UC -s 9000",
                            "ib_send_lat -c UD -s 4096", "ib_send_bw -c XRC", "ib_read_bw --odp"):
                with self.subTest(command=command, index=index):
                    self.need_perftests_files(command)
                    _, output = self.across_alike(f"{command} -F -n 100 -x {index}")
                    self.assertEqual(perftest_iterations(output), [300 if "-q 3" in command else 100], output)

    def test_pingpongs(self):
        for index in (0, IPV4_GID, IPV6_GID):
            for kind in ("rc", "uc", "ud", "srq"):
                with self.subTest(kind=kind, index=index):
                    outputs = self.across_alike(f"ibv_{kind}_pingpong -g {index} -c -n 200")
                    self.assertIn("200 iters", outputs[1])
                    self.assertNotIn("invalid data", "".join(outputs))

    def test_udaddy(self):
        for address in (self.server.ipv4, self.server.ipv6):
            for output in self.across(f"udaddy -b {address}", f"udaddy -s {address}"):
                self.assertIn("data transfers complete", output)

    def test_multicast(self):
        first, second = self.hosts
        for group, table in (("239.1.1.1", "igmp"), ("ff0e::123", "igmp6")):
            joined = "010101EF" if table == "igmp" else "ff0e"
            commands = [self.on(host, "mckey", "-m", group, "-b", host.ipv4 if table == "igmp" else host.ipv6)
                        for host in (first, second)]
            for output in pair.run_pair(commands[0], [*commands[1], "-s"],
                                        lambda: joined in (first.net / table).read_text()):
                self.assertIn("data transfers complete", output)

    def test_without_gso(self):
        self.across_alike("ib_write_bw -F -R -n 100", ["--gso", "off"])


class Iwarp(OnBothLinks, HostsTest):
    link = "iwarp"
    at_every_size = "ib_send_lat"

    def test_each_way_to_start(self):
        common = f"rping -a {self.server.ipv4} -p {PORT} -V -v -C 3 -S 30000"
        for options in (["--mpa", "1"], ["--mpa-crc", "off"]):
            with self.subTest(options=options):
                self.assertIn("rdma-ping-2", self.across(f"{common} -s", f"{common} -c", options)[1])
                self.wait_until(lambda: not list(self.runtime.iterdir()))
