"""Other users, and clients that do not keep to the control protocol."""

import contextlib
import errno
import fcntl
import os
import random
import re
import resource
import signal
import socket
import subprocess
import unittest

from hardship import HardshipTest, call, connect, greet, request
from support import BUILD, LOOPBACK, PATIENCE_S, ROOT, SOFTHCA, THOROUGH, is_running, run, softhca, status

OPS = {name: code for code, name in enumerate(re.findall(
    r"^\tCONTROL_(\w+)", (ROOT / "src/abi/control_message.h").read_text(), flags=re.M))}
SOAK = BUILD / "tests/soak"
ARENA_BYTES = 1 << 62


class Squatters(HardshipTest):
    """A fabric passes over all but its owner's directories, so the owner can play most squatters."""

    def setUp(self):
        super().setUp()
        self.home = self.runtime / f"softhca-{os.getuid()}-roce"

    def assert_all_meet(self, count=6):
        programs = [subprocess.Popen([SOFTHCA, "run", LOOPBACK, "hold"], stdin=subprocess.PIPE,
                                     stdout=subprocess.PIPE) for _ in range(count)]
        lines = [program.stdout.readline() for program in programs]
        seen = status()
        self.output_of("down")
        self.assertEqual([program.wait(PATIENCE_S) for program in programs], [0] * count)
        self.assertEqual([program.communicate()[0] for program in programs], [b"fatal\n"] * count)
        self.assertEqual(lines, [b"ready\n"] * count)
        self.assertEqual({each["pid"] for each in seen["processes"]}, {each.pid for each in programs})

    def test_commands_that_race_meet_whatever_has_the_name(self):
        def make_socket():
            with socket.socket(socket.AF_UNIX) as squatter:
                squatter.bind(str(self.home))

        bait = self.scratch / "bait"
        bait.mkdir(0o700)
        (bait / "file").touch()
        for squat in [self.home.touch, make_socket, lambda: os.mkfifo(self.home), lambda: self.home.symlink_to(bait),
                      lambda: self.home.symlink_to("nowhere")] * (40 if THOROUGH else 2):
            squat()
            self.assert_all_meet()
            self.home.unlink()
            self.assertEqual(list(self.runtime.iterdir()), [])
        self.assertEqual(list(bait.iterdir()), [bait / "file"])

    def test_they_meet_while_the_squatter_comes_and_goes(self):
        script = "import contextlib, os, sys\nwhile True:\n" \
                 " with contextlib.suppress(OSError): os.symlink('nowhere', sys.argv[1])\n" \
                 " os.sched_yield()\n with contextlib.suppress(OSError): os.unlink(sys.argv[1])"
        with self.started(["/usr/bin/python3", "-c", script, self.home]):
            for _ in range(200 if THOROUGH else 10):
                self.assert_all_meet()
        self.home.unlink(missing_ok=True)

    def test_the_fabric_stays_where_it_is_when_the_squatter_leaves(self):
        self.home.touch()
        self.output_of("up")
        manager = status()["manager_pid"]
        self.home.unlink()
        self.home.mkdir(0o700)  # as a command that is killed while it starts leaves it
        self.assertEqual(self.output_of("run", LOOPBACK), "softhca0 works\n")
        self.assertEqual(status()["manager_pid"], manager)
        os.kill(manager, signal.SIGKILL)
        self.wait_until(lambda: not is_running(manager))
        self.assertNotEqual(self.output_of("run", "printenv", "SOFTHCA_DIR"), "")
        self.wait_until(lambda: not list(self.runtime.iterdir()))
        self.assertEqual(self.output_of("run", "printenv", "SOFTHCA_DIR"), f"{self.home}\n")

    def test_a_container_finds_it_too(self):
        self.need_user_namespaces()
        self.home.touch()
        volume = self.scratch / "volume"
        volume.mkdir()
        with self.holding(LOOPBACK) as program:
            done = run("unshare", "-Urmpf", "--mount-proc", "sh", "-c", 'mount --bind "$SOFTHCA_RUNTIME_DIR" "$1" && '
                       'SOFTHCA_RUNTIME_DIR=$1 "$0" run "$0" status --json', SOFTHCA, volume)
            self.assertRegex(done.stdout, rf'"pid": {program.pid}\b')
        self.home.unlink()

    def test_a_directory_of_another_user(self):
        self.need_user_namespaces()
        if not os.getuid():
            self.skipTest("root's directories are the ones that it borrows")
        self.home.mkdir(0o700)
        done = run("unshare", "-Urm", "sh", "-c", 'mount --rbind /usr "$1" && "$0" run -- "$2"',
                   SOFTHCA, self.home, LOOPBACK)
        self.home.rmdir()
        self.assertEqual((done.stdout, done.stderr), ("softhca0 works\n", ""))

    def test_a_fabric_is_closed_to_other_users(self):
        with self.holding(LOOPBACK):
            self.assertEqual(self.home.stat().st_mode & 0o777, 0o700)
            self.home.chmod(0o755)
            self.assert_fails(softhca("run", "true"), 125, "open to others")


