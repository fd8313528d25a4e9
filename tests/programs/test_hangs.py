"""Waits that cannot end, as --explain and `softhca why` tell them, and waits that can. Each test runs its programs at once."""

import contextlib
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support import BUILD, LOOPBACK, ROOT, SOFTHCA, FabricTest, softhca

QP = r"QP 0x\w+"
SERVER = rf"{QP} of process \d+ \(server\)"
SEND = rf"the send (with wr_id 2|in WQE \d) on {QP} waits for {SERVER}"
UNARMED = r"it waits for an event of CQ \d, which is not armed, and holds 1 completion of .*: call ibv_req_notify_cq "
UNSIGNALLED = r"it polls CQ \d, which is owed no completion: all that .* has sent, 1 request, was unsignalled; set IBV_SEND_SIGNALED"

EXAMPLES = {
    "hangs/no_receive": rf"{SEND}: that has never had a receive posted, .* call ibv_post_recv there",
    "hangs/peer_not_ready": rf"{SEND}: that is in INIT, and receives nothing until ibv_modify_qp takes it to RTR",
    "hangs/unsignalled": UNSIGNALLED,
    "hangs/other_cq": rf"it polls CQ \d, .*: the sends of {QP} to {SERVER} complete in CQ \d, which holds 1 that nobody polls",
    "hangs/unarmed_cq": UNARMED,
    "hangs/armed_late": r"it waits for an event of CQ \d, which was armed when it held 1 completion .* poll the CQ after ibv_req_notify_cq",
    "hangs/not_accepted": r"rdma_connect of ID \d+ to 127\.0\.0\.1 port \d+ waits for process \d+ \(server\): that has read the request, "
                          "and called neither rdma_accept nor rdma_reject",
    "hangs/circle": rf"2 processes wait for each other, .*: it polls CQ \d for a message from {QP} of process (\d+) .*; process \1 \(\w+\) polls ",
    "bugs/unacknowledged_event": rf"destroying {QP} waits until its events are acknowledged: call ibv_ack_async_event ",
}

FURTHER = {
    "receives_used_up": rf"{SEND}: that has used up the 1 receive ever posted to it",
    "peer_has_ended": rf"it polls CQ 0 for a message from {QP} to {QP}: that has been destroyed, or its process has ended",
    "circle_of_three": r"3 processes wait for each other, .*: it waits for an event of CQ 1 .*; process .*; process ",
    "unsignalled_beside_a_busy_thread": UNSIGNALLED,
    "unarmed_in_epoll": UNARMED,
    "cq_event_not_acknowledged": r"destroying CQ \d waits until its events are acknowledged: call ibv_ack_cq_events ",
    "cm_event_not_acknowledged": r"destroying rdma_cm ID \d+ waits until its events are acknowledged: call rdma_ack_cm_event ",
    "request_not_read": r"rdma_connect of ID \d+ .*: that listens, and has not read the request",
}

IDLE = ("server_of_an_idle_client", "server_without_clients", "server_that_polls_alone", "reaper_of_an_idle_sender",
        "receiver_that_is_behind", "workers_that_compute")


def fabric_of(name):
    return name.split("/")[-1]


def command_of(name):
    return [BUILD / "examples" / name] if "/" in name else [BUILD / "tests/waiter", name]


