"""All eight of perftest's programs, with each option that they take."""

from support import THOROUGH, FabricTest, perftest_iterations

# perftest spins for a third of a second at each size, so only one of a verb's two tries them all.
SIZES = "-a" if THOROUGH else "-s 70000"

# An atomic has one size; a write has no completion to wait for; a latency test has one queue pair.
OPTIONS = {
    "ib_send_bw": [SIZES, "-R", "-e", "-b", "-q 4", "-c UC", "-c UD", "--use-srq", "-c XRC", "--odp"],
    "ib_write_bw": ["-a", "-R", "-b", "-q 4", "-c UC", "-l 16", "-c XRC", "--odp"],
    "ib_read_bw": ["-a", "-R", "-e", "-b", "-q 4", "-c XRC", "--odp"],
    "ib_atomic_bw": ["-R", "-e", "-b", "-q 4", "-A CMP_AND_SWAP"],
    "ib_send_lat": ["-a", "-R", "-e", "-c UD", "-R -c UD", "-c XRC", "--use-srq"],
    "ib_write_lat": [SIZES, "-R"],
    "ib_read_lat": [SIZES, "-R", "-e"],
    "ib_atomic_lat": ["-R", "-e"],
}


class Perftest(FabricTest):
    def test_each_runs_to_a_good_end(self):
        for program, options in OPTIONS.items():
            for option in options:
                with self.subTest(program=program, option=option):
                    self.need_perftests_files(option)
                    _, output = self.run_tcp_pair(program, "-F", "-n", "320", *option.split())
                    rows = perftest_iterations(output)
                    self.assertEqual(len(rows), 23 if option == "-a" else 1, output)
                    self.assertEqual(rows[-1] % 320, 0)
