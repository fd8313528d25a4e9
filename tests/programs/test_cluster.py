"""`softhca cluster` and `softhca on`. docs/guides/cluster.md has the commands."""

import json
import os
import pty
import re
import signal
import subprocess
import time
from pathlib import Path

from cluster_support import ClusterTest
from support import BUILD, LOOPBACK, PATIENCE_S, SOFTHCA, FabricTest, pair, perftest_iterations, run, softhca

from clusters import incast

NO_TRAFFIC = 67
WAYS = ((), ("--path", "wire"), ("--link", "iwarp"), ("--link", "iwarp", "--path", "wire"), ("--link", "ib"), ("--model", "mlx5"))


def processes(command_line):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [int(file.parent.name)] * bool(re.fullmatch(command_line.encode(), file.read_bytes()))
        except OSError:
            pass
    return found


def sleepers(seconds):
    return processes(re.escape(f"sleep\0{seconds}\0"))


class Hosts(ClusterTest):
    def test_each_has_its_own_name_address_memory_and_adapter(self):
        output = self.in_cluster(f"""for host in $(cat $SOFTHCA_HOSTFILE); do
            ssh $host 'touch /dev/shm/own-$(hostname) {self.scratch}/$(hostname)
                echo $(hostname; hostname -i; ls /dev/shm | grep own; id -u; readlink /proc/self/ns/net
                       cat /proc/sys/kernel/random/boot_id /sys/class/infiniband/*/node_guid)'
            done""", "--hosts", 3)
        rows = [line.split() for line in output.splitlines()]
        self.assertEqual([row[:4] for row in rows], [[f"host{i}", f"10.0.0.{i + 1}", f"own-host{i}", str(os.geteuid())] for i in range(3)])
        self.assertEqual([len(set(column)) for column in zip(*rows)][4:], [3, 3, 3])
        self.assertEqual(len(list(self.scratch.glob("host?"))), 3)

    def test_data_crosses_on_every_link(self):
        for options in WAYS:
            with self.subTest(options=options), self.running("--hosts", 3, *options) as cluster:
                address = "host2-ib" if "ib" in options else "host2"
                rping = ["rping", "-a", address, "-V", "-C", 10, "-S", 9001]
                pair.run_pair(cluster.on(2, *rping, "-s"), cluster.on(1, *rping, "-c"), lambda: cluster.status()["listeners"], PATIENCE_S)
                self.assertGreater(self.counters(2)["bytes_in"], 90_000)
                self.assertLess(self.counters(0)["bytes_in"], 1000 if "ib" in options else 1)  # IPoIB broadcasts
                if "iwarp" not in options:
                    self.assertNotIn("invalid data", self.across("ibv_rc_pingpong -c -n 100" + " -g 1" * ("ib" not in options)))
                    self.across("ibv_ud_pingpong -c -n 100 -s 500" + " -g 1" * ("ib" not in options))

    def test_only_path_wire_sends_the_data_through_the_interface(self):
        for options in ((), ("--path", "wire")):
            with self.subTest(options=options), self.running(*options):
                self.assertEqual(perftest_iterations(self.across("ib_write_bw -F -R -n 100")), [100])
                self.assertEqual(int(self.on(0, "cat", "/sys/class/net/eth0/statistics/rx_bytes").stdout) > 100 << 16, bool(options))

    def test_a_topology_gives_a_host_for_each_adapter_with_ipoib_up(self):
        file = self.scratch / "net"
        file.write_text('Switch 4 "top"\n[1] "alpha"[1]\n[2] "beta"[1]\n\nHca 1 "alpha"\n[1] "top"[1]\n\nHca 1 "beta"\n[1] "top"[2]\n')
        output = self.in_cluster("hostname; softhca on beta hostname; ping -c 1 -w 20 beta-ib; ibtracert $(ibstat | sed -n 's/.*Base lid: //p') "
                                 "$(ssh beta ibstat | sed -n 's/.*Base lid: //p')", "--topology", file)
        self.assertRegex(output, r'(?s)\Aalpha\nbeta\n.*1 received.*"top"')

    def test_a_hundred_and_twenty_eight_work(self):
        with self.running("--hosts", 128):
            self.assertEqual(perftest_iterations(self.across("ib_send_bw -F -R -n 100", 127, 64)), [100])

    def test_it_takes_the_options_of_run(self):
        file = self.scratch / "capture.pcapng"
        output = self.in_cluster(f"ssh host1 ibv_devinfo -l; softhca on host1 {LOOPBACK}", "--devices", 2, "--ports", 2, "--profile", "small",
                                 "--memory", "copy", "--explain", "--capture", file, "--require-traffic")
        self.assertIn("2 HCAs found", output)
        self.assertIn("RDMA Write", run("tshark", "-r", file).stdout)
        done = softhca("cluster", "--check", "softhca", "on", "host1", BUILD / "examples/bugs/use_after_destroy")
        self.assertIn("--check has 1 finding", done.stderr)

    def test_everything_goes_with_it(self):
        for number in (0, signal.SIGTERM, signal.SIGKILL):
            seconds = f"{10000 + number}.{os.getpid()}"
            script = f"ssh host1 'setsid sleep {seconds} </dev/null >/dev/null 2>&1 &'; read -r _; exit 3"
            with self.subTest(signal=number), self.started([SOFTHCA, "cluster", "sh", "-c", script]) as cluster:
                self.wait_until(lambda: sleepers(seconds))
                if number:
                    cluster.send_signal(number)
                else:
                    cluster.stdin.close()
                self.assertEqual(cluster.wait(PATIENCE_S), -number or 3)
                self.wait_until(lambda: not sleepers(seconds) and not list(self.runtime.iterdir()))

    def test_a_manager_that_is_late_to_end_leaves_nothing(self):
        with self.running() as cluster:
            manager, = processes(f"softhca\0manager\0.*\0{re.escape(str(self.runtime))}/.*")
            os.kill(manager, signal.SIGSTOP)
        self.assertEqual((cluster.holder.returncode, list(self.runtime.iterdir())), (0, []))

    def test_with_no_command_it_is_a_shell_and_so_is_on(self):
        master, slave = pty.openpty()
        self.addCleanup(os.close, master)
        with subprocess.Popen(["setsid", "-cw", SOFTHCA, "cluster"], stdin=slave, stdout=slave, stderr=slave,
                              env={**os.environ, "SHELL": "/bin/sh", "PS1": "ready>"}) as cluster:
            os.close(slave)
            for line, answer in (("", ""), ("softhca on host1\n", ""), ("echo $(hostname)-$(test -t 0; echo $?)\n", "host1-0"), ("exit 5\n", ""),
                                 ("echo $?-$(hostname)\n", "5-host0")):
                os.write(master, line.encode())
                output = ""
                while not re.search(r"ready>\Z", output):
                    output += os.read(master, 1000).decode()
                self.assertIn(answer, output)
            os.write(master, b"exit\n")
            self.assertEqual(cluster.wait(PATIENCE_S), 0)

    def test_mistakes_are_named(self):
        for words, reason in (("--hosts 0", "--hosts"), ("--hosts 251", "250"), ("--link-mark 10KB", "--link-rate"), ("--link-rate fast", "fast"),
                              ("--link ib --link-rate 1gbit", "InfiniBand"), ("--link-rate 1gbit --link-mark 1MB", "--link-queue"),
                              ("--fault cut", "cut needs"), ("--node host7", "host7")):
            with self.subTest(words=words):
                self.refuses(f"cluster {words} true", 2, reason)
        self.refuses("cluster no-such-program", 127, "no-such-program")
        self.refuses("on host1 true", 255, "no running cluster")
        self.refuses("cluster softhca on host2 true", 255, "host2")
        self.refuses("run --fault heal --fault power-off=host1 true", 2, "softhca cluster")
        for command in (["cluster"], ["run", "--sysfs"]):
            self.assert_fails(run(BUILD / "tests/forbid", "unshare", SOFTHCA, *command, "true"), 125, "user namespaces", "sysctl")


