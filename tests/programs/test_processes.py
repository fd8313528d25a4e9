"""Programs in unusual processes: plug-ins, daemons, containers, and under limits."""

import os
import re
import shutil
import signal
import sys
import unittest
from pathlib import Path

from support import BUILD, LOOPBACK, SOFTHCA, FabricTest, is_running, listens, run, softhca, status

HOST, PLUGIN = BUILD / "tests/host_program", BUILD / "tests/libplugin.so"
FUNCTION = "/sys/devices/pci5348:00/5348:00:00.0"
WORKS = f"softhca0 works\n{FUNCTION}\n"
CONTAINER = ["unshare", "-Urpf", "--mount-proc", "--kill-child"]


class Plugins(FabricTest):
    def as_in_a_wheel(self):
        """Copies of the plug-in and of rdma-core's libraries, which know each other by new names."""
        files = {"libplugin.so": PLUGIN, **dict(re.findall(r"(lib(?:ibverbs|rdmacm)\S+) => (\S+)",
                                                           run("ldd", PLUGIN).stdout))}
        names = {"libibverbs.so.1": "libverbs-1a2b.1", "librdmacm.so.1": "libcm-3c4d5e.1"}
        for name, file in files.items():
            content = Path(file).read_bytes()
            for old, new in names.items():
                content = content.replace(old.encode(), new.encode())
            (self.scratch / names.get(name, name)).write_bytes(content)
        return ["env", f"LD_LIBRARY_PATH={self.scratch}", HOST, self.scratch / "libplugin.so"]

    def test_however_it_is_bound_and_whatever_its_libraries_are_called(self):
        for command in ([HOST, PLUGIN], self.as_in_a_wheel()):
            for binding in ([], ["deep"]):
                with self.subTest(command=command, binding=binding):
                    self.assertEqual(self.output_of("run", *command, *binding), WORKS)


@unittest.skipIf(os.geteuid(), "it needs root")
class OtherUser(FabricTest):
    def setUp(self):
        super().setUp()
        for directory in (self.scratch, self.runtime):
            directory.chmod(0o755)
        self.assertEqual(run("cmake", "--install", BUILD, "--prefix", self.scratch).returncode, 0)
        self.run_it = [self.scratch / "bin/softhca", "run", "--explain", "--"]
        self.host = [shutil.copy(file, self.scratch) for file in (HOST, PLUGIN)]
        self.as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]

    def test_a_daemon_that_gives_up_root(self):
        for steps in (["setuid"], ["closefrom", "setuid"], ["closefrom", "setuid", "closefrom"]):
            self.assertEqual(run(*self.run_it, *self.host, *steps).stdout, WORKS, steps)

    def test_a_program_that_root_starts_as_another_user(self):
        self.assertEqual(run(*self.run_it, *self.as_nobody, *self.host).stdout, WORKS)
        self.assertIn("the fabric is another user's",
                      run(*self.run_it, *self.as_nobody, *self.host, "closefrom").stderr)


class Containers(FabricTest):
    def setUp(self):
        super().setUp()
        self.need_user_namespaces()

    def test_the_fabric_outlasts_the_program_that_started_it(self):
        command = [*CONTAINER, SOFTHCA, "run", LOOPBACK, "hold"]
        with self.started(command) as first:
            self.assertEqual(first.stdout.readline(), "ready\n")
            with self.started(command) as second:
                self.assertEqual(second.stdout.readline(), "ready\n")
                first.stdin.close()
                self.assertIn("other containers use fabric", first.stdout.readline())
                self.assertEqual(run(*CONTAINER, SOFTHCA, "run", LOOPBACK).stdout, "softhca0 works\n")
                self.assertEqual((second.communicate()[0], second.returncode), ("", 0))
            self.assertEqual(first.wait(), 0)

    def test_a_server_is_reached_at_the_address_of_a_later_container(self):
        def in_container(address, *words):
            return ["unshare", "-Urn", "sh", "-c", f'ip link set lo up && ip link add eth0 type veth && '
                    f'ip address add {address}/24 dev eth0 && exec "$@"', "sh", SOFTHCA, "run", "--",
                    "rping", "-a", "192.0.2.7", "-V", "-v", "-C", "2", *words]

        with self.holding(LOOPBACK), self.started(in_container("192.0.2.7", "-s")):
            self.wait_until(listens)
            self.assertIn("rdma-ping-1", run(*in_container("192.0.2.8", "-c")).stdout)


