"""Linux's own drivers, on each link and each of Debian's kernels."""

import re

from guest_support import HOST, GuestTest
from support import PATIENCE_S, SOFTHCA, pair, perftest_iterations, run

from hosts import Hosts

DRIVERS = "ib_ipoib mlx5_ib mlx5_core"


class Roce(GuestTest):
    interface = "eth0"
    device = "softhca3"

    def join_host(self):
        """Gives the host's address."""
        return HOST

    def bring_up(self, guest):
        guest.wait_until(f"ip address replace {guest.address}/24 dev {self.interface} && ip link set {self.interface} up")
        guest.wait_until(f"grep up /sys/class/net/{self.interface}/operstate")

    def test_drivers_load_and_unload_with_a_clean_log(self):
        guest = self.boot()
        for _ in range(2):
            self.assertIn("PORT_ACTIVE", guest.do("ibv_devinfo"))
            guest.do(f"modprobe -r -a {DRIVERS}")
            used = self.status()["devices"][3]["resources"]
            self.assertEqual([used[kind]["used"] for kind in ("cq", "mr", "srq")], [0, 0, 0])
            guest.do(f"modprobe -a {DRIVERS}")
            self.bring_up(guest)
        self.assert_log_is_clean(guest)
        guest.do("echo 1 >/sys/class/infiniband/mlx5_0/device/reset")
        guest.wait_until("devlink health | grep 'recover 1'")
        self.bring_up(guest)
        self.ping_both_ways(guest, self.join_host())

    def test_rping_and_perftest_with_the_host_each_as_the_server(self):
        guest = self.boot()
        guest.do("true")
        host = self.join_host()
        self.ping_both_ways(guest, host)
        for operation in ("send", "write", "read"):
            for serve, address in ((self.serve_on_host, host), (self.serve_in_guest, guest.address)):
                for kind in ("bw", "lat"):
                    with self.subTest(operation=operation, kind=kind, server=address):
                        command = f"ib_{operation}_{kind} -R -F -n 200 -s 20000"
                        self.assertEqual(perftest_iterations(serve(guest, command, f"{command} {address}")[1]), [200])
        self.assert_log_is_clean(guest)

    def test_every_transport_within_a_guest(self):
        guest = self.boot()
        gid = "-g 1" * (self.link == "roce")
        for program in ("rc_pingpong -c", "rc_pingpong -e", "uc_pingpong -c", "ud_pingpong -c", "srq_pingpong -c", "xsrq_pingpong"):
            with self.subTest(program=program):
                guest.do(f"ibv_{program} {gid} -n 100 & until ss -ltn | grep -q 18515; do sleep 0.1; done\n"
                         f"ibv_{program} {gid} -n 100 127.0.0.1; wait $!")
        self.assert_log_is_clean(guest)

    def test_tools_read_the_port(self):
        guest = self.boot()
        guest.do(f"ethtool -S {self.interface}; ethtool -i {self.interface}; devlink health; rdma statistic\n"
                 "cat /sys/class/infiniband/mlx5_0/ports/1/{rate,hw_counters/*,counters/*}")
        self.assertRegex(guest.do(f"ethtool {self.interface}"), r"Speed: \d+Mb/s")
        self.assert_log_is_clean(guest)

    def test_driver_recovers_from_a_fatal_error(self):
        guest = self.boot("--explain")
        guest.do("true")
        host = self.join_host()
        self.fault(f"fatal device={self.device}")
        guest.wait_until("devlink health | grep 'recover 1'")
        self.assertIn("firmware internal error", guest.do("dmesg"))
        self.bring_up(guest)
        self.ping_both_ways(guest, host)

    def test_failed_command_is_explained_and_leaves_the_driver_whole(self):
        guest = self.boot("--explain")
        guest.do("true")
        host = self.join_host()
        self.fault("verb=CREATE_RMP errno=ENOMEM nth=1")
        output = guest.do("! ibv_srq_pingpong")
        self.assertRegex(output, r"softhca: a guest's command fails: CREATE_RMP gets the status EXCEED_LIM: .*fault")
        self.assertIn("Couldn't create SRQ", output)
        self.ping_both_ways(guest, host)

    def test_link_that_is_cut_reaches_the_driver(self):
        guest = self.boot()
        guest.do("true")
        host = self.join_host()
        self.fault("link-down", f"{self.device}:1")
        guest.wait_until("ibv_devinfo | grep PORT_DOWN")
        self.fault("clear")
        self.bring_up(guest)
        self.ping_both_ways(guest, host)

    def test_capture_has_the_guests_connection(self):
        guest = self.boot("--capture", self.scratch / "guest.pcapng")
        guest.do("true")
        self.ping_both_ways(guest, self.join_host())
        guest.close()
        shown = run("tshark", "-r", self.scratch / "guest.pcapng").stdout
        for text in ("CM: ConnectRequest", "CM: ConnectReply", "RDMA Read Request", "RDMA Write First"):
            self.assertGreaterEqual(shown.count(text), 2, text)

    def test_guest_that_is_killed_leaves_nothing(self):
        self.output_of("up", "--link", self.link, "--devices", "4")
        before = self.status()
        guest = self.boot()
        guest.do("true")
        self.assertEqual([device["guest"] for device in self.status()["devices"]], [False, False, False, True])
        self.assertNotIn(self.device, self.output_of("run", "--link", self.link, "--", "ibv_devices"))
        guest.close()
        self.wait_until(lambda: not self.status()["processes"])
        for old, new in zip(before["devices"], self.status()["devices"]):
            self.assertEqual((old["guest"], old["resources"], old["ports"][0]["gids"], old["ports"][0]["state"]),
                             (new["guest"], new["resources"], new["ports"][0]["gids"], new["ports"][0]["state"]))