class On(ClusterTest):
    def test_it_passes_on_streams_arguments_and_status(self):
        with self.running():
            done = self.on(1, "sh", "-c", 'cat; echo "$1|$PASSED|$(pwd)" >&2; exit 7', "sh", "a  'b'", input="in\n", cwd=self.scratch,
                           env={**os.environ, "PASSED": "yes"})
            self.assertEqual((done.returncode, done.stdout, done.stderr), (7, "in\n", f"a  'b'|yes|{self.scratch}\n"))
            self.assertEqual(self.on(1, "echo $(hostname) | tr h g").stdout, "gost1\n")
            self.assertEqual(self.on(0, "ssh", "-x", "-o", "BatchMode=yes", "-p22", "me@10.0.0.2", "echo", "$(hostname)").stdout, "host1\n")
            self.assertEqual(self.on(1, "sh", "-c", "kill -USR1 $$").returncode, -signal.SIGUSR1)

    def test_it_passes_on_signals(self):
        seconds = f"10000.{os.getpid()}"
        with self.running() as cluster:
            for number, status in ((signal.SIGTERM, 9), (signal.SIGINT, 9), (signal.SIGKILL, -signal.SIGKILL)):
                with self.started(cluster.on(1, "sh", "-c", f"trap 'exit 9' TERM INT; sleep {seconds}")) as command:
                    self.wait_until(lambda: sleepers(seconds))
                    command.send_signal(number)
                    self.assertEqual(command.wait(PATIENCE_S), status)
                    self.wait_until(lambda: not sleepers(seconds))


