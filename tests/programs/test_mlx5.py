"""Software that is written for a ConnectX, on --model mlx5. docs/guides/connectx.md has the commands."""

import os
import re
from pathlib import Path
from unittest import mock

from network import NETDEV, PORT, HostsTest
from support import BUILD, LOOPBACK, PATIENCE_S, SOFTHCA, THOROUGH, FabricTest, pair, perftest_iterations, run, softhca, status
from test_check import BUGS, FINDINGS
from test_faults import EVENT, STATUS, FaultTest
from test_middleware import MIB, MPI_CHECK, Counted, make_rsh_agent
from tshark import ReadsCaptures

MLX5 = ("--model", "mlx5")
# RC needs UD to set up its connections, as on hardware.
TRANSPORTS = ("rc_mlx5,ud_mlx5", "dc_mlx5", "ud_mlx5")


def mpirun(transports):
    """Open MPI takes UCX by its own rules, and has nothing else for its data."""
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "-x", f"UCX_TLS={transports},self", "--mca", "btl", "self",
            "--mca", "osc", "ucx", "-n", "4"]


class OnMlx5:
    def setUp(self):
        self.enterContext(mock.patch.dict(os.environ, SOFTHCA_MODEL="mlx5"))
        super().setUp()


class OverUcx(OnMlx5):
    def ways(self):
        return [(transports, f"{self.prefix} {devx}") for transports in TRANSPORTS for devx in ("", "UCX_IB_MLX5_DEVX=n")]

    def test_ucx_perftest(self):
        tests = (("tag_lat", 8), ("tag_bw", MIB), ("ucp_put_bw", 65536), ("ucp_get", 65536), ("ucp_fadd", 4), ("ucp_swap", 8))
        for number, (transports, prefix) in enumerate(self.ways()):
            for test, size in tests if THOROUGH else tests[number % 2::2]:
                with self.subTest(transports=transports, prefix=prefix, test=test):
                    fence = self.fence_without_devx * (test == "ucp_put_bw" and "DEVX=n" in prefix)
                    command = f"{prefix} {fence} UCX_TLS={transports} {self.ucx_perftest} -p PORT"
                    outputs = self.on_port(command, f"{command} 127.0.0.1 -t {test} -s {size} -n 100 -w 10")
                    self.assertNotRegex("".join(outputs), "UCX +(WARN|ERROR)")
                    self.assert_carried(100 * size)

    def test_mpi_with_four_ranks(self):
        for transports, prefix in self.ways():
            with self.subTest(transports=transports, prefix=prefix):
                output = self.output_of("run", *mpirun(transports), *prefix.split(), MPI_CHECK)
                self.assertEqual(sorted(output.splitlines()), [f"rank {rank} of 4 agrees" for rank in range(4)])
                self.assert_carried(10 * MIB)


class Debian(OverUcx, Counted):
    prefix, ucx_perftest, fence_without_devx = "env", "ucx_perftest", ""

    def test_perftest(self):
        for command in ("ib_send_bw -c DC", "ib_write_bw -c DC", "ib_read_lat -c DC", "ib_atomic_bw -c DC", "ib_send_lat -e",
                        "ib_write_bw -R", "ib_send_bw -c UD", "ib_write_bw -c UC --use_old_post_send", "ib_send_bw -c XRC"):
            with self.subTest(command=command):
                self.need_perftests_files(command)
                self.assertEqual(perftest_iterations(self.run_tcp_pair(*command.split(), "-F", "-n", 1000)[1]), [1000])


class CondaForge(OverUcx, Counted):
    # UCX 1.22's ucp_worker_fence otherwise reads through a key that it has marked as invalid.
    fence_without_devx = "UCX_FENCE_MODE=weak"

    def setUp(self):
        if not os.environ.get("SOFTHCA_TEST_CONDA_PREFIX"):
            self.skipTest("SOFTHCA_TEST_CONDA_PREFIX does not name conda-forge's UCX and rdma-core")
        super().setUp()
        conda = Path(os.environ["SOFTHCA_TEST_CONDA_PREFIX"])
        self.prefix, self.ucx_perftest = f"env LD_LIBRARY_PATH={conda}/lib", conda / "bin/ucx_perftest"

    def test_the_behaviour_tests(self):
        for tests in (["behaviour_tests", "*", "rdma_message_of_2_gib"], ["mlx5_tests"]):
            done = run(SOFTHCA, "run", "--fabric", "newer", "--devices", 2, "--ports", 2, "--explain", *self.prefix.split(),
                       BUILD / "tests" / tests[0], *tests[1:], timeout=10 * PATIENCE_S)
            self.assertEqual(done.returncode, 0, re.findall(r".*(?:ERROR|LINE|FAILED).*", done.stdout + done.stderr))


