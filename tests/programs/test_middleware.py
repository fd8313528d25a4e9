"""Unmodified middleware, held to its verbs transport. docs/guides/middleware.md has the commands."""

import os
import re
from pathlib import Path

from network import HostsTest
from support import BUILD, SOFTHCA, THOROUGH, FabricTest, Scrutinised, listens, pair, run, softhca, status

MIB = 1 << 20
MPI_CHECK = BUILD / "tests/mpi_check"


def make_rsh_agent(directory, host):
    """It stands in for ssh. Each host needs a name of its own."""
    agent = directory / "agent"
    agent.write_text(f"""#!/bin/sh
        shift
        exec nsenter -t {host.holder.pid} -n -m unshare -u sh -c "hostname second; $*"\n""")
    agent.chmod(0o755)
    return agent


class Counted(FabricTest):
    """The fabric stays up, so that its counters show whose the traffic was."""

    def setUp(self):
        super().setUp()
        self.output_of("up")
        self.counted = 0

    def tearDown(self):
        softhca("down")
        super().tearDown()

    def assert_carried(self, least):
        port = status()["devices"][0]["ports"][0]["counters"]
        before, self.counted = self.counted, max(port["bytes_out"], port["bytes_in"])
        self.assertGreaterEqual(self.counted - before, least)

    def on_port(self, server, client):
        """PORT in a command stands for a free one."""
        port = pair.free_port()
        commands = [command.replace("PORT", str(port)).split() for command in (server, client)]
        return self.run_pair(*commands, lambda: pair.tcp_listens(port) or listens())


class OverUcxAndLibfabric:
    """`prefix` chooses the release of the libraries."""

    def test_ucx_perftest(self):
        for transports in ("rc_verbs,ud_verbs", "ud_verbs"):
            for test, size in (("tag_lat", 8), ("tag_bw", MIB), ("ucp_put_bw", 65536),
                               ("ucp_get", 65536), ("ucp_fadd", 8)):
                with self.subTest(transports=transports, test=test):
                    command = f"{self.prefix} UCX_TLS={transports} {self.ucx_perftest} -p PORT"
                    self.on_port(command, f"{command} 127.0.0.1 -t {test} -s {size} -n 100 -w 10")
                    self.assert_carried(100 * size)

    def test_mpi_with_four_ranks(self):
        for transports in ("rc_verbs,ud_verbs", "ud_verbs"):
            with self.subTest(transports=transports):
                output = self.output_of("run", *pair.mpirun(transports), "-n", "4",
                                        *self.prefix.split(), MPI_CHECK)
                self.assertEqual(sorted(re.findall(r"rank (\d) of 4 agrees", output)), list("0123"))
                self.assert_carried(10 * MIB)

    def test_libfabric(self):
        for endpoint, size in (("msg", 65536), ("dgram", 1024)):
            with self.subTest(endpoint=endpoint):
                command = f"{self.prefix} fi_pingpong -p verbs -e {endpoint} -c -I 20 -S {size}"
                self.on_port(f"{command} -B PORT", f"{command} -P PORT 127.0.0.1")
                self.assert_carried(40 * size)

    def test_libfabric_rxm(self):
        """The interval keeps rxm from taking a disconnect before the last message: see the guide."""
        for size in (64, MIB):
            with self.subTest(size=size):
                command = (f"{self.prefix} env FI_OFI_RXM_CM_PROGRESS_INTERVAL=1000000 "
                           f"fi_pingpong -p verbs;ofi_rxm -e rdm -c -I 20 -S {size}")
                self.on_port(f"{command} -B PORT", f"{command} -P PORT 127.0.0.1")
                self.assert_carried(40 * size)