class Faults(ClusterTest):
    def reaches(self, first, second, suffix=""):
        """A ping that should fail has no time to wait for."""
        return not self.on(first, "ping", "-c", 1, "-W", 0.3, f"host{second}{suffix}").returncode

    def streams(self, server, client, address):
        """Starts writes that go on until they fail."""
        words = ["ib_write_bw", "-F", "-u", 16, "--run_infinitely", "-s", 1000, "-t", 4, "-p", 7000 + server, *["-x", 1] * (not address)]
        self.enterContext(self.started(self.cluster.on(server, *words)))
        self.wait_until(lambda: f":{7000 + server} " in self.on(server, "ss", "-Hltn").stdout)
        before = self.counters(server)["bytes_in"]
        writer = self.enterContext(self.started(self.cluster.on(client, *words, f"host{server}{address}")))
        self.wait_until(lambda: self.counters(server)["bytes_in"] > before + 100_000)
        return writer

    def test_a_split_and_a_cut_stop_both_kinds_of_traffic_until_they_heal(self):
        for options in ((), ("--link-delay", "10us"), ("--link", "ib")):
            suffix = "-ib" * ("ib" in options)
            with self.subTest(options=options), self.running("--hosts", 4, *options):
                within, between = self.streams(0, 1, suffix), self.streams(2, 1, suffix)
                self.fault("split host2..host3")
                self.assertIn("Failed status 12", between.communicate(timeout=PATIENCE_S)[0])
                self.assertIsNone(within.poll())
                self.assertFalse(self.reaches(0, 2) or self.reaches(3, 1, suffix))
                self.wait_until(lambda: self.reaches(2, 3, suffix) and self.reaches(0, 1))
                self.assertEqual(self.on(0, "ssh", "host3", "true").returncode, 255)
                self.fault("cut host0")
                self.assertIn("Failed status 12", within.communicate(timeout=PATIENCE_S)[0])
                self.assertFalse(self.reaches(0, 1))
                self.fault("heal")
                self.wait_until(lambda: self.reaches(0, 3) and self.reaches(1, 2, suffix))
                self.assertEqual(perftest_iterations(self.across("ib_read_bw -F -n 10" + " -x 1" * (not suffix), 3, 0)), [10])

    def test_a_host_that_is_powered_off_loses_its_processes_and_its_memory(self):
        for options in ((), ("--link", "ib")):
            suffix = "-ib" * bool(options)
            with self.subTest(options=options), self.running(*options) as cluster:
                writer = self.streams(1, 0, suffix)
                self.on(1, "touch", "/dev/shm/kept")
                self.fault("power-off host1")
                self.assertIn("Failed status 12", writer.communicate(timeout=PATIENCE_S)[0])
                self.assert_fails(self.on(1, "true"), 255, "powered off")
                self.assertFalse(self.reaches(0, 1) or cluster.status()["hosts"][1]["on"])
                self.wait_until(lambda: [process["node"] for process in cluster.status()["processes"]].count("host1") == 0)
                self.fault("power-on host1")
                self.assertEqual(self.on(1, "test", "-e", "/dev/shm/kept").returncode, 1)
                self.wait_until(lambda: self.reaches(0, 1, suffix))
                self.assertEqual(perftest_iterations(self.across("ib_send_bw -F -R -n 10", 1, 0, "host{}" + suffix)), [10])


