"""Loss, cut links, changing interfaces, many processes, and errors. SOAK_SECONDS lengthens the first."""

import os
import re
import signal
import sys
import time

from network import NETDEV, SOAK, HostsTest
from support import BUILD, SOFTHCA, run, status


class Traffic(HostsTest):
    def test_two_clients_at_five_percent_loss(self):
        seconds = float(os.environ.get("SOAK_SECONDS", 4))
        first, second, third = self.make_hosts(3, 1500, one_by_one=True)
        for host in self.hosts:
            host.lose(5)
        with self.soaking([(second, first.ipv4), (third, first.ipv6)], seconds) as (server, clients):
            self.wait_until(lambda: self.port(first)["counters"]["out_of_sequence"])
            *said, checked = self.finish(*clients, server, seconds=seconds)
        print(*said, sep="", end="")
        self.assertEqual(sorted(re.findall(r"(\d+) rounds", "".join(said))), sorted(re.findall(r"\d+", checked)))

    def bytes_out(self, host):
        return [process["queue_pairs"][0]["counters"]["bytes_out"] for process in self.status(host)["processes"]]

    def test_local_and_remote_processes_share_a_cq_an_srq_and_an_address(self):
        first, second = self.make_hosts()
        for self.link in ("roce", "iwarp"):
            clients = [(first, first.ipv4), (first, "127.0.0.1")] + [(second, first.ipv4), (second, first.ipv6)] * 3
            with self.subTest(link=self.link), self.soaking(clients, 600) as (server, running):
                serving = next(each for each in self.status(first)["processes"] if each["pid"] == server.pid)
                self.assertEqual(sorted(qp["path"] for qp in serving["queue_pairs"]),
                                 [self.link] * 6 + ["shared-memory"] * 2)
                # Packets go astray only while processes join, and the kernel's program is being changed.
                strays = self.port(second)["counters"]["forwarded_packets"]
                least = max(self.bytes_out(second)) + 3e6
                self.wait_until(lambda: min(self.bytes_out(second)) > least)
                self.assertEqual(self.port(second)["counters"]["forwarded_packets"], strays)
                self.assertEqual({program.poll() for program in (server, *running)}, {None})

    def test_streams_within_a_host_do_not_use_up_its_ports(self):
        first = self.make_hosts()[0]
        first.configure("echo 40000 40099 >/proc/sys/net/ipv4/ip_local_port_range")
        done = run(*first.user, SOFTHCA, "run", "--link", "iwarp", "--path", "wire", BUILD / "bench/cycles", 500)
        self.assertEqual((done.returncode, done.stderr), (0, ""))

    def test_packets_are_the_last_way_to_a_local_peer(self):
        command = [SOFTHCA, "run", "env", "SOAK_PRIVATE=1", SOAK]
        if os.getuid() == 0:
            self.skipTest("root can reach any process")
        with self.started([*command, "serve", "1"]) as server:
            self.wait_until(lambda: status().get("listeners"))
            with self.started([*command, "127.0.0.1", "2"]) as client:
                self.assertEqual(client.stdout.readline(), "running\n")
                self.assertEqual({process["queue_pairs"][0]["path"] for process in status()["processes"]}, {"roce"})
                self.finish(client, server)

    def test_a_server_that_is_stopped_for_longer_than_the_timeouts_loses_no_client(self):
        first, second = self.make_hosts()
        first.configure("echo 4096 4096 4096 >/proc/sys/net/ipv4/tcp_rmem")  # so that its window closes
        for self.link in ("roce", "iwarp"):
            with self.subTest(link=self.link), self.soaking([(second, first.ipv4)], 0.5, 14) as (server, clients):
                server.send_signal(signal.SIGSTOP)
                time.sleep(1.5)
                server.send_signal(signal.SIGCONT)
                self.assertIn("checked", self.finish(*clients, server)[0])

    def test_a_cut_link_gives_a_retry_error_in_its_time(self):
        first, second = self.make_hosts()
        for self.link in ("roce", "iwarp"):
            with self.subTest(link=self.link), self.soaking([(second, first.ipv4)], 600, 16) as (_, (client,)):
                first.configure("nft 'add table inet cut; add chain inet cut in "
                                "{ type filter hook input priority 0; policy drop; }'")
                said = client.stdout.readline()
                first.configure("nft flush ruleset")
                self.assertIn("transport retry counter exceeded", said)
                # 8 tries of 4.096 us * 2^16. The simulation checks the exact time.
                self.assertTrue(0.9 * 2147 < int(said.split()[-2]) < 10000, said)