class Debian(OverUcxAndLibfabric, Counted):
    prefix, ucx_perftest = "env", "ucx_perftest"

    def test_qperf(self):
        for test in ("rc_bw", "-m 1000 rc_lat", "rc_rdma_read_bw", "-m 1000 rc_rdma_write_lat", "ver_rc_fetch_add"):
            with self.subTest(test=test):
                _, output = self.on_port("qperf -lp PORT",
                                         f"qperf 127.0.0.1 -lp PORT -cm1 -t 1 {test} quit")
                self.assertRegex(output, r"(bw|latency|msg_rate) += +[1-9]")
                self.assert_carried(1000)

    def test_fio(self):
        common = "fio --name=job --ioengine=rdma --port=PORT --bs=64k --size=4m"
        for verb in ("send", "write", "read"):
            with self.subTest(verb=verb):
                checks = "--verify=pattern --verify_pattern=0xa51234" * (verb == "send")
                self.on_port(f"{common} --rw=read --iodepth=64 {checks}",
                             f"{common} --rw=write --hostname=127.0.0.1 --verb={verb} "
                             "--buffer_pattern=0xa51234")
                self.assert_carried(4 * MIB)

    def test_rsockets(self):
        for program in ("rstream", "riostream"):
            with self.subTest(program=program):
                command = f"{program} -T v -p PORT -S 50000 -C 10 -I 5"
                self.on_port(command, f"{command} -s 127.0.0.1")
                self.assert_carried(5_000_000)

    def test_rcopy(self):
        source, copy = self.scratch / "source", self.scratch / "copy"
        source.write_bytes(os.urandom(3 * MIB + 1))
        with self.started([SOFTHCA, "run", "rcopy"]):
            self.wait_until(listens)
            self.output_of("run", "rcopy", source, f"127.0.0.1:{copy}")
        self.assertEqual(copy.read_bytes(), source.read_bytes())
        self.assert_carried(3 * MIB)

    def test_gloo(self):
        store = self.scratch / "store"
        store.mkdir()
        command = [BUILD / "tests/gloo_check", store]
        self.assertEqual(self.run_pair([*command, "0"], [*command, "1"], lambda: True),
                         ("rank 0 agrees\n", "rank 1 agrees\n"))
        self.assert_carried(20 * MIB)


class CheckedDebian(Scrutinised, Debian):
    pass


class CondaForge(OverUcxAndLibfabric, Counted):
    """conda-forge's libraries take the place of Debian's under the same programs."""

    def setUp(self):
        if not os.environ.get("SOFTHCA_TEST_CONDA_PREFIX"):
            self.skipTest("SOFTHCA_TEST_CONDA_PREFIX does not name conda-forge's UCX and libfabric")
        super().setUp()
        conda = Path(os.environ["SOFTHCA_TEST_CONDA_PREFIX"])
        self.prefix = f"env LD_LIBRARY_PATH={conda}/lib UCX_FENCE_MODE=weak"
        self.ucx_perftest = conda / "bin/ucx_perftest"


if THOROUGH:
    class CheckedCondaForge(Scrutinised, CondaForge):
        pass


class BetweenHosts(HostsTest):
    hosts = ()

    def test_mpirun_starts_ranks_on_both(self):
        first, second = self.make_hosts()
        for host in self.hosts:
            self.assertEqual(run(*host.user, SOFTHCA, "up", "--netdev", "eth0").returncode, 0)
        agent = make_rsh_agent(self.scratch, second)
        done = run(*first.root, *pair.mpirun("rc_verbs,ud_verbs", "eth0"), "--mca", "plm_rsh_agent", agent,
                   "--host", f"{first.ipv4}:2,{second.ipv4}:2", "-n", "4",
                   SOFTHCA, "run", "--netdev", "eth0", "--", MPI_CHECK)
        self.assertEqual((done.returncode, done.stdout.count("of 4 agrees")), (0, 4), done.stderr)
        for host in self.hosts:
            self.assertGreater(self.port(host)["counters"]["bytes_out"], 5 * MIB)

    def tearDown(self):
        for host in self.hosts:
            run(*host.user, SOFTHCA, "down")
        super().tearDown()