class Infiniband(Roce):
    link = "ib"
    interface = "ib0"

    def setUp(self):
        super().setUp()
        self.need_user_namespaces()
        self.hosts = Hosts()
        self.addCleanup(self.hosts.close)

    def on_host(self, command):
        return [*self.hosts[0].user, *super().on_host(command)]

    def join_host(self, name="ib0", address=HOST, *options):
        program = self.machines.enter_context(self.started([*self.hosts[0].root, SOFTHCA, "ipoib", *options]))
        self.assertIn(f"{name} is up", program.stdout.readline())
        self.hosts[0].configure(f"ip address add {address}/24 dev {name}")
        return address

    def ping_and_stream(self, guest, host, own):
        guest.do(f"ping -c3 -i0.2 -w20 -s 8000 {host}")
        self.assertEqual(run(*self.hosts[0].root, "ping", "-c3", "-i0.2", "-w20", own).returncode, 0)
        for direction in ("", "-R"):
            with self.started([*self.hosts[0].user, "iperf3", "-s", "-1"]) as server:
                self.wait_until(lambda: pair.tcp_listens(5201, self.hosts[0].net))
                output = guest.do(f"iperf3 -c {host} -t 2 -P 8 -f m {direction}")
                self.assertEqual(server.wait(PATIENCE_S), 0)
            self.assertGreater(float(re.findall(r"([\d.]+) Mbits/sec +receiver", output)[-1]), 0)

    def test_ping_and_iperf3_over_ipoib_with_every_queue(self):
        guest = self.boot()
        guest.do("true")
        self.ping_and_stream(guest, self.join_host(), guest.address)
        counts = dict(re.findall(r"(\w+): (\d+)", guest.do("ethtool -S ib0")))
        for name in ("rx0_packets", "rx1_packets", "tx_tso_packets"):
            self.assertGreater(int(counts[name]), 0, name)
        self.assertEqual(guest.do("nstat -as | grep CsumErr || :"), "")
        self.assert_log_is_clean(guest)

    def test_opensm_in_the_guest_makes_a_partition(self):
        guest = self.boot("--sm", "external")
        guest.do("echo 'Default=0x7fff,ipoib: ALL=full; other=0x0003,ipoib: ALL=full;' >/tmp/partitions\n"
                 "opensm -B -P /tmp/partitions -f /tmp/opensm.log")
        self.bring_up(guest)
        self.assertIn("SMINFO_MASTER", run(*self.on_host("sminfo")).stdout)
        self.assertEqual(len(re.findall(r"^Ca", guest.do("ibnetdiscover"), re.MULTILINE)), 4)
        self.ping_both_ways(guest, self.join_host())
        self.stream_in_partition(guest)

    def test_built_in_manager_gives_a_partition(self):
        self.stream_in_partition(self.boot("--pkey", "0x8003"))

    def stream_in_partition(self, guest):
        guest.do("ip link add link ib0 name ib0.8003 type ipoib pkey 0x8003\n"
                 "ip address add 10.3.0.2/24 dev ib0.8003; ip link set ib0.8003 up")
        self.ping_and_stream(guest, self.join_host("ib0.8003", "10.3.0.1", "--pkey", "0x8003"), "10.3.0.2")
        self.assert_log_is_clean(guest)


class OlderRoce(Roce):
    kernel = "6.1"


class OlderInfiniband(Infiniband):
    kernel = "6.1"
