"""Injected faults, on stock programs and on one that does as it is told."""

import contextlib
import errno
import os
import re
import subprocess
import time
from pathlib import Path

from support import BUILD, LOOPBACK, ROOT, SOFTHCA, FabricTest, listens, pair, run, softhca, status

VICTIM = BUILD / "tests/victim"
PLAN = ROOT / "tests/programs/faults-v1.plan"
PATHS = {"shared": [], "wire": ["--path", "wire"], "ib": ["--link", "ib"]}
IWARP_PATHS = {"iwarp": ["--link", "iwarp"], "iwarp-wire": ["--link", "iwarp", "--path", "wire"]}


def constants(enum):
    """From libibverbs' own header, so that none is left out."""
    body = re.search(rf"enum {enum} {{(.*?)}}", Path("/usr/include/infiniband/verbs.h").read_text(), re.DOTALL)[1]
    return {name: value for value, name in enumerate(re.findall(r"IBV_(?:WC|EVENT)_(\w+)", body))}


STATUS, EVENT = constants("ibv_wc_status"), constants("ibv_event_type")


class Victim:
    def __init__(self, program):
        self.program = program
        self.connected, self.datagram = self.read()

    def read(self):
        return [int(word) for word in self.program.stdout.readline().split()]

    def __call__(self, line):
        print(line, file=self.program.stdin, flush=True)
        return self.read()


