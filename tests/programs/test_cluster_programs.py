"""MPI and storage servers in a cluster. Where a guide has the commands, they are taken from it."""

import json
import os
import re
from pathlib import Path

from cluster_support import ClusterTest
from support import BUILD, ROOT, THOROUGH, Scrutinised, run, softhca

MIB = 1 << 20

MPI4PY = """
from mpi4py import MPI
world = MPI.COMM_WORLD
def text(rank): return bytes([rank]) * 300_000
assert world.allgather(text(world.rank)) == [text(rank) for rank in range(world.size)]
names = world.gather(MPI.Get_processor_name())
if names: print(*names)
"""


def commands_of(guide, heading=""):
    text = (ROOT / "docs/guides" / guide).read_text()
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text
    return "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))


class Programs(ClusterTest):
    ways = ((), ("--path", "wire"), ("--link", "ib"), *[("--model", "mlx5")] * THOROUGH)

    def assert_nothing_false(self, text):
        self.assertNotIn("softhca: ", text)

    def carry(self, least, hosts, *words, timeout=120):
        """Every host's adapter has a part in it. Returns the output."""
        file = self.scratch / "summary.json"
        done = softhca("cluster", "--hosts", hosts, "--require-traffic", "--summary-json", file, *words, cwd=self.scratch,
                       env={**os.environ, "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}, timeout=timeout)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assert_nothing_false(done.stderr)
        for host in json.loads(file.read_text())["hosts"]:
            self.assertGreaterEqual(min(host["bytes_out"], host["bytes_in"]), least, host)
        return done.stdout

    def check_mpi(self, mpicc, mpirun):
        built = run("env", "OMPI_CC=cc", mpicc, ROOT / "tests/programs/mpi_check.c", "-o", self.scratch / "program")
        self.assertEqual(built.returncode, 0, built.stderr)
        for options in self.ways:
            with self.subTest(options=options):
                output = self.carry(10 * MIB, 4, *options, "--", mpirun, "-n", 8, "./program")
                self.assertEqual(sorted(output.splitlines()), [f"rank {rank} of 8 agrees" for rank in range(8)])

    def open_mpi_5(self):
        if not os.environ.get("SOFTHCA_TEST_OPEN_MPI_PREFIX"):
            self.skipTest("SOFTHCA_TEST_OPEN_MPI_PREFIX does not name conda-forge's Open MPI")
        return Path(os.environ["SOFTHCA_TEST_OPEN_MPI_PREFIX"]) / "bin"

    def test_open_mpi_4(self):
        self.check_mpi("mpicc.openmpi", "mpirun.openmpi")

    def test_open_mpi_5(self):
        programs = self.open_mpi_5()
        self.check_mpi(programs / "mpicc", programs / "mpirun")

    def test_mpich(self):
        """Its launcher copies the whole environment of host0 to the other hosts."""
        self.check_mpi("mpicc.mpich", "mpirun.mpich")

    def test_mpi4py(self):
        self.assertEqual(self.carry(600_000, 3, "mpirun", "-n", 3, "/usr/bin/python3", "-c", MPI4PY), "host0 host1 host2\n")

    def test_ceph_heals(self):
        self.need("ceph-osd")
        output = self.carry(4 * MIB, 3, "sh", "-ec", commands_of("ceph.md"), timeout=200)
        self.assertRegex(output, r"(?s)osd\.0 +up .*osd\.1 +down .*first is intact\nsecond is intact\n")

    def test_iser(self):
        self.need("tgtd")
        data = os.urandom(8 * MIB)
        (self.scratch / "written").write_bytes(data)
        self.carry(len(data), 2, "sh", "-ec", commands_of("middleware.md", "iSER") + f"softhca on host1 {BUILD}/tests/iser_check "
                   "iqn.2026-01.example:client iser://10.0.0.1/iqn.2026-01.example:disk/1 <written >read")
        self.assertEqual([(self.scratch / name).read_bytes() == data for name in ("disk", "read")], [True, True])


class Checked(Scrutinised, Programs):
    ways = Programs.ways if THOROUGH else ((),)
    test_ceph_heals = Programs.test_ceph_heals if THOROUGH else None  # it takes half a minute

    def test_open_mpi_5_on_one_host(self):
        """Without a cluster's defaults, it has libfabric try out the device."""
        programs = self.open_mpi_5()
        self.assertEqual(run("env", "OMPI_CC=cc", programs / "mpicc", ROOT / "tests/programs/mpi_check.c", "-o", self.scratch / "program").returncode, 0)
        output = self.output_of("run", programs / "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2, self.scratch / "program")
        self.assertEqual(output.count("agrees"), 2)