class Manager(FabricTest):
    def test_one_with_few_descriptors_makes_way(self):
        script = f"echo ready; read line; ulimit -n; {SOFTHCA} status --json >/dev/null && echo held"
        with self.started(["prlimit", "--nofile=16", SOFTHCA, "run", "--devices", "3", "sh", "-c", script]) as first:
            self.assertEqual(first.stdout.readline(), "ready\n")
            self.assertEqual(self.output_of("run", LOOPBACK), "softhca0 works\n")
            self.assertEqual(len(status()["devices"]), 3)
            self.assertEqual(first.communicate("\n")[0], "16\nheld\n")

    def test_a_dead_process_gives_way_though_its_child_has_its_descriptors(self):
        script = """if True:
            import os, stat, subprocess
            from pyverbs.device import Context
            from pyverbs.pd import PD
            pd = PD(Context(name="softhca0"))
            paths = {int(fd): f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")}
            sockets = [fd for fd, path in paths.items() if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode)]
            subprocess.Popen("cat", pass_fds=sockets, env={})
            os.kill(os.getpid(), 9)"""

        def domains():
            return status()["devices"][0]["resources"]["pd"]["used"]

        with self.started([SOFTHCA, "run", "/usr/bin/python3", "-c", script]) as killed:
            killed.wait()
            self.assertEqual(domains(), 1)
            self.assertEqual(self.output_of("run", LOOPBACK), "softhca0 works\n")
            self.wait_until(lambda: domains() == 0)

    def test_a_command_that_is_stopped_as_it_starts_one_locks_nobody_out(self):
        for call in ("socketpair", "fork", "waitpid", "flock"):
            with self.subTest(call=call), self.started(
                    ["env", f"LD_PRELOAD={BUILD}/tests/libstopper.so", f"STOP_AFTER={call}",
                     SOFTHCA, "run", "true"]) as stopped:
                self.wait_until(lambda: not is_running(stopped.pid) or
                                ") T " in Path(f"/proc/{stopped.pid}/stat").read_text())
                self.assertEqual(self.output_of("run", LOOPBACK), "softhca0 works\n")
                stopped.send_signal(signal.SIGCONT)
                self.assertEqual(stopped.wait(), 0)
            self.wait_until(lambda: not list(self.runtime.iterdir()))


class Memlock(FabricTest):
    """loopback registers 128 KiB, on 33 pages."""

    def limited(self, kib, *options):
        no_exemption = ["setpriv", "--bounding-set=-ipc_lock"] * (not os.geteuid())
        return run(*no_exemption, "prlimit", f"--memlock={kib * 1024}", SOFTHCA, "run", *options, LOOPBACK)

    def test_it_is_enforced_on_request(self):
        self.assertEqual(self.limited(64).returncode, 0)
        self.assertEqual(self.limited(256, "--memlock").returncode, 0)
        self.assertRegex(self.limited(128, "--memlock", "--explain").stderr,
                         r"ENOMEM: regions would pin \d+ KiB, and 'ulimit -l' is 128")

    def test_check_warns_of_it(self):
        self.assertIn("warning 'memlock'", self.limited(64, "--check").stderr)
        self.assertNotIn("memlock", self.limited(256, "--check").stderr)
        self.assertNotIn("memlock", self.limited(64, "--check", "--check-skip", "memlock").stderr)


class Sysfs(FabricTest):
    def test_the_device_is_a_pci_function(self):
        link = "/sys/class/infiniband/softhca0/device"
        for command in (["realpath", link], ["readlink", "-f", link],
                        [sys.executable, "-c", f"import os; print(os.path.realpath('{link}'))"]):
            self.assertEqual(self.output_of("run", *command), FUNCTION + "\n")
        self.assertIn("PCI_SLOT_NAME=5348:00:00.0\n", self.output_of("run", "cat", f"{FUNCTION}/uevent"))
        self.assertEqual(self.output_of("run", "cat", f"{FUNCTION}/subsystem/devices/5348:00:00.0/numa_node"), "-1\n")

    def test_it_is_listed_beside_the_hosts(self):
        devices = Path("/sys/bus/pci/devices")
        hosts = os.listdir(devices) if devices.exists() else []
        self.assertCountEqual(self.output_of("run", "ls", devices).split(), [*hosts, "5348:00:00.0"])
        self.assertEqual(len(self.output_of("run", "sh", "-c", f"cat {devices}/*/vendor").split()), len(hosts) + 1)


class Doctor(FabricTest):
    def test_it_fails_where_the_device_cannot_be_opened(self):
        self.assertRegex(self.output_of("doctor"), "ok +a send between two processes")
        done = run(BUILD / "tests/forbid", "eventfd", SOFTHCA, "doctor")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stdout, "FAILED +a send between two processes")
        self.assertIn("cannot join the fabric", done.stdout)

    def test_it_finds_a_libibverbs_that_is_linked_in(self):
        self.assertRegex(self.output_of("doctor", LOOPBACK), "ok .*loopback")
        done = softhca("doctor", f"{LOOPBACK}_archive")
        self.assertEqual(done.returncode, 1)
        self.assertIn("libibverbs.a", done.stdout)