class BetweenHosts(OnMlx5, HostsTest):
    def test_mpi_with_four_ranks(self):
        first, second = self.make_hosts()
        conda = os.environ.get("SOFTHCA_TEST_CONDA_PREFIX")
        ways = [(transports, libraries, devx) for libraries in ["", *[f"LD_LIBRARY_PATH={conda}/lib"] * bool(conda)]
                for devx in ("", "UCX_IB_MLX5_DEVX=n") for transports in TRANSPORTS]
        for transports, *settings in ways if THOROUGH else ways[1::5]:
            with self.subTest(transports=transports, settings=settings):
                done = run(*first.root, *mpirun(transports), "--mca", "oob_tcp_if_include", NETDEV,
                           "--mca", "plm_rsh_agent", make_rsh_agent(self.scratch, second),
                           "--host", f"{first.ipv4}:2,{second.ipv4}:2",
                           SOFTHCA, "run", "--netdev", NETDEV, "--", "env", *filter(None, settings), MPI_CHECK)
                self.assertEqual((done.returncode, sorted(done.stdout.splitlines())),
                                 (0, [f"rank {rank} of 4 agrees" for rank in range(4)]), done.stderr)

    def test_perftest_by_dc(self):
        self.make_hosts()
        for program in ("ib_send_bw", "ib_read_bw"):
            self.assertEqual(perftest_iterations(self.across_alike(f"{program} -c DC -F -x 1 -n 100")[1]), [100])

    def test_with_the_default_model(self):
        first, second = self.make_hosts()
        command = f"ibv_rc_pingpong -g 1 -c -n 200 -p {PORT}".split()
        outputs = pair.run_pair(self.on(first, *command), self.on(second, *command, first.ipv4, options=("--model", "softhca")),
                                lambda: self.listens(first), PATIENCE_S)
        self.assertIn("200 iters", outputs[1])
        self.assertNotIn("invalid data", "".join(outputs))

    def test_dpdk_spreads_frames_and_loses_none(self):
        host = self.make_hosts()[0]
        prefix = [*host.root, SOFTHCA, "run", "--netdev", NETDEV, "--devices", "2"]
        with self.started([*prefix, "env", f"RUNTIME_DIRECTORY={self.scratch}", "stdbuf", "-oL", "dpdk-testpmd", "--no-huge",
                           "-m", "256", "--no-shconf", "--no-telemetry", "-a", "5348:00:00.0", "--", "--no-mlockall",
                           "--total-num-mbufs=8192", "--rxd=512", "--txd=512", "--rxq=4", "--txq=4",
                           "--rss-udp", "--forward-mode=macswap"]) as testpmd:
            for line in testpmd.stdout:
                if "Press enter to exit" in line:
                    break
            done = run(*prefix, "--model", "softhca", "env", "-u", "SOFTHCA_MODEL", BUILD / "tests/echoes")
            output = testpmd.communicate("\n", PATIENCE_S)[0]
        self.assertEqual((done.returncode, testpmd.returncode), (0, 0), done.stderr + output)
        counts = [int(count) for count in re.findall(r"Queue= *\d+ -+\s+RX-packets: (\d+)", output)]
        self.assertEqual((len(counts), sum(counts)), (4, 100_000), output)
        self.assertGreater(min(counts), 15_000)


class Tools(OnMlx5, ReadsCaptures, FaultTest):
    def test_faults_and_status(self):
        for victim in self.on_each_path("--fault", "status=REM_OP_ERR nth=3"):
            self.assertEqual(victim("send 5"), [2, STATUS["REM_OP_ERR"]])
            victim.fault("cq-error", f"qp={victim.datagram}")
            self.assertIn(EVENT["CQ_ERR"], victim("events 2"))
        with self.holding(LOOPBACK):
            shown = status()
        self.assertEqual((shown["model"], shown["devices"][0]["name"]), ("mlx5", "mlx5_0"))
        self.assertEqual(len(shown["processes"][0]["regions"]), 3)  # its own, and no ring

    def test_capture(self):
        self.file = self.scratch / "capture.pcapng"
        self.output_of("run", "--capture", self.file, LOOPBACK)
        self.assertIn("RDMA Write Last", self.tshark())

    def test_explain_and_check(self):
        for name in BUGS.keys() - {"use_after_destroy", "early_release", "two_writers"}:
            with self.subTest(name=name):
                command = ["run", "--check", "--explain", BUILD / "examples/bugs" / name]
                done = softhca(*command)
                self.assertRegex(done.stderr, re.compile(BUGS[name][1].replace("with wr_id 1", "in WQE 0"), re.MULTILINE))
                self.assertIn(done.returncode, (0, 1, FINDINGS))
                self.output_of(*command, "fixed")
        self.run_cm_pair("rping -s -a 127.0.0.1 -V -C 20", "rping -c -a 127.0.0.1 -V -C 20")

    def test_sanitizers(self):
        for name in ("asan", "tsan"):
            # It leaves its objects, which are libmlx5's own memory here.
            self.output_of("run", "env", "LSAN_OPTIONS=detect_leaks=0", "setarch", "-R", f"{LOOPBACK}_{name}")

    def test_gdb_stops_at_no_doorbell(self):
        done = softhca("run", "gdb", "-q", "-batch", "-return-child-result", "-ex", "run", LOOPBACK)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertIn("exited normally", done.stdout)


class Model(FabricTest):
    def test_it_says_what_it_is(self):
        output = self.output_of("run", *MLX5, "sh", "-c", "ibv_devinfo; cat /sys/class/infiniband/mlx5_0/node_desc")
        for words in (r"hca_id:\s+mlx5_0", r"vendor_id:\s+0x02c9", r"vendor_part_id:\s+4119", r"board_id:\s+SOFTHCA", r"\n.*softhca.*\n\Z"):
            self.assertRegex(output, words)
        self.assert_fails(softhca("run", *MLX5, "--link", "iwarp", "true"), 2, "no iWARP")

    def test_defaults_give_way_to_the_users(self):
        command = ("run", *MLX5, "printenv", "UCX_IB_MMIO_MODE")
        self.assertEqual(self.output_of(*command), "db\n")
        self.assertEqual(self.output_of(*command, env={**os.environ, "UCX_IB_MMIO_MODE": "auto"}), "auto\n")

    def test_both_models_share_a_fabric(self):
        for server, client in (("mlx5", "softhca"), ("softhca", "mlx5")):
            commands = [[SOFTHCA, "run", "--model", model, "rping", side, "-a", "127.0.0.1", "-V", "-v", "-C", "5", "-S", "9001"]
                        for model, side in ((server, "-s"), (client, "-c"))]
            self.assertIn("rdma-ping-4", pair.run_pair(*commands, lambda: status().get("listeners"), PATIENCE_S)[1])
