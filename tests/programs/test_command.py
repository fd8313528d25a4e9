"""The softhca command, and the life of a fabric."""

import json
import os
import platform
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import threading
from pathlib import Path

from support import BUILD, LOOPBACK, SOFTHCA, FabricTest, is_running, run, softhca, status


class Run(FabricTest):
    def test_status_signals_and_stdio_are_the_programs(self):
        done = softhca("run", "--", "sh", "-c", "cat; echo oops >&2; exit 7", input="hello")
        self.assertEqual((done.returncode, done.stdout, done.stderr), (7, "hello", "oops\n"))
        self.assertEqual(softhca("run", "sh", "-c", "kill -USR1 $$").returncode, -signal.SIGUSR1)

    def test_without_a_program_it_is_a_shell(self):
        self.assertIn("softhca0", self.output_of("run", input="ibv_devices\n",
                                                 env={**os.environ, "SHELL": "/bin/sh"}))

    def test_it_works_with_its_standard_descriptors_closed(self):
        self.assertEqual(run("sh", "-c", f'"$0" run -- {LOOPBACK} <&- >&- 2>&-', SOFTHCA).returncode, 0)

    def test_options_and_variables_shape_the_adapters(self):
        text = self.output_of("run", "--devices=3", "--", "ibv_devinfo",
                              env={**os.environ, "SOFTHCA_PORTS": "2", "SOFTHCA_DEVICES": "9"})
        self.assertEqual(re.findall(r"hca_id:\s+(\w+)", text), ["softhca0", "softhca1", "softhca2"])
        self.assertEqual(text.count("PORT_ACTIVE"), 6)
        self.assertEqual(len(set(re.findall(r"node_guid:\s+(\S+)", text))), 3)

    def test_sysfs_is_there_for_ordinary_tools(self):
        text = self.output_of("run", "sh", "-c", "cd /sys/class/infiniband/softhca0 && ls device/net"
                              " && cat fw_ver hw_rev hca_type board_id node_desc ports/1/gids/1")
        version = self.output_of("--version").split()[1]
        self.assertEqual(text.splitlines(), [
            "lo", version, "0x1", "softhca", "SOFTHCA_ROCE", f"{socket.gethostname()[:47]} softhca0",
            "0000:0000:0000:0000:0000:ffff:7f00:0001"])

    def test_the_library_exports_only_what_it_interposes(self):
        library = BUILD / "lib/softhca/libsofthca.so"
        linked = re.findall(r"=> (\S+/lib(?:c|ibverbs)\.so\S+)", run("ldd", LOOPBACK).stdout)

        in_later_releases = {"ibv_reg_mr_ex", "ibv_alloc_buf", "ibv_free_buf", "ibv_reg_buf_mr",
                             "ibv_export_buf_dmabuf_fd"}

        def exports(*files):
            lines = run("nm", "-D", "--defined-only", *files).stdout.splitlines()
            return {line.split()[2].split("@")[0] for line in lines if re.match(r"\w+ [TWi] ", line)}

        self.assertEqual(exports(library) - exports(*linked) - in_later_releases,
                         {"__asan_default_options", "__gmon_start__"})
        self.assertNotIn("libibverbs", run("ldd", library).stdout)


