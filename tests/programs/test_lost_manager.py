"""A manager that is killed or stopped: programs see an unplugged adapter, and nothing hangs."""

import contextlib
import os
import random
import select
import signal
import subprocess
import time
from pathlib import Path

from hardship import PATHS, HardshipTest, command, manager_of
from support import LOOPBACK, PATIENCE_S, SOFTHCA, THOROUGH, run, status


class Killed(HardshipTest):
    def assert_ends_well(self, program):
        self.assertEqual((program.communicate(timeout=PATIENCE_S)[0], program.returncode), ("", 0))

    def assert_next_run_works(self, link, path):
        done = run(*command(link, path, "orphan", "leave"))
        self.assertEqual((done.returncode, done.stdout, done.stderr), (0, "done", ""))

    def test_every_wait_ends_and_everything_can_be_destroyed(self):
        for link, path in PATHS:
            with self.subTest(link=link, path=path), self.ready(command(link, path, "orphan", "wait")) as program:
                os.kill(manager_of(link + path), signal.SIGKILL)
                self.assert_ends_well(program)
                self.assert_next_run_works(link, path)

    def test_so_it_is_when_the_fabric_is_ended(self):
        with self.ready(command("ib", "auto", "orphan", "wait")) as program:
            self.output_of("down", "--fabric", "ibauto")
            self.assert_ends_well(program)

    def test_so_it_is_for_the_verbs_when_a_fault_removes_the_device(self):
        with self.ready(command("roce", "auto", "orphan", "verbs")) as program:
            self.output_of("fault", "--fabric", "roceauto", "remove")
            self.assert_ends_well(program)

    def test_at_random_instants_of_connecting_and_traffic(self):
        for link, path in PATHS * (200 if THOROUGH else 4):
            with self.subTest(link=link, path=path), self.ready(command(link, path, "partner")) as partner:
                manager = manager_of(link + path)
                # A `softhca run` that came after the kill would start another manager.
                *prefix, orphan = command(link, path, "orphan")
                with self.ready([*prefix, "sh", "-c", 'echo ready; exec "$0" work', orphan]) as program:
                    time.sleep(random.uniform(0, 0.3) ** 2)
                    os.kill(manager, signal.SIGKILL)
                    self.assert_ends_well(program)
                    self.assert_ends_well(partner)
                self.assert_next_run_works(link, path)

    def find_manager(self, starter):
        """Gives a pidfd of this test's manager as soon as there is one, or None if it has been missed."""
        place = str(self.runtime).encode() + b"/"
        while starter.poll() is None:
            last = int(Path("/proc/loadavg").read_text().split()[-1])
            for pid in range(max(starter.pid + 1, last - 200), last + 1):
                with contextlib.suppress(OSError), open(os.pidfd_open(pid)) as process:
                    words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
                    if words[:2] == [b"softhca", b"manager"] and words[-2].startswith(place):
                        return os.dup(process.fileno())
        return None

    def test_at_random_instants_of_its_start(self):
        for link, path in PATHS * (100 if THOROUGH else 4):
            with self.subTest(link=link, path=path), self.started(command(link, path, "orphan", "leave")) as program:
                if (manager := self.find_manager(program)) is not None:
                    time.sleep(random.uniform(0, 0.1) ** 2)
                    with contextlib.suppress(ProcessLookupError):
                        signal.pidfd_send_signal(manager, signal.SIGKILL)
                    select.select([manager], [], [], PATIENCE_S)
                    os.close(manager)
                said = program.communicate(timeout=PATIENCE_S)[0]
                self.assertIn(program.returncode, (0, 1, 125), said)
                self.assertRegex(said, r"\A(done|(softhca|orphan): [^\n]+\n)\Z")
                self.assert_next_run_works(link, path)


class MainThread(HardshipTest):
    def test_a_program_ends_with_the_last_of_its_own_threads(self):
        self.assertEqual(self.output_of(*command("roce", "auto", "orphan", "leave")[1:]), "done")


class Stopped(HardshipTest):
    def test_commands_give_up_and_all_goes_on_when_it_does(self):
        with self.holding(LOOPBACK) as program:
            manager = status()["manager_pid"]
            os.kill(manager, signal.SIGSTOP)
            try:
                waiting = [subprocess.Popen([SOFTHCA, *words], stderr=subprocess.PIPE, text=True)
                           for words in (["run", "true"], ["status"], ["up"])]
                said = [each.communicate(timeout=PATIENCE_S)[1] for each in waiting]
            finally:
                os.kill(manager, signal.SIGCONT)
            self.assertEqual([each.returncode for each in waiting], [125, 1, 1])
            self.assertEqual(set(said), {"softhca: the manager of fabric 'roce' does not answer; is it stopped?\n"})
            self.assertEqual([each["pid"] for each in status()["processes"]], [program.pid])