class Hangs(FabricTest):
    @contextlib.contextmanager
    def all_running(self, names, *options):
        with contextlib.ExitStack() as stack:
            for name in names:
                log = stack.enter_context(open(self.scratch / fabric_of(name), "w"))
                program = stack.enter_context(subprocess.Popen(
                    [SOFTHCA, "run", "--fabric", fabric_of(name), *options, *command_of(name)], stdin=subprocess.PIPE, stderr=log))
                stack.callback(program.kill)
            for name in names:
                self.wait_until(lambda name=name: "CQ " in softhca("status", "--fabric", fabric_of(name)).stdout or "cm_event" in name)
            yield

    def told(self, name):
        return (self.scratch / fabric_of(name)).read_text()

    def ask_why(self, names, *options):
        with ThreadPoolExecutor(len(names)) as pool:
            return dict(zip(names, pool.map(lambda name: self.output_of("why", "--fabric", fabric_of(name), *options), names)))

    def assert_each_is_told(self, hangs, *options, asks=False):
        with self.all_running(hangs, "--explain", *options):
            for name in hangs:
                with self.subTest(name=name):
                    self.wait_until(lambda name=name: self.told(name))
            # It also gives a line the time to come twice.
            answers = self.ask_why(hangs) if asks else {}
            # An example's second process may complain when the first is killed.
            told = {name: self.told(name) for name in hangs}
        for name, words in hangs.items():
            with self.subTest(name=name):
                self.assertRegex(told[name], rf"\Asofthca: process \d+ \([\w ]+\) hangs: {words}.*\n\Z")
                self.assertEqual("softhca: " + answers[name] if asks else told[name], told[name])

    def test_each_example_is_told_once_and_its_correction_is_silent(self):
        self.assertEqual({name for name in EXAMPLES if "hangs/" in name},
                         {f"hangs/{file.stem}" for file in (ROOT / "examples/hangs").glob("*.c")})
        self.assert_each_is_told(EXAMPLES, asks=True)
        for name in EXAMPLES:
            with self.subTest(name=name):
                self.output_of("run", "--explain", "--check", *command_of(name), "fixed")

    def test_by_packets(self):
        self.assert_each_is_told(EXAMPLES, "--path", "wire")

    def test_on_iwarp(self):
        self.assert_each_is_told({"hangs/not_accepted": EXAMPLES["hangs/not_accepted"]}, "--link", "iwarp")

    def test_on_mlx5(self):
        """A ConnectX gives an event when it is armed late."""
        self.assert_each_is_told({name: words for name, words in EXAMPLES.items() if "armed_late" not in name}, "--model", "mlx5")

    def test_further_ones(self):
        self.assert_each_is_told(FURTHER)

    def test_why_needs_no_explain(self):
        names = ("hangs/no_receive", "hangs/circle", "hangs/unarmed_cq", "hangs/unsignalled", "hangs/not_accepted")
        answers = {}

        def have_all_come_to_hang():
            answers.update(self.ask_why(names, "--json"))
            return all(json.loads(answer)["hangs"] for answer in answers.values())

        with self.all_running(names):
            self.wait_until(have_all_come_to_hang)
            self.assertEqual([self.told(name) for name in names], [""] * len(names))
        for name in names:
            with self.subTest(name=name):
                (hang,) = json.loads(answers[name])["hangs"]
                self.assertRegex(hang["line"], rf"\Aprocess {hang['pid']} \({hang['name']}\) hangs: {EXAMPLES[name]}")

    def test_a_wait_that_can_end_draws_no_word(self):
        with self.all_running(IDLE, "--explain"):
            answers = self.ask_why(IDLE)
            for name in IDLE:
                with self.subTest(name=name):
                    self.assertEqual((self.told(name), answers[name]), ("", f"Each wait on fabric '{name}' can still end.\n"))

    def test_a_stopped_process_does_not_answer(self):
        with self.holding(LOOPBACK) as program:
            program.send_signal(signal.SIGSTOP)
            self.wait_until(lambda: json.loads(self.output_of("status", "--json"))["processes"][0]["completion_queues"] is None)
            answer = self.output_of("why")
            program.send_signal(signal.SIGCONT)
        self.assertEqual(answer, f"process {program.pid} (loopback) does not answer: it may be stopped\n")
        self.wait_until(lambda: softhca("status").returncode)
        self.assert_fails(softhca("why"), 1, "running")

    def test_status_shows_the_queues(self):
        wanted = {"hangs/no_receive": ["    sends 1 (1 waiting)  CQ 0  oldest: send with wr_id 2\n    receives 0  CQ 0\n"],
                  "hangs/circle": ["    receives 1  CQ 0  oldest: receive with wr_id 7\n  CQ 0  holds 0 of 31  no channel\n"],
                  "hangs/unarmed_cq": ["    sends 1  CQ 1\n", "  CQ 1  holds 1 of 15  not armed\n"],
                  "hangs/armed_late": ["  CQ 1  holds 1 of 15  armed\n"]}
        with self.all_running(wanted):
            for name, lines in wanted.items():
                with self.subTest(name=name):
                    self.wait_until(lambda name=name, lines=lines: all(
                        line in self.output_of("status", "--fabric", fabric_of(name)) for line in lines))
            self.wait_until(lambda: {"depth": 1, "waiting": 1, "oldest": {"opcode": "send", "wr_id": "2"}, "cq": 0} in [
                process["queue_pairs"][0]["send_queue"]
                for process in json.loads(self.output_of("status", "--fabric", "no_receive", "--json"))["processes"]])
