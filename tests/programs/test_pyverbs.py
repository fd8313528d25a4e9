"""rdma-core's pyverbs suite, unchanged. A test in pyverbs_passes.txt may neither fail nor skip."""

import gzip
import re
import shutil
from pathlib import Path

from support import FabricTest, softhca

SUITE = Path("/usr/share/doc/rdma-core/tests")
VENDOR_SPECIFIC = re.compile(r"mlx5|efa|cuda")
OUTCOME = re.compile(r"^(test_\w+) \(tests\..*?(?:\.\.\. |^)(ok$|skipped|FAIL$|ERROR$)",
                     re.MULTILINE | re.DOTALL)


class Pyverbs(FabricTest):
    def unpack_suite(self):
        self.assertTrue(SUITE.is_dir(), "scripts/setup installs the suite, with rdma-core")
        copy = Path(shutil.copytree(SUITE, self.scratch / "tests"))
        for packed in copy.glob("*.gz"):
            packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        return copy

    def test_the_vendor_neutral_tests(self):
        suite = self.unpack_suite()
        modules = [file.stem for file in suite.glob("test_*.py") if not VENDOR_SPECIFIC.search(file.stem)]
        required = set(Path(__file__).with_name("pyverbs_passes.txt").read_text().split())
        for link, memory, gid in (("roce", "auto", 1), ("roce", "copy", 1), ("ib", "auto", 0)):
            with self.subTest(link=link, memory=memory):
                done = softhca("run", "--fabric", link + memory, "--link", link, "--memory", memory,
                               "/usr/bin/python3", "run_tests.py", "--dev", "softhca0", "--gid", gid, "-v", *modules,
                               cwd=suite)
                results = dict(OUTCOME.findall(done.stderr))
                self.assertEqual(done.returncode, 0, done.stderr[-5000:])
                # Another release of the suite has other tests, but most are the same.
                self.assertGreater(len(required & results.keys()), 0.9 * len(required))
                self.assertEqual({name for name in required if results.get(name, "ok") != "ok"},
                                 {"test_create_ah_roce"} if link == "ib" else set())
