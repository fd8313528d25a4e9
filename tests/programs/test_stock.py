"""rdma-core's own programs, unmodified, and programs that attach in unusual ways."""

import json
import os
import re
import sys
from pathlib import Path

from support import BUILD, LOOPBACK, SOFTHCA, FabricTest, listens, pair, run, status


class RdmaCore(FabricTest):
    def test_devices_and_devinfo(self):
        self.assertIn("softhca0", self.output_of("run", "ibv_devices"))
        text = self.output_of("run", "ibv_devinfo", "-v")
        self.assertRegex(text, r"state:\s+PORT_ACTIVE")
        self.assertRegex(text, r"GID\[  1\]:\s+::ffff:127.0.0.1, RoCE v2")

    def test_pingpongs(self):
        for kind in ("rc", "uc", "ud", "srq"):
            for extra in ([], ["-e"]):
                with self.subTest(kind=kind, extra=extra):
                    outputs = self.run_tcp_pair(f"ibv_{kind}_pingpong", "-g", "1", "-c", *extra)
                    self.assertIn("1000 iters", outputs[1])
                    self.assertNotIn("invalid data", "".join(outputs))

    def test_xsrq_pingpong(self):
        for extra in ([], ["-e"]):
            self.assertIn("success", self.run_tcp_pair("ibv_xsrq_pingpong", "-g", "1", *extra)[1])

    def test_xserver_and_xclient(self):
        for output in self.run_cm_pair("rdma_xserver -c x", "rdma_xclient -c x"):
            self.assertIn("end 0", output)

    def test_rping(self):
        has_ipv6 = Path("/proc/net/if_inet6").exists() and "lo" in Path("/proc/net/if_inet6").read_text()
        for address in ["127.0.0.1"] + ["::1"] * has_ipv6:
            for extra in ("-S 64", "-S 60000", "-q"):
                with self.subTest(address=address, extra=extra):
                    common = f"-a {address} -V -v -C 5 {extra}"
                    _, client = self.run_cm_pair(f"rping -s {common}", f"rping -c {common}")
                    self.assertEqual(re.findall(r"rdma-ping-(\d)", client), list("01234"))

    def test_ucmatose_and_udaddy(self):
        for program in ("ucmatose -c 5", "ucmatose -m", "udaddy"):
            with self.subTest(program=program):
                for output in self.run_cm_pair(program, f"{program} -s 127.0.0.1"):
                    self.assertIn("data transfers complete", output)

    def test_mckey(self):
        command = ["mckey", "-m", "239.1.1.1", "-b", "127.0.0.1"]
        outputs = self.run_pair(command, [*command, "-s"], lambda: any(
            process["queue_pairs"] for process in status().get("processes", [])))
        for output in outputs:
            self.assertIn("data transfers complete", output)

    def test_rdma_server_and_client(self):
        for output in self.run_cm_pair("rdma_server", "rdma_client"):
            self.assertIn("end 0", output)


class Iproute2(FabricTest):
    def test_rdma_shows_the_adapter(self):
        def rdma(*words):
            return json.loads(self.output_of("run", "rdma", "-j", *words))

        with self.holding("--devices", 2, LOOPBACK) as program:
            self.assertEqual([each["ifname"] for each in rdma("dev")], ["softhca0", "softhca1"])
            self.assertEqual([(each["state"], each["netdev"]) for each in rdma("link")],
                             [("ACTIVE", "lo")] * 2)
            ours = status()["processes"][0]["queue_pairs"]
            self.assertEqual([each["qp"] for each in rdma("resource")], [len(ours), 0])
            self.assertEqual([(qp["lqpn"], qp["state"], qp["pid"]) for qp in rdma("resource", "show", "qp")],
                             [(qp["qpn"], qp["state"], program.pid) for qp in ours])
            counters = rdma("statistic", "show", "link", "softhca0/1")[0]
            self.assertEqual(counters["bytes_out"], ours[0]["counters"]["bytes_out"])
            self.assertGreater(counters["bytes_out"], 0)


class Attaching(FabricTest):
    def test_dlopen_and_dlvsym(self):
        self.assertEqual(self.output_of("run", f"{LOOPBACK}_dlopen"), "softhca0 works\n")

    def test_address_sanitizer(self):
        self.assertEqual(self.output_of("run", f"{LOOPBACK}_asan"), "softhca0 works\n")
        self.assertEqual(self.output_of("run", "env", "ASAN_OPTIONS=", f"{LOOPBACK}_asan"),
                         "softhca0 works\n")

    def test_thread_sanitizer(self):
        self.assertEqual(self.output_of("run", f"{LOOPBACK}_tsan", "thread"), "softhca0 works\n")

    def test_a_container_with_its_own_pids_and_proc(self):
        self.need_user_namespaces()
        command = ["rping", "-a", "127.0.0.1", "-V", "-v", "-C", "3", "-S", "9000"]
        inside = ["unshare", "-Urpf", "--mount-proc", SOFTHCA, "run", "--"]
        _, client = pair.run_pair([SOFTHCA, "run", "--", *command, "-s"],
                                  [*inside, *command, "-c"], listens)
        self.assertIn("rdma-ping-2", client)

    def test_hosts_that_forbid_a_system_call(self):
        for call in ("rseq", "membarrier", "process_vm_writev"):
            for tests in ("rdma_write*", "atomics*", "send_stream*", "send_that_waits*"):
                with self.subTest(call=call, tests=tests):
                    done = run(BUILD / "tests/forbid", call, SOFTHCA, "run", "--fabric", call,
                               BUILD / "tests/behaviour_tests", tests)
                    self.assertEqual(done.returncode, 0, done.stderr)
                    self.assertIn("OK ]", done.stdout)


class CondaForge(FabricTest):
    """A newer rdma-core, which finds its own libraries by RPATH."""

    def setUp(self):
        super().setUp()
        if not os.environ.get("SOFTHCA_TEST_CONDA_PREFIX"):
            self.skipTest("SOFTHCA_TEST_CONDA_PREFIX does not name conda-forge's rdma-core")
        self.bin = Path(os.environ["SOFTHCA_TEST_CONDA_PREFIX"]) / "bin"

    def test_devinfo(self):
        self.assertIn("RoCE v2", self.output_of("run", self.bin / "ibv_devinfo", "-v"))

    def test_pingpong(self):
        self.assertIn("1000 iters", self.run_tcp_pair(self.bin / "ibv_rc_pingpong", "-g", "1", "-c")[1])

    def test_rping(self):
        command = f"{self.bin}/rping -a 127.0.0.1 -V -v -C 5"
        self.assertIn("rdma-ping-4", self.run_cm_pair(f"{command} -s", f"{command} -c")[1])

    def test_events_that_the_program_writes_and_names_that_resolve_later(self):
        script = f"""if 1:
            from ctypes import *
            cm = CDLL("{self.bin}/../lib/librdmacm.so.1")
            cm.rdma_create_event_channel.restype = c_void_p
            channel, id, event = c_void_p(cm.rdma_create_event_channel()), c_void_p(), POINTER(c_int)()
            assert not cm.rdma_create_id(channel, byref(id), None, 0x106)
            for call in (lambda: cm.rdma_write_cm_event(id, 18, 7, c_uint64(99)),
                         lambda: cm.rdma_resolve_addrinfo(id, b"127.0.0.1", b"7471", create_string_buffer(96))):
                assert not call() and not cm.rdma_get_cm_event(channel, byref(event))
                print(*event[4:7])
                cm.rdma_ack_cm_event(event)"""
        self.assertEqual(self.output_of("run", sys.executable, "-c", script), "18 7 99\n16 0 0\n")
