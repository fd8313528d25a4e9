"""infiniband-diags and programs that move data, with the built-in subnet manager and with opensm."""

import re

from subnet import SubnetTest, fields
from support import pair, perftest_iterations, run, softhca


class WithEitherManager:
    def test_diagnostics(self):
        lids = {name: self.lid(name) for name in ("host0", "host3", "leaf0", "leaf1")}
        self.assertRegex(self.ask("ibstat", "host3"),
                         rf"(?s)State: Active.*Rate: 100\s+Base lid: {lids['host3']}\s.*GUID: 0x0+100007")
        self.assertRegex(self.ask("ibstatus"), r"(?s)fe80:0000:0000:0000:0000:0000:0010:0001.*4X EDR")
        self.assertEqual(self.ask("iblinkinfo").count("Active/  LinkUp"), 16)
        self.assertRegex(self.ask(f"ibroute {lids['leaf1']}"), rf"0x0*{lids['host3']:x} 002 .*'host3'")
        self.assertRegex(str(self.way("host0", "host3")),
                         r"\('leaf0', 1\), \('spine[01]', 1\), \('leaf1', [34]\), \('host3', 1\)")
        self.assertIn("...host3", self.ask(f"smpquery nodedesc {lids['host3']}"))
        self.assertIn("...leaf1", self.ask("smpquery -D nodedesc 0,1,3,2"))
        self.assertEqual(fields(self.ask(f"smpquery switchinfo {lids['leaf0']}"))["LinearFdbTop"], "8")
        self.assertIn("0xffff", self.ask(f"smpquery pkeys {lids['host3']}"))
        self.assertIn("| 0| 1| 2| 3|", self.ask(f"smpquery sl2vl {lids['leaf0']} 3"))
        self.assertIn("WEIGHT: |0x1 |", self.ask(f"smpquery vlarb {lids['leaf0']} 3"))
        self.assertEqual(len(re.findall(r"NodeDescription\.+\w+", self.ask("saquery"))), 8)
        path = fields(self.ask(f"saquery --src-to-dst {lids['host0']}:{lids['host3']}"))
        self.assertEqual((path["dgid"], path["mtu"], path["rate"]), ("fe80::10:7", "0x85", "0x90"))
        self.assertIn("SMINFO_MASTER", self.ask("sminfo", "host3"))
        self.assertIn("8 nodes checked, 0 bad", self.ask("ibqueryerrors"))

    def test_ibping(self):
        self.start("host3", "ibping -S")
        command = self.on("host0", f"ibping -f -t 200 -c 5 {self.lid('host3')}")
        self.wait_until(lambda: "5 received, 0% packet loss" in run(*command).stdout)

    def test_ibportstate_and_ibqueryerrors(self):
        def port(node="host3"):
            return self.ask("ibstatus", node)

        leaf = self.lid("leaf1")
        self.ask(f"ibportstate {leaf} 2 disable")
        self.assertRegex(port(), r"(?s)1: DOWN.*2: Polling")
        self.assertRegex(self.ask("iblinkinfo"), r"2\[  \] ==\( +Down/Disabled\)")
        self.assertRegex(run(*self.on("host0", "ibqueryerrors")).stdout, r"port 2: \[LinkDownedCounter == 1\]")
        self.ask(f"ibportstate {leaf} 2 width 1")
        self.ask(f"ibportstate {leaf} 2 enable")
        self.wait_until(lambda: "ACTIVE" in port())
        self.assertIn("25 Gb/sec (1X EDR)", port())

    def test_perfquery_shows_the_bytes_on_each_port_that_they_cross(self):
        (_, _), (spine, entry), _, _ = self.way("host0", "host3")
        other = "spine1" if spine == "spine0" else "spine0"
        self.across_alike("ib_write_bw -F -s 1048576 -n 100")
        for options in ("-x", ""):
            self.assertAlmostEqual(self.counters(spine, entry, options)["PortRcvData"] * 4, 100 << 20, delta=1 << 20)
        self.assertAlmostEqual(self.counters(spine, 2)["PortXmitPkts"], 25600, delta=1000)
        self.assertLess(self.counters(other, 1)["PortRcvData"] * 4, 1 << 20)
        self.ask(f"perfquery -x -R {self.lid(spine)} {entry}")
        self.assertLess(self.counters(spine, entry)["PortRcvData"] * 4, 1 << 20)

    def test_perftest(self):
        for command in ("ib_send_lat", "ib_send_bw -c UD", "ib_write_bw -R", "ib_write_lat -c UC",
                        "ib_read_bw -x 0", "ib_read_lat -S 5", "ib_atomic_bw", "ib_send_lat -R -c UD"):
            with self.subTest(command=command):
                _, output = self.across_alike(f"{command} -F -n 100")
                self.assertEqual(perftest_iterations(output), [100], output)

    def test_pingpongs(self):
        for kind in ("rc", "uc", "ud", "srq"):
            with self.subTest(kind=kind):
                outputs = self.across_alike(f"ibv_{kind}_pingpong -c")
                self.assertIn("1000 iters", outputs[1])
                self.assertNotIn("invalid data", "".join(outputs))
        self.assertIn("success", self.across_alike("ibv_xsrq_pingpong")[1])

    def test_rping_by_the_nodes_address_and_by_any_local_one(self):
        for address in ("127.1.3.1", "127.0.0.1"):
            common = f"rping -a {address} -V -v -C 5 -S 9000"
            self.assertIn("rdma-ping-4", self.across(f"{common} -s", f"{common} -c")[1])

    def test_mckey(self):
        command = "mckey -m 239.1.1.1 -b 127.0.0.1"
        for output in self.across(command, f"{command} -s", lambda: "mlid" in self.ask("saquery MCMR").lower()):
            self.assertIn("data transfers complete", output)
        self.assertEqual(self.counters("leaf1", 2)["PortMulticastXmitPkts"], 10)
        self.assertEqual(self.counters("leaf1", 1)["PortMulticastXmitPkts"], 0)

    def test_ucx(self):
        for transports in ("rc_verbs,ud_verbs", "ud_verbs"):
            port, before = pair.free_port(), self.counters("leaf1", 2)["PortXmitData"]
            command = f"env UCX_TLS={transports} ucx_perftest -p {port}"
            self.across(command, f"{command} 127.0.0.1 -t tag_bw -s 65536 -n 100 -w 10",
                        lambda: pair.tcp_listens(port))
            self.assertGreater(self.counters("leaf1", 2)["PortXmitData"] - before, 100 * 65536 // 4)


class BuiltIn(WithEitherManager, SubnetTest):
    def setUp(self):
        super().setUp()
        self.up()

    def test_mistakes_in_a_fault_or_a_node_are_named(self):
        for words, named in ((["link-down", "leaf9:1"], "no node 'leaf9'"), (["link-down"], "NODE:PORT"),
                             (["link-down", "leaf0:1", "link-up", "leaf0:5"], "ports 1 to 4"),
                             (["link-down", "leaf0"], "NODE:PORT")):
            self.assert_fails(softhca("fault", *words), 2, named)
        self.assertIn("ACTIVE", self.ask("ibstatus"))
        self.assert_fails(run(*self.on("leaf0", "true")), 125, "no adapter")
        self.assert_fails(run(*self.on("host9", "true")), 125, "no node 'host9'")


class Opensm(WithEitherManager, SubnetTest):
    def setUp(self):
        super().setUp()
        self.up("--sm", "external")
        self.start_opensm("host1")