class Links(ClusterTest):
    def test_a_delay_is_kept(self):
        output = self.in_cluster("ping -c 1 host1", "--link-delay", "20ms")
        self.assertGreaterEqual(float(re.search(r"time=([\d.]+) ms", output)[1]), 40)

    def test_a_queue_that_marks_draws_notifications_and_one_that_does_not_drops(self):
        for verb, marks in (("write", True), ("read", True), ("write", False)):
            with self.subTest(verb=verb, marks=marks), self.running("--hosts", 3, "--link-rate", "200mbit", "--link-queue", "100KB",
                                                                    *["--link-mark", "20KB"] * marks) as cluster:
                start = time.monotonic()
                receiver, senders = cluster.on(0), [cluster.on(1), cluster.on(2)]
                if verb == "write":
                    incast(receiver, senders, "host0", "ib_write_bw", "-n", "100")
                else:
                    for server in (1, 2):
                        self.enterContext(self.started(cluster.on(server, "ib_read_bw", "-F", "-R", "-n", 100)))
                    self.wait_until(lambda: len(cluster.status()["listeners"]) == 2)
                    self.assertEqual(self.on(0, "ib_read_bw -F -R -n 100 host1 & ib_read_bw -F -R -n 100 host2 && wait $!").returncode, 0)
                self.assertGreater(time.monotonic() - start, 2 * 100 * 65536 / 25e6)
                port, counters = cluster.status()["hosts"][0], self.counters(0)
                self.assertGreater(port["queue_marks" if marks else "queue_drops"], 0)
                self.assertEqual([bool(count) for count in (counters["np_ecn_marked_roce_packets"], counters["np_cnp_sent"],
                                                            self.counters(1)["rp_cnp_handled"])], [marks] * 3)
                self.assertLessEqual(counters["np_ecn_marked_roce_packets"], port["queue_marks"])


class Sysfs(ClusterTest):
    def test_node_exporter_shows_the_counters(self):
        self.need("prometheus-node-exporter")
        for command in ([SOFTHCA, "cluster", "--"], ["unshare", "-Urn", SOFTHCA, "run", "--sysfs", "--"]):
            with self.subTest(command=command):
                done = run(*command, "sh", "-c", f"""ip link set lo up 2>/dev/null; {LOOPBACK} >/dev/null
                    prometheus-node-exporter --collector.disable-defaults --collector.infiniband --web.listen-address 127.0.0.1:9100 2>/dev/null &
                    until curl -s --noproxy '*' 127.0.0.1:9100/metrics | grep '^node_infiniband_port_data_received_bytes_total.* [1-9]'; do sleep 0.05; done
                    kill $!""")
                self.assertRegex(done.stdout, r'\{device="softhca0",port="1"\} [1-9]')

    def test_programs_with_and_without_it_talk(self):
        port = pair.free_port()
        command = f"ibv_rc_pingpong -g 1 -c -n 100 -s 100000 -p {port}".split()
        for server, client in ((["--sysfs"], ["--sysfs"]), ([], ["--sysfs"]), (["--sysfs"], [])):
            with self.subTest(server=server, client=client):
                outputs = pair.run_pair([SOFTHCA, "run", *server, *command], [SOFTHCA, "run", *client, *command, "127.0.0.1"],
                                        lambda: pair.tcp_listens(port), PATIENCE_S)
                self.assertNotIn("invalid data", "".join(outputs))


class Summary(FabricTest):
    def test_it_counts_a_runs_own_bytes_operations_and_errors(self):
        for options in ((), ("--path", "wire"), ("--link", "ib"), ("--model", "mlx5")):
            port = pair.free_port()
            command = f"ibv_rc_pingpong -n 100 -s 1000 -p {port}".split() + ["-g", "1"] * ("ib" not in options)
            file, name = self.scratch / "summary.json", f"--fabric=sum{len(options) and options[1]}"
            with self.subTest(options=options):
                outputs = pair.run_pair([SOFTHCA, "run", name, *options, "--summary", *command],
                                        [SOFTHCA, "run", name, "--summary-json", file, "--require-traffic", *command, "127.0.0.1"],
                                        lambda: pair.tcp_listens(port), PATIENCE_S)
                self.assertRegex(outputs[0], r"host +bytes out +bytes in +operations +errors\n\S+ +10\d000 +10\d000 +100 +0\n")
                self.assertEqual([(host["bytes_out"] // 10000, host["operations"], host["errors"]) for host in json.loads(file.read_text())["hosts"]], [(10, 100, 0)])
        done = softhca("run", "--summary", "--fault", "status=REM_OP_ERR", LOOPBACK)
        self.assertRegex(done.stderr, r"errors\n.* [1-9]\n")

    def test_a_run_with_no_traffic_can_be_made_to_fail(self):
        self.assert_fails(softhca("run", "--require-traffic", "true"), NO_TRAFFIC, "no RDMA byte", "softhca cluster")
        self.assertEqual(softhca("run", "--require-traffic", "sh", "-c", "exit 3").returncode, 3)
        self.assert_fails(softhca("run", "--summary-json", self.scratch / "none/file", "echo", "ran"), 125, "cannot write")

    def test_ipoib_is_no_rdma_traffic(self):
        self.need_user_namespaces()
        self.assertEqual(softhca("cluster", "--link", "ib", "--require-traffic", "ping", "-c", 1, "host1-ib").returncode, NO_TRAFFIC)