class FaultTest(FabricTest):
    @contextlib.contextmanager
    def victim(self, *options, fabric="roce"):
        with subprocess.Popen([SOFTHCA, "run", "--fabric", fabric, *map(str, options), VICTIM], text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
            try:
                yield Victim(program)
            finally:
                program.kill()

    def on_each_path(self, *options):
        for name, path in PATHS.items():
            with self.subTest(path=name), self.victim(*path, *options, fabric=name) as victim:
                victim.fault = lambda *words, name=name: self.output_of("fault", "--fabric", name, *words)
                yield victim


class Errors(FaultTest):
    def test_every_status(self):
        for name, value in list(STATUS.items())[1:]:
            with self.subTest(status=name), self.victim("--fault", f"status={name} nth=3") as victim:
                self.assertEqual(victim("send 5"), [2, value])
                self.assertEqual(victim("send 1"), [0, STATUS["WR_FLUSH_ERR"]])

    def test_every_event(self):
        for name, value in EVENT.items():
            with self.subTest(event=name), self.victim() as victim:
                self.output_of("fault", f"event={name}", f"process={victim.program.pid}")
                self.assertIn(value, victim("events 1"))

    def test_aim_by_opcode_and_queue_pair(self):
        for victim in self.on_each_path():
            victim.fault(f"status=GENERAL_ERR,qp={victim.connected + 99}", "status=rem-op-err", "opcode=write")
            self.assertEqual(victim("send 3"), [3, 0])
            self.assertEqual(victim("write 3"), [0, STATUS["REM_OP_ERR"]])

    def test_a_receive_fails(self):
        for victim in self.on_each_path("--fault", "status=LOC_LEN_ERR opcode=recv nth=2"):
            self.assertEqual(victim("send 3"), [1, STATUS["LOC_LEN_ERR"]])

    def test_the_nth_call_of_a_verb(self):
        with self.victim("--fault", "verb=ibv_reg_mr nth=3", "--fault", "verb=ibv_post_send nth=2+") as victim:
            self.assertEqual(victim("register 3"), [0, errno.ENOMEM, 0])
            self.assertEqual(victim("send 3"), [1, -1])
            self.assertIn("ibv_reg_mr on PD", status()["processes"][0]["recent_errors"][0])
        done = softhca("run", "--fault", "verb=rdma_resolve_addr errno=ENODEV", "rping", "-c", "-a", "127.0.0.1")
        self.assertIn("rdma_resolve_addr: No such device", done.stderr)

    def test_a_queue_pair_or_a_cq_in_error(self):
        for victim in self.on_each_path("--fault", "qp-error nth=4"):
            self.assertEqual(victim("send 9"), [3, STATUS["WR_FLUSH_ERR"]])
            self.assertEqual(victim("events 2"), [EVENT["QP_FATAL"], EVENT["QP_LAST_WQE_REACHED"]])
            self.assertEqual(victim("datagrams 1 1"), [0])
            victim.fault("cq-error", f"qp={victim.datagram}")
            self.assertEqual(victim("events 2")[:2], [EVENT["CQ_ERR"], EVENT["QP_FATAL"]])

    def test_a_fatal_error_and_removal(self):
        with self.victim("--devices", 2) as victim:
            self.output_of("fault", "fatal")
            self.assertEqual(victim("events 1")[0], EVENT["DEVICE_FATAL"])
            self.assertEqual((victim("send 1"), victim("register 1")), ([0, STATUS["WR_FLUSH_ERR"]], [errno.EIO]))
            with self.victim() as fresh, self.started([SOFTHCA, "run", "rping", "-s", "-a", "127.0.0.1"]) as server:
                self.assertEqual(fresh("send 1"), [1, 0])
                self.wait_until(listens)
                self.output_of("fault", "remove", "softhca0")
                self.assertEqual(fresh("events 1")[0], EVENT["DEVICE_FATAL"])
                self.assertIn("device removal", server.stdout.readline())
            for command in (["ibv_devices"], ["ls", "/sys/class/infiniband"]):
                self.assertEqual(re.findall(r"softhca\d", self.output_of("run", *command)), ["softhca1"])
            self.output_of("fault", "clear")
            self.assertIn("softhca0", self.output_of("run", "ibv_devinfo"))

    def test_the_cm_rejects_or_times_out(self):
        for link in ("roce", "iwarp", "ib"):
            for fault, event in (("cm-reject", "REJECTED"), ("cm-timeout", "UNREACHABLE")):
                with self.subTest(link=link, fault=fault):
                    done = softhca("run", "--link", link, "--explain", "--fault", fault, "rping", "-c", "-a", "127.0.0.1")
                    self.assertRegex(done.stderr, f"softhca: .*RDMA_CM_EVENT_{event}.*fault")
                    self.assertIn(f"cma event RDMA_CM_EVENT_{event}", done.stderr)


class Packets(FaultTest):
    def test_rping_survives_a_bad_network(self):
        common = "rping -a 127.0.0.1 -V -C 100 -S 20000".split()
        for name, path in {**PATHS, **IWARP_PATHS}.items():
            for spec in ("drop=1%", "corrupt=2% duplicate=5% reorder=5% delay=20us"):
                with self.subTest(path=name, spec=spec):
                    self.output_of("up", "--fabric", name, *path)
                    try:
                        prefix = [SOFTHCA, "run", "--fabric", name, "--fault", spec, "--seed", "1", *common]
                        pair.run_pair([*prefix, "-s"], [*prefix, "-c"],
                                      lambda name=name: pair.fabric_status(SOFTHCA, name)["listeners"], 40)
                        counters = pair.fabric_status(SOFTHCA, name)["devices"][0]["ports"][0]["counters"]
                        self.assertGreater(counters["retransmitted_packets"], 0)
                        self.assertEqual(counters["crc_errors"] > 0, "corrupt" in spec)
                    finally:
                        softhca("down", "--fabric", name)

    def test_datagrams_are_lost_repeated_and_overtaken(self):
        for victim in self.on_each_path():
            for spec, arrivals in (("drop nth=2", [0, 2, 3]), ("corrupt nth=3+", [0, 1]), ("duplicate nth=2", [0, 1, 1, 2, 3]),
                                   ("reorder nth=4", [0, 1, 2, 3])):
                victim.fault("clear", spec)
                self.assertEqual(victim(f"datagrams 4 {len(arrivals)}"), arrivals)
            victim.fault("clear", "reorder=50%")
            arrivals = victim("datagrams 100 100")
            self.assertEqual(sorted(arrivals), list(range(100)))
            self.assertNotEqual(arrivals, sorted(arrivals))

    def test_the_seed_repeats_the_choices(self):
        def arrivals(seed):
            with self.victim("--fault", "drop=30%", "--seed", seed) as victim:
                return victim("datagrams 200")

        first = arrivals(5)
        self.assertTrue(110 < len(first) < 170, first)
        self.assertEqual(arrivals(5), first)
        self.assertNotEqual(arrivals(6), first)
        self.assertRegex(softhca("run", "--fault", "drop=1%", "true").stderr, r"\Asofthca: --seed \d+ repeats")

    def test_delay_and_rate_take_their_time(self):
        for victim in self.on_each_path():
            for spec in ("delay=5ms", "rate=200pps", "rate=800B/s"):
                victim.fault("clear", spec)
                start = time.monotonic()
                self.assertEqual(victim("write 10"), [10, 0])
                self.assertGreaterEqual(time.monotonic() - start, 0.045)
            victim.fault("clear", "delay=10s")
            self.assertEqual(victim("write 1"), [0, STATUS["RETRY_EXC_ERR"]])

    def test_rnr_and_loss_end_in_their_errors(self):
        for victim in self.on_each_path("--fault", "rnr nth=1"):
            self.assertEqual(victim("send 2"), [2, 0])
            victim.fault("rnr")
            self.assertEqual(victim("write 1"), [1, 0])
            self.assertEqual(victim("send 1"), [0, STATUS["RNR_RETRY_EXC_ERR"]])
        for victim in self.on_each_path("--fault", "drop=100%"):
            self.assertEqual(victim("send 1"), [0, STATUS["RETRY_EXC_ERR"]])


class Links(FaultTest):
    def test_pingpong_ends_with_a_retry_error(self):
        for name, path in PATHS.items():
            port = pair.free_port()
            command = [SOFTHCA, "run", *path, "ibv_rc_pingpong", "-g", "0", "-n", "2000000000", "-p", str(port)]
            with self.subTest(path=name), self.started(command) as server:
                self.wait_until(lambda port=port: pair.tcp_listens(port))
                with self.started([*command, "127.0.0.1"]) as client:
                    self.wait_until(lambda name=name: any(
                        qp["counters"]["bytes_out"] for process in pair.fabric_status(SOFTHCA, "ib" if name == "ib" else "roce")["processes"]
                        for qp in process["queue_pairs"]))
                    self.output_of("fault", "link-down", "softhca0:1")
                    # The side that was only waiting for a message goes on waiting, as on hardware.
                    self.wait_until(lambda: (server.poll(), client.poll()) != (None, None))
                    self.assertIn("transport retry counter exceeded", (server if server.poll() else client).stdout.read())
            self.wait_until(lambda: not list(self.runtime.iterdir()))

    def test_a_link_comes_back(self):
        for victim in self.on_each_path():
            victim.fault("link-down", "softhca0:1")
            self.assertEqual(victim("datagrams 2"), [])
            victim.fault("link-up", "softhca0:1")
            self.assertEqual(victim("send 2"), [2, 0])
            victim.fault("link-flap softhca0:1 every=5ms for=27ms")
            self.assertEqual(victim("events 4")[:4], [EVENT["PORT_ERR"], EVENT["PORT_ACTIVE"]] * 2)

    def test_an_iwarp_connection_outlasts_a_cut(self):
        for path in IWARP_PATHS.values():
            prefix = [SOFTHCA, "run", *path, "--fault", "link-down softhca0:1 nth=9 for=50ms", "rping", "-a", "127.0.0.1", "-V", "-C", "20"]
            pair.run_pair([*prefix, "-s"], [*prefix, "-c"], lambda: pair.fabric_status(SOFTHCA, "iwarp").get("listeners"), 40)
            self.wait_until(lambda: not list(self.runtime.iterdir()))


class Specs(FaultTest):
    def test_a_runs_faults_are_its_own_and_end_with_it(self):
        with self.victim() as bystander:
            with self.victim("--fault", "status=FATAL_ERR") as victim:
                self.assertEqual((bystander("send 1"), victim("send 1")), ([1, 0], [0, STATUS["FATAL_ERR"]]))
                self.assertEqual([(fault["fault"], fault["hits"]) for fault in status()["faults"]], [("status=FATAL_ERR", 1)])
            self.wait_until(lambda: not status()["faults"])

    def test_a_plan_reads_alike_however_it_was_saved(self):
        text = PLAN.read_text()
        for number, saved in enumerate([text.encode(), b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode(), text.encode("utf-16"),
                                        text.upper().replace("VICTIM", "victim").replace("=", " = ").rstrip().encode()]):
            (self.scratch / "plan").write_bytes(saved)
            with self.subTest(variant=number), self.victim("--fault-plan", self.scratch / "plan", "--seed", 1, fabric=f"v{number}") as victim:
                self.assertEqual(victim("register 2"), [errno.EFAULT] * 2)
                self.assertEqual(victim("send 5"), [2, STATUS["REM_OP_ERR"]])
                self.assertEqual([fault["state"] for fault in pair.fabric_status(SOFTHCA, f"v{number}")["faults"]], ["active"] * 4 + ["pending"])

    def test_a_process_is_named_in_any_quotation_marks_or_by_its_path(self):
        for number, name in enumerate(("'victim'", "“victim”", "‘victim’", "„victim“", VICTIM, f"'{VICTIM}'")):
            with self.subTest(name=name), self.victim("--fault", f"verb=ibv_reg_mr nth=2+ errno=EIO process={name}",
                                                      fabric=f"v{number}") as victim:
                self.assertEqual(victim("register 1"), [errno.EIO])

    def test_a_number_takes_a_decimal_comma_and_a_space_before_its_unit(self):
        with self.victim() as victim:
            self.output_of("fault", "drop=0,000 %,nth=5", "delay=20,5", "ms")
            self.assertEqual([fault["fault"] for fault in status()["faults"]], ["drop=0,000% nth=5", "delay=20,5ms"])
            began = time.monotonic()
            self.assertEqual(victim("send 1"), [1, 0])
            self.assertGreater(time.monotonic() - began, 0.02)

    def test_one_that_has_matched_nothing_is_reported(self):
        faults = "delay=1us verb=ibv_reg_mr process=other delay=2us nth=99999 link-up softhca0:1 rnr after=1min"
        for options in ([], ["--capture", self.scratch / "capture"]):
            done = softhca("run", *options, "--fault", faults, LOOPBACK)
            self.assertEqual((done.returncode, re.findall("the fault '(.*)' has matched nothing", done.stderr)),
                             (0, ["verb=ibv_reg_mr process=other", "delay=2us nth=99999", "rnr after=1min"]))

    def test_a_bad_one_is_refused_and_changes_nothing(self):
        with self.victim():
            for spec, named in (("dorp=1%", "drop=P%, duplicate=P%"), ("drop=1", "0% to 100%"), ("drop=101%", "'101%'"), ("delay=5", "10ms"),
                                ("rate=1Mb/s", "100mbit"), ("rate=1,000pps", "'1,000pps'"), ("status=SUCCESS", "ibv_wc_status"), ("verb=ibv_nothing", "ibv_reg_mr"),
                                ("drop errno=EIO", "does not take errno"), ("drop nth=0", "from 1"), ("link-down softhca0:2", "ports 1 to 1"),
                                ("drop device=rxe0", "no device 'rxe0'"), ("\x1b[2J", r"\x1b[2J")):
                with self.subTest(spec=spec):
                    self.assert_fails(softhca("fault", "rnr", spec), 2, named)
                    self.assert_fails(softhca("run", "--fault", spec, "true"), 2, named)
            self.assertEqual(status()["faults"], [])
            self.assert_fails(softhca("fault", "qp-error", "qp=0x999"), 1, "nothing")
        (self.scratch / "plan").write_text("drop=1%\nversion=2\n")
        self.assert_fails(softhca("run", "--fault-plan", self.scratch / "plan", "true"), 2, "line 2", "version=1")
        self.assert_fails(run(SOFTHCA, "run", "true", env={**os.environ, "SOFTHCA_FAULT": "nth=1"}), 2, "must follow")