class Lifetime(FabricTest):
    def test_twenty_programs_at_once_share_one_manager_which_then_leaves(self):
        command = [SOFTHCA, "run", "--", LOOPBACK, "hold"]
        programs = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                    for _ in range(20)]
        lines = [program.stdout.readline() for program in programs]
        seen = status()
        for program in programs:
            program.communicate()
        self.assertEqual(lines, [b"ready\n"] * 20)
        self.assertEqual({each["pid"] for each in seen["processes"]}, {each.pid for each in programs})
        self.wait_until(lambda: not is_running(seen["manager_pid"]))

    def test_starts_that_race_with_the_managers_exit_all_succeed(self):
        loop = f'for i in $(seq 40); do "$0" run -- {LOOPBACK} >/dev/null || exit 1; done'
        shells = [subprocess.Popen(["sh", "-c", loop, SOFTHCA]) for _ in range(3)]
        self.assertEqual([shell.wait() for shell in shells], [0, 0, 0])

    def test_up_keeps_it_and_holds_none_of_the_callers_pipes(self):
        reader, writer = os.pipe()
        self.output_of("up", pass_fds=[writer])
        os.close(writer)
        self.assertTrue(select.select([reader], [], [], 10)[0])
        os.close(reader)
        manager = status()["manager_pid"]
        self.output_of("run", "true")
        self.assertEqual(status()["manager_pid"], manager)
        self.output_of("down")
        self.assertEqual(list(self.runtime.iterdir()), [])
        self.assert_fails(softhca("status"), 1, "not running")
        self.output_of("down")

    def test_env_attaches_a_shell(self):
        done = run("sh", "-c", f'eval "$("$0" env --fabric ci)" && {LOOPBACK}; "$0" down', SOFTHCA)
        self.assertEqual(done.stdout, "softhca0 works\n")

    def test_a_child_in_the_background_keeps_the_fabric(self):
        script = f"exec 3<&0; (read -r _ <&3; {LOOPBACK}) &"
        with subprocess.Popen([SOFTHCA, "run", "sh", "-c", script], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE, text=True) as shell:
            shell.wait()
            self.assertTrue(status())
            self.assertEqual(shell.communicate("go\n")[0], "softhca0 works\n")

    def test_fabrics_of_different_names_do_not_meet(self):
        with self.holding("--fabric", "one", LOOPBACK), self.holding(LOOPBACK) as program:
            self.assertEqual([each["pid"] for each in status()["processes"]], [program.pid])

    def test_an_option_follows_the_running_fabric_or_contradicts_it(self):
        with self.holding("--devices", "2", "--memory", "COPY", LOOPBACK):
            self.assertIn("softhca1", self.output_of("run", "ibv_devices"))
            self.assert_fails(softhca("run", "--devices", "1", "true"), 125, "--devices 2, not 1")
            self.assert_fails(softhca("up", "--memory", "auto"), 1, "--memory copy, not auto")


class Errors(FabricTest):
    def test_a_program_that_cannot_run(self):
        self.assert_fails(softhca("run", "--", "no-such\nprogram"), 127, "no-such\\x0aprogram")
        self.assert_fails(softhca("run", "--", "./missing"), 127, "./missing")
        self.assert_fails(softhca("run", "--", "/etc/passwd"), 126, "Permission denied")

    def test_bad_words(self):
        for words, named in ((["run", "--frob", "true"], "--frob"), (["frob"], "frob"),
                             ([], "command"), (["run", "--devices"], "--devices"),
                             (["up", "--devices", "17"], "1 to 16"), (["up", "--ports=0"], "1 to 4"),
                             (["up", "--fabric", "../x"], "../x"), (["up", "extra"], "extra"),
                             (["run", "--memory", "some", "true"], "auto or copy"),
                             (["status", "--devices", "1"], "--devices")):
            self.assert_fails(softhca(*words), 2, named)
        self.assert_fails(softhca("up", env={**os.environ, "SOFTHCA_PORTS": "x"}), 2, "SOFTHCA_PORTS")

    def test_a_fabric_of_another_version(self):
        place = self.runtime / f"softhca-{os.getuid()}-roce"
        place.mkdir(0o700)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as manager:
            manager.bind(str(place / "control"))
            manager.listen()

            def refuse():
                with manager.accept()[0] as client:
                    while client.recv(2000):
                        client.send(struct.pack("iIII", -93, 0, 0, 5) + b"9.9.9")

            threading.Thread(target=refuse).start()
            self.assert_fails(softhca("run", "true"), 125, "9.9.9", "softhca down")
        self.output_of("down")

    def test_the_manager_refuses_another_version(self):
        with self.holding(LOOPBACK), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
            client.connect(str(next(self.runtime.iterdir()) / "control"))
            client.send(struct.pack("iIII", 0, 0, 0, 5) + b"9.9.9")
            self.assertEqual(struct.unpack("i", client.recv(2000)[:4]), (-93,))

    def test_a_limit_on_file_size(self):
        self.assert_fails(run("sh", "-c", 'ulimit -f 100000; "$0" run true', SOFTHCA), 125, "ulimit -f")

    def test_a_static_program_gets_a_warning(self):
        static = BUILD / "tests/static_program"
        self.assertIn("statically linked", softhca("run", static).stderr)
        done = softhca("doctor", static)
        self.assertEqual(done.returncode, 1)
        self.assertIn("statically linked", done.stdout)


