"""Running out of memory, descriptors and space: calls fail cleanly, and work again afterwards."""

import contextlib
import resource
import subprocess

from hardship import PATHS, HardshipTest, command, connect, greet, manager_of
from support import BUILD, LOOPBACK, SOFTHCA, THOROUGH, run, softhca, status


class Sweeps(HardshipTest):
    def sweep(self, shortage, *usual_paths):
        for link, path in PATHS if THOROUGH else usual_paths:
            with self.subTest(link=link, path=path), self.ready(command(link, path, "partner")):
                done = subprocess.run(command(link, path, "starve", shortage, manager_of(link + path)),
                                      capture_output=True, text=True, check=False)
                self.assertEqual((done.returncode, done.stderr), (0, ""))
                levels, failures = map(int, done.stdout.split())
                self.assertTrue(0 < failures < levels)
                if THOROUGH:
                    print(f"{shortage} on {link} {path}: {levels} levels, {failures} with a failure")

    def test_each_allocation_fails_alone(self):
        self.sweep("one-allocation", ("roce", "auto"), ("iwarp", "wire"))

    def test_all_allocations_fail_from_each_on(self):
        self.sweep("allocations", ("iwarp", "auto"), ("roce", "wire"))

    def test_every_limit_on_descriptors(self):
        self.sweep("descriptors", *PATHS)

    def test_limits_on_address_space(self):
        self.sweep("address-space", ("ib", "auto"))

    def test_every_limit_on_the_managers_descriptors(self):
        self.sweep("manager-descriptors", *PATHS)

    def test_limits_on_the_managers_address_space(self):
        self.sweep("manager-address-space", ("roce", "auto"))


class Command(HardshipTest):
    def start_under(self, option, limits):
        """Whatever fails says so, and leaves nothing. The last limit is enough."""
        for link in ("roce", "iwarp", "ib") if THOROUGH else ("ib",):
            for limit in limits:
                done = run("prlimit", f"{option}={limit}", SOFTHCA, "run", "--link", link, BUILD / "tests/orphan",
                           "leave")
                self.assertIn(done.returncode, (0, 1, 125, 127), (link, limit, done.stderr))
                self.assertEqual(bool(done.returncode), bool(done.stderr), (link, limit))
                self.wait_until(lambda: not list(self.runtime.iterdir()))
            self.assertEqual(done.stdout, "done", done.stderr)

    def test_it_starts_or_says_why_not_with_any_number_of_descriptors(self):
        self.start_under("--nofile", range(4, 32))

    def test_it_starts_or_says_why_not_with_any_address_space(self):
        self.start_under("--as", range(32 << 20, 1024 << 20, 48 << 20))

    def test_a_manager_without_descriptors_says_so_and_can_be_ended(self):
        self.output_of("up")
        manager = status()["manager_pid"]
        resource.prlimit(manager, resource.RLIMIT_NOFILE, (24, 24))
        with contextlib.ExitStack() as stack:
            while greet(stack.enter_context(connect(self.runtime))) == 0:
                continue
            self.assert_fails(softhca("run", "true"), 125, "Too many open files")
            self.output_of("down")
        self.assertEqual(list(self.runtime.iterdir()), [])


class Space(HardshipTest):
    def test_sixteen_processes_reach_each_other_in_1_gib_of_address_space(self):
        done = softhca("run", "prlimit", f"--as={1 << 30}", BUILD / "bench/crowd", "mesh", 16)
        self.assertEqual((done.returncode, done.stderr), (0, ""))

    def in_container(self, script, *words):
        """With 64 MiB of /dev/shm, which is where fabrics go by default."""
        self.need_user_namespaces()
        return run("unshare", "-Urm", "sh", "-c", "unset SOFTHCA_RUNTIME_DIR; "
                   f"mount -t tmpfs -o size=64m none /dev/shm && {script}", SOFTHCA, *words)

    def test_regions_and_queues_are_not_bounded_by_it(self):
        for options in ("", "--memory copy", "--path wire") if THOROUGH else ("",):
            done = self.in_container(f'"$0" run {options} -- "$1" /dev/shm', BUILD / "tests/glutton")
            self.assertEqual((done.returncode, done.stderr), (0, ""), options)

    def test_a_fabric_goes_on_when_it_fills_up(self):
        done = self.in_container(
            '"$0" up && { cat /dev/zero >/dev/shm/filler; } 2>/dev/null; "$0" run "$1" && '
            '"$0" run cat /sys/class/infiniband/softhca0/ports/1/counters/port_xmit_packets; '
            '"$0" down; ls /dev/shm', LOOPBACK)
        self.assertEqual((done.stdout, done.stderr), ("softhca0 works\n64\nfiller\n", ""))

    def test_no_fabric_starts_in_a_full_one_until_there_is_room(self):
        for left in ("0", "4k", "100k"):
            done = self.in_container(
                '{ cat /dev/zero >/dev/shm/filler; } 2>/dev/null; truncate -s "-$2" /dev/shm/filler; '
                '"$0" run true; echo $?; ls /dev/shm; rm /dev/shm/filler; "$0" run "$1"', LOOPBACK, left)
            self.assertEqual(done.stdout, "125\nfiller\nsofthca0 works\n")
            self.assertRegex(done.stderr, r"\Asofthca: .* /dev/shm is full.*\n\Z")
