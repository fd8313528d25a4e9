"""`softhca run --trace`."""

import json
import signal
import subprocess
from collections import Counter

from support import BUILD, LOOPBACK, SOFTHCA, FabricTest, listens, softhca, status

EXCHANGE = [BUILD / "examples/bugs/early_release", "fixed"]


class Trace(FabricTest):
    def setUp(self):
        super().setUp()
        self.file = self.scratch / "trace.json"

    def events(self, phase, **fields):
        return [event for event in json.loads(self.file.read_text())["traceEvents"]
                if event["ph"] == phase and fields.items() <= event.items()]

    def verb_around(self, point):
        """Perfetto ties an arrow to that."""
        (verb,) = [event for event in self.events("X", tid=point["tid"]) if event["ts"] <= point["ts"] <= event["ts"] + event["dur"]]
        return verb["name"]

    def test_verbs_lives_and_messages_of_two_processes(self):
        for way, options in {"auto": (), "wire": ("--path", "wire"), "mlx5": ("--model", "mlx5")}.items():
            with self.subTest(way=way):
                self.output_of("run", "--fabric", way, *options, "--trace", self.file, *EXCHANGE)
                pids = {event["args"]["name"]: event["pid"] for event in self.events("M")}
                verbs = Counter(event["name"] for event in self.events("X", pid=pids["client"]))
                self.assertEqual([verbs[f"ibv_{name}"] for name in ("open_device", "modify_qp", "post_send", "destroy_qp")], [1, 3, 8, 1])
                lives = Counter((event["pid"], event["name"].split(" ", 2)[2], event["args"]["bytes"], event["args"]["status"])
                                for event in self.events("b") if "args" in event)
                self.assertEqual(lives, {(pids[name], opcode, 8, "IBV_WC_SUCCESS"): 4
                                         for name, opcode in (("client", "RDMA read"), ("client", "send"), ("server", "receive"))})
                self.assertEqual(len(self.events("b")), len(self.events("e")))
                arrows = list(zip(self.events("s", pid=pids["client"]), self.events("f", pid=pids["server"])))
                self.assertEqual([(self.verb_around(start), self.verb_around(end), start["id"] == end["id"], start["ts"] < end["ts"])
                                  for start, end in arrows], [("ibv_post_send", "ibv_poll_cq", True, True)] * 4)

    def test_it_has_programs_that_were_running_already(self):
        with self.started([SOFTHCA, "run", "rping", "-s", "-a", "127.0.0.1", "-C", "2"]) as server:
            self.wait_until(listens)
            self.assertEqual(softhca("run", "--trace", self.file, "rping", "-c", "-a", "127.0.0.1", "-C", "2").returncode, 0)
        self.assertEqual(len(self.events("X", pid=server.pid, name="rdma_accept")), 1)
        self.assertEqual(len(self.events("f", pid=server.pid)), 4)

    def test_a_program_is_in_one_trace_after_another(self):
        with self.started([SOFTHCA, "run", "rping", "-s", "-P", "-a", "127.0.0.1", "-C", "2"]) as server:
            self.wait_until(listens)
            for _ in range(2):
                self.assertEqual(softhca("run", "--trace", self.file, "rping", "-c", "-a", "127.0.0.1", "-C", "2").returncode, 0)
                self.assertEqual(len(self.events("X", pid=server.pid, name="rdma_accept")), 1)

    def test_a_hang_that_is_interrupted_shows_what_has_not_ended(self):
        def waits():
            return [cq for process in status().get("processes", []) for cq in process["completion_queues"] or [] if cq["depth"]]

        with subprocess.Popen([SOFTHCA, "run", "--trace", self.file, BUILD / "examples/hangs/unarmed_cq"]) as program:
            self.wait_until(lambda: waits() and "hangs" in softhca("why").stdout)
            program.send_signal(signal.SIGTERM)
        self.assertEqual(program.returncode, -signal.SIGTERM)
        self.assertEqual([event["args"]["result"] for event in self.events("X", name="ibv_get_cq_event")], [0, "has not returned"])
        self.assertEqual([event["args"]["status"] for event in self.events("b") if "args" in event], ["IBV_WC_SUCCESS", "never polled"])

    def test_a_file_that_cannot_be_written(self):
        self.assert_fails(softhca("run", "--trace", self.scratch / "no/trace", "echo", "ran"), 125, "no/trace", "No such file")
        self.assert_fails(softhca("run", "--trace", "/dev/full", "sh", "-c", f"{LOOPBACK} >/dev/null"), 125, "No space")
