"""A guest's Ethernet interface, and its way to another host."""

import re

from guest_support import HOST, GuestTest
from support import SOFTHCA, pair, perftest_iterations

from hosts import NETDEV, Hosts


class Ethernet(GuestTest):
    def make_hosts(self):
        self.need_user_namespaces()
        self.hosts = Hosts()
        self.addCleanup(self.hosts.close)

    def test_two_guests_use_checksums_tso_rss_and_vlans(self):
        first, second = self.boot(), self.boot(number=3)
        second.do("iperf3 -s -D")
        for guest in (first, second):
            guest.do(f"ip link add link eth0 name tagged type vlan id 5; ip link set tagged up\n"
                     f"ip address add {guest.address.replace('10.2', '10.5')}/24 dev tagged")
        for options in ("-c 10.2.0.3 -P 8", "-c 10.5.0.3 -R", "-c 10.2.0.3 -u -b 10M -l 3001"):
            self.assertGreater(float(re.findall(r"([\d.]+) Mbits/sec .*receiver", first.do(f"iperf3 -t 2 -f m {options}"))[-1]), 0)
        counts = dict(re.findall(r"(\w+): (\d+)", second.do("ethtool -S eth0")))
        for name in ("rx0_packets", "rx1_packets", "tx_tso_packets", "tx_csum_partial", "rx_csum_complete", "rx_removed_vlan_packets"):
            self.assertGreater(int(counts[name]), 0, name)

        # A frame that is too long for its receiver is lost, and harms nothing.
        first.do("ip link set eth0 mtu 9000; ! ping -c1 -w1 -s 8000 10.2.0.3")
        second.do("ip link set eth0 mtu 9000; ethtool -L eth0 combined 1")
        first.do("ping -c1 -w10 -M do -s 8000 10.2.0.3")
        self.assertIn("4096 (5)", re.search(r"active_mtu.*", first.do("ibv_devinfo"))[0])
        for guest in (first, second):
            self.assertEqual(guest.do("nstat -as | grep CsumErr || :"), "")
            self.assert_log_is_clean(guest)

    def test_tcp_reaches_the_host_through_a_tap(self):
        self.make_hosts()
        guest = self.boot()
        guest.do("true")
        tap = self.machines.enter_context(self.started([*self.hosts[0].root, SOFTHCA, "tap"]))
        self.assertIn("tap0 is up", tap.stdout.readline())
        self.hosts[0].configure(f"ip address add {HOST}/24 dev tap0")

        # Without -R, perftest's two sides meet over TCP.
        with self.started([*self.hosts[0].user, *self.on_host("ib_write_bw -F -n 200 -m 1024")]) as server:
            self.wait_until(lambda: pair.tcp_listens(18515, self.hosts[0].net))
            self.assertEqual(perftest_iterations(guest.do(f"ib_write_bw -F -n 200 {HOST}")), [200])
            self.assertEqual(server.wait(), 0)

    def test_guest_reaches_another_host_each_as_the_server(self):
        self.make_hosts()
        near, far = self.hosts[:2]
        network = near.ipv4.rpartition(".")[0]
        near.configure(f"ip address add {network}.77/24 dev {NETDEV}")
        guest = self.boot("--netdev", NETDEV, "--fabric", "near", number=77, network=network, prefix=near.user)
        self.on_host = lambda command: [*far.user, SOFTHCA, "run", "--netdev", NETDEV, "--", *command.split()]
        self.status = lambda: pair.fabric_status(SOFTHCA, self.link, far.user)
        guest.do("true")
        self.ping_both_ways(guest, far.ipv4)
        self.assert_log_is_clean(guest)