@unittest.skipIf(os.getuid(), "only root can be two users")
class TwoUsers(HardshipTest):
    OWNER, STRANGER = 61001, 61002

    def setUp(self):
        super().setUp()
        self.scratch.chmod(0o755)
        self.runtime.chmod(0o1777)
        self.home = self.runtime / f"softhca-{self.OWNER}-roce"

    @staticmethod
    def being(uid, *words):
        return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *map(str, words)]

    def test_a_squatter_with_a_socket_a_lock_and_a_tree_gets_nothing(self):
        script = """if True:
            import fcntl, os, select, socket, sys
            os.umask(0)
            for home in sys.argv[1], sys.argv[1] + "+AAAAAA":
                os.makedirs(home + "/tree/sys/class/infiniband/forged0")
                fcntl.flock(os.open(home, os.O_RDONLY), fcntl.LOCK_EX)
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            listener.bind(sys.argv[1] + "/control")
            listener.listen()
            print("ready", flush=True)
            print("called" if listener in select.select([listener, 0], [], [])[0] else "alone")"""
        library = f"LD_PRELOAD={BUILD}/lib/softhca/libsofthca.so"
        with self.ready(self.being(self.STRANGER, "/usr/bin/python3", "-c", script, self.home)) as squatter:
            for words in (["up"], ["run", LOOPBACK], ["status"], ["down"]):
                done = run(*self.being(self.OWNER, SOFTHCA, *words))
                self.assertEqual((done.returncode, done.stderr), (0, ""))
            # As in a shell that was attached to a fabric that has ended.
            done = run(*self.being(self.OWNER, "env", library, f"SOFTHCA_DIR={self.home}", "sh", "-c",
                                   "ibv_devices; ls /sys/class/infiniband"))
            self.assertNotIn("forged0", done.stdout)
            self.assertIn("No such file", done.stderr)
            self.assertEqual(squatter.communicate("\n", PATIENCE_S)[0], "alone\n")
        self.assertEqual({left.stat().st_uid for left in self.runtime.iterdir()}, {self.STRANGER})
        run("rm", "-r", *self.runtime.iterdir())

    def test_a_stranger_can_neither_join_nor_read(self):
        greeting = "import socket, sys; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); " \
                   "s.connect(sys.argv[1]); s.send(bytes(16)); sys.exit(not s.recv(99))"
        with self.ready(self.being(self.OWNER, SOFTHCA, "run", LOOPBACK, "hold")) as program:
            manager = re.search(r'"manager_pid": (\d+)', run(*self.being(self.OWNER, SOFTHCA, "status", "--json")).stdout)
            for place in (self.home, f"/proc/{program.pid}/fd/", f"/proc/{manager[1]}/fd/"):
                self.assertIn("Permission denied", run(*self.being(self.STRANGER, "ls", place)).stderr)
            self.assert_fails(run(*self.being(self.STRANGER, SOFTHCA, "status")), 1, "not running")
            self.home.chmod(0o777)
            (self.home / "control").chmod(0o777)
            for uid, code in ((self.OWNER, 0), (self.STRANGER, 1)):
                done = run(*self.being(uid, "/usr/bin/python3", "-c", greeting, self.home / "control"))
                self.assertEqual(done.returncode, code)