class Status(FabricTest):
    def regions(self, *words):
        with self.holding(*words):
            return {region["length"] // 65536: (region["way"], region["why"])
                    for region in status()["processes"][0]["regions"]}

    def test_it_says_which_way_each_region_uses_and_why(self):
        regions = self.regions(LOOPBACK)
        self.assertEqual(regions[1], ("process_vm", "it is on a thread's stack"))
        self.assertEqual(regions[2], ("map", "its whole pages were moved to shared memory"))
        self.assertEqual(regions[3], ("map", "its pages are in a shared memory file already"))
        self.wait_until(lambda: not status())
        self.assertEqual(set(self.regions("--memory", "copy", BUILD / "tests/forbid",
                                          "process_vm_writev", LOOPBACK).values()),
                         {("proc_mem", "the fabric runs with --memory copy")})

    def test_it_says_what_it_costs_when_threads_cannot_be_stopped(self):
        with_thread = ["sh", "-c", 'LD_PRELOAD=$LD_PRELOAD:$0 exec "$@"', BUILD / "bench/libidle_thread.so", LOOPBACK]
        if platform.machine() == "x86_64":
            self.assertEqual(self.regions(*with_thread)[2][0], "map")
            self.wait_until(lambda: not status())
        way, why = self.regions(BUILD / "tests/forbid", "ptrace", *with_thread)[2]
        self.assertEqual(way, "process_vm")
        self.assertRegex(why, "threads cannot be stopped.* system call")
        self.assertRegex(run(BUILD / "tests/forbid", "ptrace", SOFTHCA, "doctor").stdout,
                         r"limited +stopping threads\n +cost: .*system call")

    def test_it_shows_queue_pairs_counters_and_reasons_as_text(self):
        odd_name = self.scratch / "a\x1b[1m\n\udcff"
        shutil.copy(LOOPBACK, odd_name)
        with self.holding(odd_name):
            seen, text = json.loads(self.output_of("status", "--json")), self.output_of("status")
        process, port = seen["processes"][0], seen["devices"][0]["ports"][0]
        qp = process["queue_pairs"][0]
        self.assertEqual((qp["type"], qp["state"], qp["path"], qp["dest_qpn"]),
                         ("UC", "RTS", "shared-memory", qp["qpn"]))
        self.assertEqual((port["counters"]["bytes_out"], port["counters"]["packets_in"]), (65536, 64))
        self.assertEqual(seen["devices"][0]["resources"]["mr"]["used"], 3)
        self.assertEqual(process["name"], "a\\x1b[1m\\x0a\\xff")
        self.assertIn(process["name"], text)
        self.assertRegex(text, "error: ibv_reg_mr on PD .* EFAULT: address 0 is not mapped writable")

    def test_doctor_names_what_the_host_forbids(self):
        self.assertNotIn("FAILED", self.output_of("doctor"))
        done = run(BUILD / "tests/forbid", "rseq", SOFTHCA, "doctor")
        self.assertEqual(done.returncode, 0)
        self.assertRegex(done.stdout, r"limited +restartable sequences\n +cost: .*\n +fix: ")


class Install(FabricTest):
    def test_it_runs_from_any_prefix(self):
        prefix = self.scratch / "my tools"
        self.assertEqual(run("cmake", "--install", BUILD, "--prefix", prefix).returncode, 0)
        self.assertEqual(run(prefix / "bin/softhca", "run", LOOPBACK).stdout, "softhca0 works\n")
        self.assert_fails(run(prefix / "bin/softhca", "hairpin", "softhca0", "softhca1"), 2, "no device 'softhca1'")
        # A shell may still preload this after the fabric has ended, so the path must stay its owner's.
        link = Path(run(prefix / "bin/softhca", "run", "printenv", "LD_PRELOAD").stdout.strip())
        self.wait_until(lambda: list(self.runtime.iterdir()) == [link.parent])
        self.assertEqual(link.resolve(), prefix / "lib/softhca/libsofthca.so")
        shutil.rmtree(link.parent)
        manual = (prefix / "share/man/man1/softhca.1").read_text().replace("\\-", "-")
        for option in re.findall(r"--[a-z]+", self.output_of("--help")):
            self.assertIn(option, manual)

    def test_the_deb_holds_a_working_command(self):
        if not shutil.which("dpkg-shlibdeps"):
            self.skipTest("dpkg-dev is not installed")
        done = run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", self.scratch)
        self.assertEqual(done.returncode, 0, done.stderr)
        package = next(Path(self.scratch).glob("softhca_*.deb"))
        self.assertIn("libjansson", run("dpkg-deb", "-f", package, "Depends").stdout)
        run("dpkg-deb", "-x", package, self.scratch / "root")
        self.assertEqual(run(self.scratch / "root/usr/bin/softhca", "run", LOOPBACK).stdout,
                         "softhca0 works\n")
