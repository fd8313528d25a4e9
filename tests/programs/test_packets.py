"""What is on the wire, as tshark sees it, and what packets from strangers do."""

import contextlib
import signal
import sys
from ipaddress import ip_address

import roce_packets
from network import NETDEV, SOAK, HostsTest
from support import run
from tshark import ReadsCaptures

END_MARK = b"the end of the capture"


class Captured(ReadsCaptures, HostsTest):
    @contextlib.contextmanager
    def capturing(self, wanted):
        first, second = self.make_hosts(2, 1500, one_by_one=True)
        self.file = self.scratch / "capture.pcap"
        command = ["dumpcap", "-q", "-P", "-B", "64", "-i", NETDEV, "-f", f"{wanted} or udp port 9", "-w", self.file]
        with self.started([*first.root, *command]) as capture:
            self.wait_until(lambda: self.file.exists() and self.file.stat().st_size)
            yield first
            run(*second.user, "bash", "-c", f"echo {END_MARK.decode()} >/dev/udp/{first.ipv4}/9")
            self.wait_until(lambda: END_MARK in self.file.read_bytes())
            capture.send_signal(signal.SIGINT)
            self.finish(capture)

    def ping_and_soak(self, server):
        for address in (server.ipv4, server.ipv6):
            common = f"rping -a {address} -V -C 2 -S 5001"
            self.across(f"{common} -s", f"{common} -c")
        self.across(f"{SOAK} serve 1", f"{SOAK} {server.ipv4} 0.02")

    def test_roce(self):
        with self.capturing("udp port 4791") as server:
            self.ping_and_soak(server)
            self.across(f"udaddy -b {server.ipv4}", f"udaddy -s {server.ipv4}")
            self.across_alike("ib_send_lat -F -n 5 -c UC -x 1 -s 3000 --tclass 104")
            self.across_alike("ibv_ud_pingpong -g 2 -n 5 -s 1000")
        self.assertEqual(self.tshark("-Y", "_ws.malformed or (udp.port == 4791 and not infiniband)"), "")
        self.assertLessEqual({0, 1, 2, 4, 6, 7, 8, 12, 13, 14, 15, 17, 18, 20, 32, 33, 34, 100},
                             self.values("infiniband.bth.opcode"))
        self.assertLessEqual({0x10, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18}, self.values("infiniband.mad.attributeid"))
        self.assertEqual(self.values("ip.dsfield", "infiniband.bth.opcode == 33"), {104})
        self.assertEqual(self.values("ipv6.hlim", "ipv6 and infiniband.bth.opcode == 100 and not infiniband.mad"), {1})
        for packet in roce_packets.ip_packets(self.file.read_bytes()):
            if END_MARK not in packet:
                self.assertEqual(packet[-4:], roce_packets.icrc(packet[:-4]))

    def test_iwarp(self):
        self.link = "iwarp"
        with self.capturing("tcp") as server:
            self.ping_and_soak(server)
        self.assertEqual(self.tshark("-Y", "_ws.malformed"), "")
        self.assertEqual(self.values("iwarp_rdma.opcode"), {0, 1, 2, 3, 10, 11})
        details = self.tshark("-O", "iwarp_mpa")
        self.assertIn("Good CRC32", details)
        self.assertNotIn("Bad CRC32", details)


class FlowLabel(HostsTest):
    def test_it_chooses_the_source_port_by_linuxs_rule(self):
        first, second = self.make_hosts()
        listen = """if 1:
            import socket
            listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            listener.bind(("", 4791))
            print("ready", flush=True)
            print(*(hex(listener.recvfrom(100)[1][1]) for _ in range(2)))"""
        send = f"""if 1:
            from pyverbs import addr, cq, device, pd, qp, wr
            context = device.Context(name="softhca0")
            domain, queue = pd.PD(context), cq.CQ(context, 8)
            sender = qp.QP(domain, qp.QPInitAttr(4, scq=queue, rcq=queue, cap=qp.QPCap(max_send_wr=2)), qp.QPAttr())
            for label in (0x123, 0xabcde):
                route = addr.GlobalRoute(addr.GID("{ip_address(f'::ffff:{first.ipv4}').exploded}"),
                                         label, sgid_index=1)
                handle = addr.AH(domain, attr=addr.AHAttr(is_global=1, gr=route))
                request = wr.SendWR(num_sge=1, sg=[wr.SGE(0, 0, 0)])
                request.set_wr_ud(handle, 5, 1)
                sender.post_send(request)"""
        with self.started([*first.user, sys.executable, "-c", listen]) as listener:
            self.assertEqual(listener.stdout.readline(), "ready\n")
            self.assertEqual(run(*self.on(second, sys.executable, "-c", send)).stderr, "")
            self.assertEqual(self.finish(listener), ["0xc123 0xfcf4\n"])


class Strangers(HostsTest):
    def test_bad_packets_are_counted_and_the_connection_goes_on(self):
        first, second, third = self.make_hosts(3)
        with self.soaking([(second, first.ipv4)], 600) as (server, (client,)):
            qpn = self.status(first)["processes"][0]["queue_pairs"][0]["qpn"]

            def forged(opcode=4, to=qpn, **fields):
                return roce_packets.payload(third.ipv4, first.ipv4, opcode, to, **fields)

            cases = {"wrong_address_packets": forged(), "pkey_violations": forged(pkey=0x8001),
                     "crc_errors": forged()[:-4] + bytes(4), "malformed_packets": forged(opcode=10),
                     "no_qp_packets": forged(to=qpn ^ 0x800000),
                     "qkey_violations": forged(100, 1, rest=bytes(264)),
                     "cm_drops": forged(100, 1, rest=b"\x80\x01" + bytes(262))}
            run(*third.user, sys.executable, roce_packets.__file__, first.ipv4, *map(bytes.hex, cases.values()))
            # A congestion notification from the connection's own peer is no bad packet.
            cases["rp_cnp_handled"] = roce_packets.payload(second.ipv4, first.ipv4, 0x81, qpn, rest=bytes(16))
            run(*second.user, sys.executable, roce_packets.__file__, first.ipv4, cases["rp_cnp_handled"].hex())
            self.wait_until(lambda: all(self.port(first)["counters"][name] for name in cases))
            counters = self.port(first)["counters"]
            self.assertEqual({name: counters[name] for name in cases}, dict.fromkeys(cases, 1))
            self.wait_until(lambda: self.port(first)["counters"]["bytes_in"] > counters["bytes_in"])
            self.assertEqual((server.poll(), client.poll()), (None, None))

    def test_silent_and_garbled_callers_do_not_keep_others_out(self):
        self.link = "iwarp"
        first, second = self.make_hosts()
        script = f"""if 1:
            import socket, sys
            callers = [socket.create_connection(("{first.ipv4}", 7471), 30) for _ in range(300)]
            callers[-1].sendall(b"GET / HTTP/1.0\\r\\n\\r\\n" + bytes(40))
            for caller in (*callers[:40], callers[-1]):
                try:
                    assert not caller.recv(1)
                except ConnectionResetError:
                    pass
            print("turned away", flush=True)
            sys.stdin.read()"""
        with self.started(self.on(first, SOAK, "serve", 1)) as server:
            self.wait_until(lambda: self.listens(first))
            with self.started([*second.user, sys.executable, "-c", script]) as callers:
                self.assertEqual(callers.stdout.readline(), "turned away\n")
                self.assertIn("checked", run(*self.on(second, SOAK, first.ipv4, 0.1)).stdout)
            self.finish(server)
