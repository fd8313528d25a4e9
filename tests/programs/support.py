"""What the tests of whole programs share. SOFTHCA_BUILD names the build tree."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))

import pair  # noqa: E402

BUILD = Path(os.environ.get("SOFTHCA_BUILD", ROOT / "build"))
SOFTHCA = str(BUILD / "bin/softhca")
LOOPBACK = str(BUILD / "tests/loopback")
PATIENCE_S = 40

# With THOROUGH=1 every sweep runs on every path, and races are run many times more.
THOROUGH = os.environ.get("THOROUGH") == "1"


def run(*command, timeout=PATIENCE_S, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          errors="replace", timeout=timeout, check=False, **options)


def softhca(*words, **options):
    return run(SOFTHCA, *words, **options)


def status():
    return pair.fabric_status(SOFTHCA, "roce")


def perftest_iterations(output):
    """Of each row of results. Its times are `inf` if perftest was preempted as it measured its clock."""
    return [int(count) for count in re.findall(r"^ *\d+ +(\d+) +(?:\d+\.\d+|inf) ", output, re.MULTILINE)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class FabricTest(unittest.TestCase):
    """Each test has a runtime directory of its own, and must leave it empty."""

    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.scratch = Path(directory.name)
        self.runtime = self.scratch / "run"
        self.runtime.mkdir()
        os.environ["SOFTHCA_RUNTIME_DIR"] = str(self.runtime)

    def tearDown(self):
        try:
            self.wait_until(lambda: not list(self.runtime.iterdir()))
        finally:
            for left in self.runtime.iterdir():
                softhca("down", "--fabric", left.name.split("-", 2)[2].split("@")[0])

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.005)

    def output_of(self, *words, **options):
        done = softhca(*words, **options)
        self.assertEqual((done.returncode, done.stderr), (0, ""), done.stdout)
        return done.stdout

    def assert_fails(self, done, code, *words):
        """It said one clear line, with these words in it."""
        self.assertEqual((done.returncode, done.stdout), (code, ""), done.stderr)
        self.assertRegex(done.stderr, r"\Asofthca: [^\n]+\n\Z")
        for word in words:
            self.assertIn(word, done.stderr)

    def need_user_namespaces(self):
        if run("unshare", "-Urm", "mount", "-t", "tmpfs", "none", self.scratch).returncode:
            self.skipTest("this host forbids user namespaces")

    def need_perftests_files(self, command):
        """With XRC it opens files of fixed names, and leaves them."""
        if "XRC" in command and not all(os.access(file, os.R_OK) for file in Path("/tmp").glob("xrc_domain*")):
            self.skipTest("another user's perftest has left /tmp/xrc_domain*")

    @contextlib.contextmanager
    def holding(self, *words):
        """Runs `softhca run WORDS hold` until the block ends."""
        with subprocess.Popen([SOFTHCA, "run", *map(str, words), "hold"], text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
            self.assertEqual(program.stdout.readline(), "ready\n")
            yield program

    @contextlib.contextmanager
    def started(self, command):
        with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT) as program:
            try:
                yield program
            finally:
                program.kill()

    def run_pair(self, server, client, ready):
        prefix = [SOFTHCA, "run", "--"]
        return pair.run_pair([*prefix, *server], [*prefix, *client], ready, PATIENCE_S)

    def run_tcp_pair(self, *command):
        """For programs that meet over TCP, or with -R through the CM, on the port after -p."""
        port = pair.free_port()
        command = [*map(str, command), "-p", str(port)]
        ready = listens if "-R" in command else lambda: pair.tcp_listens(port)
        return self.run_pair(command, [*command, "127.0.0.1"], ready)

    def run_cm_pair(self, server, client):
        return self.run_pair(server.split(), client.split(), listens)


class Scrutinised:
    """Runs a class's tests again under --explain --check. A finding fails its run, and no hang may be told.

    The other lines of --explain are true: some programs probe for limits, or destroy what is still in use."""

    def setUp(self):
        # Whether they pin more than `ulimit -l` depends on the host.
        self.enterContext(mock.patch.dict(os.environ, SOFTHCA_CHECK="1", SOFTHCA_EXPLAIN="1", SOFTHCA_CHECK_SKIP="memlock"))
        super().setUp()

    def assert_nothing_false(self, text):
        self.assertNotRegex(text, r"softhca: (check '|process .* hangs: )")

    def output_of(self, *words, **options):
        done = softhca(*words, **options)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assert_nothing_false(done.stderr)
        return done.stdout

    def run_pair(self, server, client, ready):
        outputs = super().run_pair(server, client, ready)
        self.assert_nothing_false("".join(outputs))
        return tuple(re.sub(r"softhca: .*\n", "", output) for output in outputs)


def listens():
    return bool(status().get("listeners"))
