"""rdma-core's pyverbs suite, unchanged. A test in pyverbs_passes.txt may neither fail nor skip."""

import gzip
import re
import shutil
from pathlib import Path

from support import SOFTHCA, FabricTest, run

SUITE = Path("/usr/share/doc/rdma-core/tests")
VENDOR_SPECIFIC = re.compile(r"mlx5|efa|cuda")
OF_ETHERNET = re.compile(r"_roce|raw_qp(_ex)?_(no|with)_attr|query_raw_qp|flow_traffic|rss")
NOT_IN_MLX5 = re.compile(r"_tm_|atomic_write")
# One test writes a file of a fixed name, which another user may have left.
HIDE_DUMP = 'touch own /tmp/dump.txt 2>/dev/null; mount --bind own /tmp/dump.txt && exec "$0" "$@"'
OUTCOME = re.compile(r"^(test_\w+) \(tests\..*?(?:\.\.\. |^)(ok$|skipped|FAIL$|ERROR$)",
                     re.MULTILINE | re.DOTALL)


class Pyverbs(FabricTest):
    def unpack_suite(self):
        self.assertTrue(SUITE.is_dir(), "scripts/setup installs the suite, with rdma-core")
        copy = Path(shutil.copytree(SUITE, self.scratch / "tests"))
        for packed in copy.glob("*.gz"):
            packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        return copy

    def outcomes(self, suite, modules, model, link, memory):
        """None has failed. The suite skips its raw packet tests unless it seems to be root."""
        self.need_user_namespaces()
        done = run("unshare", "-Urm", "sh", "-c", HIDE_DUMP, SOFTHCA, "run", "--fabric", model + link + memory, "--model", model, "--link", link,
                   "--memory", memory, "/usr/bin/python3", "run_tests.py", "--dev", "mlx5_0" if model == "mlx5" else "softhca0",
                   "--gid", int(link == "roce"), "-v", *modules, cwd=suite)
        self.assertEqual(done.returncode, 0, done.stderr[-5000:])
        return OUTCOME.findall(done.stderr)

    def test_the_vendor_neutral_tests(self):
        suite = self.unpack_suite()
        modules = [file.stem for file in suite.glob("test_*.py") if not VENDOR_SPECIFIC.search(file.stem)]
        required = set(Path(__file__).with_name("pyverbs_passes.txt").read_text().split())
        for model, link, memory in (("softhca", "roce", "auto"), ("softhca", "roce", "copy"), ("softhca", "ib", "auto"),
                                    ("mlx5", "roce", "auto")):
            with self.subTest(model=model, link=link, memory=memory):
                results = dict(self.outcomes(suite, modules, model, link, memory))
                # Another release of the suite has other tests, but most are the same.
                self.assertGreater(len(required & results.keys()), 0.9 * len(required))
                self.assertEqual({name for name in required if results.get(name, "ok") != "ok"},
                                 {name for name in required & results.keys() if link == "ib" and OF_ETHERNET.search(name)
                                  or model == "mlx5" and NOT_IN_MLX5.search(name)})

    def test_the_mlx5_tests(self):
        suite = self.unpack_suite()
        modules = [file.stem for file in suite.glob("test_mlx5_*.py")]
        for link, least in (("roce", 50), ("ib", 40)):
            with self.subTest(link=link):
                results = [outcome for _, outcome in self.outcomes(suite, modules, "mlx5", link, "auto")]
                self.assertGreaterEqual(results.count("ok"), least)