class Garbage(HardshipTest):
    """Checked traffic runs meanwhile. Afterwards the manager holds what it did, and takes new programs."""

    @contextlib.contextmanager
    def unharmed(self, *options):
        prefix = [SOFTHCA, "run", "--fabric", "roce", *options, "--", SOAK]
        with self.started([*prefix, "serve", "2"]) as server:
            self.wait_until(lambda: status().get("listeners"))
            self.manager = status()["manager_pid"]
            with self.started([*prefix, "127.0.0.1", "3600", "20"]) as client:
                self.assertEqual(client.stdout.readline(), "running\n")
                before = self.descriptors()
                yield
                self.wait_until(lambda: self.descriptors() <= before)
                done = run(*prefix, "127.0.0.1", "0", "20")
                self.assertEqual((done.returncode, done.stderr), (0, ""))
                self.assertEqual((server.poll(), client.poll(), status()["manager_pid"]), (None, None, self.manager))

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.manager}/fd"))

    @contextlib.contextmanager
    def odd_descriptors(self):
        """The first two are enough to join with."""
        sealed, loose = (os.memfd_create("arena", os.MFD_ALLOW_SEALING) for _ in range(2))
        for arena in (sealed, loose):
            os.ftruncate(arena, ARENA_BYTES)
        fcntl.fcntl(sealed, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        reader, broken_pipe = os.pipe()
        os.close(reader)
        os.mkfifo(self.scratch / "comm")
        fds = [sealed, os.eventfd(0), loose, broken_pipe, os.open(self.scratch, os.O_RDONLY),
               os.open("/dev/null", os.O_RDWR), os.open(self.scratch / "comm", os.O_PATH),
               socket.socket(socket.AF_UNIX).detach()]
        try:
            yield fds
        finally:
            for fd in fds:
                os.close(fd)
            (self.scratch / "comm").unlink()

    def test_bytes_that_are_no_request(self):
        chance = random.Random(1)
        with self.unharmed():
            for length in [*range(40), 1039, 1040, 1041, 5000, 100000] * (100 if THOROUGH else 2):
                for garbage in (chance.randbytes(length), b"\xff" * length, (request(1, data=bytes(30)) * 3000)[:length]):
                    with connect(self.runtime) as client:
                        client.send(garbage)
                        self.assertEqual(client.recv(2000), b"")

    def send_wild_requests(self, chance, fds):
        def number():
            return chance.choice([chance.randrange(4), chance.randrange(300), chance.getrandbits(32), 2**32 - 1])

        with connect(self.runtime) as client:
            standing = chance.randrange(4)
            self.assertEqual(standing and greet(client), 0)
            self.assertEqual(standing > 1 and call(client, request(OPS["JOIN"]), fds[:2])[0], 0)
            for _ in range(100):
                op = chance.choice([*OPS.values(), -1, 2**31 - 1])
                data = chance.randbytes(chance.choice([0, 0, 16, 40, chance.randrange(1025)]))
                if op == OPS["CM_COMMAND"]:
                    data = bytes([chance.randrange(24), 0, 0, 0]) + data[4:]
                # Bare, these two are orders.
                a = number() or int(op in (OPS["DOWN"], OPS["KEEP"]))
                # The built-in subnet manager makes way for whoever opens issm.
                b = 0 if op == OPS["MAD_OPEN"] else number()
                given = chance.choices([*fds, client.fileno()], k=chance.choice([0, 0, 1, 1, 2, 4, 9]))
                if op == OPS["CONNECT"]:  # which has no reply
                    socket.send_fds(client, [request(op, a, b, data)], given)
                else:
                    self.assertLessEqual(call(client, request(op, a, b, data), given)[0], 0)

    def test_requests_with_wild_fields_and_descriptors(self):
        for options in (["--link", "roce"], ["--link", "ib"], ["--link", "iwarp", "--path", "wire"]):
            self.wait_until(lambda: not status())
            with self.subTest(options), self.unharmed(*options), self.odd_descriptors() as fds:
                for seed in range(300 if THOROUGH else 40):
                    self.send_wild_requests(random.Random(seed), fds)

    def test_descriptors_that_would_crash_block_or_keep_the_manager(self):
        with self.unharmed(), self.odd_descriptors() as fds, connect(self.runtime) as client:
            sealed, doorbell, loose, broken_pipe, directory = fds[:5]
            self.assertEqual(greet(client), 0)
            for op, given in (("JOIN", [loose, doorbell]), ("JOIN", [sealed, broken_pipe]),
                              ("JOIN", [sealed, doorbell, directory]), ("HOLD", [doorbell]),
                              ("CAPTURE", [client.fileno()])):
                self.assertLess(call(client, request(OPS[op]), given)[0], 0, op)

    def test_no_shared_file_can_be_cut_short(self):
        with self.unharmed("--link", "ib"):
            files = [f"/proc/{self.manager}/fd/{fd}" for fd in os.listdir(f"/proc/{self.manager}/fd")]
            shared = [file for file in files if os.path.realpath(file).startswith("/memfd:")]
            self.assertEqual(len(shared), 4)
            for file in shared:
                with self.assertRaises(OSError) as caught:
                    os.truncate(file, 0)
                self.assertEqual(caught.exception.errno, errno.EPERM)

    def test_clients_that_never_read_are_dropped_with_one_descriptor_in_flight(self):
        with self.unharmed(), connect(self.runtime) as greedy, connect(self.runtime) as chatty:
            hello = request(0, data=call(greedy, request(0))[1])
            for client, message in ((greedy, hello), (chatty, request(-1))):
                with self.assertRaises(ConnectionError):
                    while True:
                        client.send(message)
            replies = []
            while not replies or replies[-1]:
                with contextlib.suppress(ConnectionResetError):
                    replies.append(greedy.recv(2000))
            self.assertEqual(len(replies), 2)

    def test_silent_clients_cannot_use_up_the_managers_descriptors(self):
        self.assertEqual(run("prlimit", "--nofile=100", SOFTHCA, "up").returncode, 0)
        with self.unharmed(), contextlib.ExitStack() as stack:
            for _ in range(min(500, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)):
                stack.enter_context(connect(self.runtime))
            self.assertEqual(self.output_of("run", LOOPBACK), "softhca0 works\n")
        self.output_of("down")
