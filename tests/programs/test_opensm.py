"""opensm on a subnet, and checked traffic while the subnet changes."""

import gzip
import re
from pathlib import Path

from subnet import SOAK, SubnetTest, fat_tree, fields, opensm
from support import PATIENCE_S, pair, run

EXAMPLES = Path("/usr/share/doc/ibsim-utils/net-examples")


class Sweeps(SubnetTest):
    def sweep(self, name, text, *options):
        self.up("--sm", "external", text=text)
        self.assertIn("PORT_INIT", self.output_of("run", "--link", "ib", "ibv_devinfo"))
        self.output_of("run", "--link", "ib", *opensm(self.scratch / name, "--once", *options))
        log = (self.scratch / name / "log").read_text()
        self.assertIn("SUBNET UP", log)
        self.assertNotIn("ERR ", log)
        self.assertNotIn("Initialize", self.output_of("run", "--link", "ib", "iblinkinfo"))
        return log

    def test_each_example_of_ibsim(self):
        files = list(EXAMPLES.glob("net*"))
        self.assertGreaterEqual(len(files), 5, "scripts/setup installs them, with ibsim-utils")
        for file in files:
            with self.subTest(file=file.name):
                data = file.read_bytes()
                self.sweep(file.name, (gzip.decompress(data) if file.suffix == ".gz" else data).decode())

    def test_each_engine_on_648_hosts(self):
        for engine in ("minhop", "updn", "ftree"):
            with self.subTest(engine=engine):
                self.assertIn(f"{engine} tables configured on all switches",
                              self.sweep(engine, fat_tree(36, 18), "-R", engine))
                self.assertEqual([name[:4] for name, _ in self.way("host0", "host647")],
                                 ["leaf", "spin", "leaf", "host"])

    def test_a_standby_takes_over_from_a_killed_master(self):
        self.up("--sm", "external")
        master = self.start_opensm("host0", "-p", "9")
        standby = self.start_opensm("host3", "-p", "1", until="STANDBY")
        self.assertRegex(self.ask("sminfo", "host1"), f"sm lid {self.lid('host0')} .* priority 9 .*MASTER")
        self.assertIn("STANDBY", self.ask(f"sminfo {self.lid('host3')}"))
        master.kill()
        self.wait_until(lambda: standby.said("SUBNET UP"))
        self.assertRegex(self.ask("sminfo", "host1"), f"sm lid {self.lid('host3')} .* priority 1 .*MASTER")

    def test_it_takes_over_a_default_subnet_with_lmc_and_qos(self):
        self.up()
        self.start_opensm("host1", "--lmc", "2", "--qos", "--reassign_lids")
        port = fields(self.ask("smpquery -D portinfo 0"))
        self.assertEqual((port["LMC"], int(port["SMLid"])), ("2", self.lid("host1")))
        self.assertEqual(self.ask(f"saquery --src-to-dst {port['Lid']}:{self.lid('host3')}").count("dlid"), 1)
        self.assertIn("1000 iters", self.across_alike("ibv_rc_pingpong -c -l 3")[1])

    def test_it_hears_of_a_new_description(self):
        self.up("--sm", "external")
        self.start_opensm()
        self.ask(["sh", "-c", "echo database >/sys/class/infiniband/softhca0/node_desc"], "host2")
        self.wait_until(lambda: "database" in self.ask("saquery"))


class UnderTraffic(SubnetTest):
    def soak(self, seconds, timeout_code):
        server = self.start("host3", [SOAK, "serve", 1])
        self.wait_until(lambda: self.status()["listeners"])
        client = self.start("host0", [SOAK, "127.0.0.1", seconds, timeout_code])
        self.assertEqual(client.stdout.readline(), "running\n")
        return server, client

    def test_opensm_routes_around_a_cut_link(self):
        self.up("--sm", "external")
        manager = self.start_opensm("host1")
        server, client = self.soak(3, 19)
        spine, port = self.way("host0", "host3")[1]
        self.output_of("fault", "link-down", f"{spine}:{port}")
        self.wait_until(lambda: manager.said("SUBNET UP") > 1)
        other, port = self.way("host0", "host3")[1]
        self.assertNotEqual(other, spine)
        rounds = re.findall(r"checked (\d+) rounds", client.communicate(timeout=PATIENCE_S)[0])
        self.assertEqual(server.communicate(timeout=PATIENCE_S)[0], f"checked {rounds[0]} messages\n")
        self.assertGreater(self.counters(other, port)["PortRcvData"], 100_000)

    def test_without_a_path_there_is_a_retry_error(self):
        self.up("--sm", "external")
        self.start_opensm("host1")
        _, client = self.soak(PATIENCE_S, 12)
        self.output_of("fault", "link-down", "leaf1:3", "link-down", "leaf1:4")
        self.assertIn("retry counter exceeded", client.communicate(timeout=PATIENCE_S)[0])

    def test_partitions_keep_hosts_apart(self):
        self.up("--sm", "external")
        (self.scratch / "partitions").write_text(
            "Default=0x7fff: ALL=limited, SELF=full;\n"
            "red=0x1,indx0: 0x100001=full, 0x100005=full;\nblue=0x2,indx0: 0x100007=full;\n")
        self.start_opensm("host1", "-P", str(self.scratch / "partitions"))
        server = self.start("host3", ["ibv_rc_pingpong", "-p", port := pair.free_port()])
        self.wait_until(lambda: pair.tcp_listens(port))
        done = run(*self.on("host0", f"ibv_rc_pingpong -p {port} 127.0.0.1"))
        self.assertIn("retry counter exceeded", done.stderr)
        server.kill()
        self.assertGreater(int(fields(self.ask("smpquery -D portinfo 0", "host3"))["PkeyViolations"]), 0)
        self.start("host2", ["ibv_rc_pingpong", "-p", port := pair.free_port()])
        self.wait_until(lambda: pair.tcp_listens(port))
        self.assertIn("1000 iters", self.ask(f"ibv_rc_pingpong -p {port} 127.0.0.1"))
        self.assertEqual(fields(self.ask("smpquery -D portinfo 0", "host2"))["PkeyViolations"], "0")