class Interface(HostsTest):
    def test_the_port_follows_it(self):
        first, second = self.make_hosts()
        with self.started(self.on(first, "stdbuf", "-oL", "ibv_asyncwatch")) as watcher:
            def expect(host, change, event):
                host.configure(change)
                while event not in (line := watcher.stdout.readline()):
                    self.assertIn("GID_CHANGE", line)

            def gids():
                return {each["gid"]: each["index"] for each in self.port(first)["gids"]}

            self.assertIn("async event FD", watcher.stdout.readline())
            self.assertEqual((gids()[f"::ffff:{first.ipv4}"], gids()[first.ipv6], self.port(first)["mtu"]), (1, 2, 4096))
            expect(first, f"ip address add 10.9.1.1/24 dev {NETDEV}", "GID_CHANGE")
            self.wait_until(lambda: "::ffff:10.9.1.1" in gids())
            expect(first, f"ip address del {first.ipv6}/64 dev {NETDEV}", "GID_CHANGE")
            self.wait_until(lambda: first.ipv6 not in gids())
            self.assertEqual(gids()["::ffff:10.9.1.1"], 3)
            expect(second, f"ip link set {NETDEV} down", "PORT_ERR")
            self.assertIn("PORT_DOWN", run(*self.on(first, "ibv_devinfo")).stdout)
            expect(second, f"ip link set {NETDEV} up", "PORT_ACTIVE")
            first.configure(f"ip link set {NETDEV} mtu 1500")
            self.wait_until(lambda: self.port(first)["mtu"] == 1024)

    def test_an_rnic_has_its_mac_as_its_gid(self):
        self.link = "iwarp"
        first = self.make_hosts()[0]
        first.configure(f"ip link set {NETDEV} address 02:11:22:33:44:55")
        text = run(*self.on(first, "ibv_devinfo", "-v")).stdout
        self.assertRegex(text, r"transport:\s+iWARP")
        self.assertIn("0211:2233:4455:0000:", run(*self.on(first, "cat", "/sys/class/infiniband/softhca0/ports/1/gids/0")).stdout)


class Errors(HostsTest):
    def test_an_unknown_interface(self):
        self.assert_fails(run(*self.make_hosts()[0].user, SOFTHCA, "run", "--netdev", "eth7", "true"), 125,
                          "no network interface 'eth7'")

    def test_a_taken_port(self):
        first = self.make_hosts()[0]
        script = ("import socket, sys; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 4791));"
                  "print(flush=True); sys.stdin.read()")
        for holder in ([*first.user, sys.executable, "-c", script],
                       self.on(first, "sh", "-c", "echo; read -r _", options=["--fabric", "other"])):
            with self.started(holder) as program:
                program.stdout.readline()
                self.assert_fails(run(*self.on(first, "true")), 125, "port 4791 on eth0 is taken")

    def test_an_unreachable_host(self):
        first, second = self.make_hosts()
        first.configure(f"echo 100 >/proc/sys/net/ipv4/neigh/{NETDEV}/retrans_time_ms")
        for self.link in ("roce", "iwarp"):
            for address, said in (("10.9.0.77", "UNREACHABLE, error -113"), ("fd77::1", "ADDR_ERROR, error -101"),
                                  (second.ipv4, "REJECTED")):
                with self.subTest(link=self.link, address=address):
                    self.assertIn(said, run(*self.on(first, "rping", "-c", "-a", address)).stderr)
