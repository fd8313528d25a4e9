"""Programs under AddressSanitizer and valgrind, without --check."""

from support import BUILD, FabricTest, softhca

WAYS = {"auto": (), "wire": ("--path", "wire"), "mlx5": ("--model", "mlx5")}
VALGRIND = "valgrind -q --leak-check=full --show-leak-kinds=all --errors-for-leak-kinds=all --error-exitcode=9".split()
UNINITIALISED = BUILD / "tests/uninitialised"


class AddressSanitizer(FabricTest):
    def test_it_gives_its_usual_report(self):
        reports = {"write_into_freed": r"heap-use-after-free.*WRITE of size 64 .*freed by thread .* main \S+write_into_freed\.c:\d+",
                   "past_heap_block": r"heap-buffer-overflow.*WRITE of size 20 .*allocated by thread .* main \S+past_heap_block\.c:\d+",
                   "send_from_freed": r"heap-use-after-free.*READ of size 6 .* ibv_post_send .*freed by thread "}
        for way, options in WAYS.items():
            for name, words in reports.items():
                with self.subTest(way=way, name=name):
                    command = ["run", "--fabric", way, *options, BUILD / f"tests/{name}_asan"]
                    done = softhca(*command)
                    self.assertRegex(done.stderr, rf"(?s)ERROR: AddressSanitizer: {words}.*SUMMARY")
                    self.assertNotEqual(done.returncode, 0)
                    self.output_of(*command, "fixed")


class Valgrind(FabricTest):
    def test_a_correct_program_is_clean(self):
        for way, options in {**WAYS, "check": ("--check",)}.items():
            with self.subTest(way=way):
                self.output_of("run", "--fabric", way, *options, *VALGRIND, UNINITIALISED)
        self.output_of("run", *VALGRIND, BUILD / "examples/hangs/not_accepted", "fixed")

    def test_mistakes_still_show(self):
        for mistake, words in (("beyond", r"depends on uninitialised value.*\n.* use \(uninitialised\.c"),
                               ("freed", r"(?s)Unaddressable byte.*inside a block of size 65,536 free'd")):
            with self.subTest(mistake=mistake):
                done = softhca("run", *VALGRIND, "--num-callers=30", UNINITIALISED, mistake)
                self.assertRegex(done.stderr, words)
                self.assertNotEqual(done.returncode, 0)

    def test_perftest(self):
        for program in ("ib_send_bw", "ib_write_lat", "ib_read_bw"):
            with self.subTest(program=program):
                self.assertNotIn("==", "".join(self.run_tcp_pair(*VALGRIND, program, "-F", "-n", "100")))
