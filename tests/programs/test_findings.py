"""Suppression files, and findings as JSON."""

import json

from support import BUILD, ROOT, SOFTHCA, FabricTest, softhca
from test_check import FINDINGS, MISUSE, checked

FREED = BUILD / "examples/bugs/write_into_freed"
LEAK = BUILD / "examples/bugs/leaked_region"


def suppression(kinds, *frames):
    return "\n".join(("{", "   a name", f"   softhca:{kinds}", *(f"   {frame}" for frame in frames), "}", ""))


class Suppressions(FabricTest):
    def run_with(self, text, *command):
        (self.scratch / "file").write_bytes(text if isinstance(text, bytes) else text.encode())
        return checked("--suppressions", self.scratch / "file", *command)

    def test_what_matches(self):
        for kinds, frames, matches in (("memory", ["fun:ibv_post_send", "fun:post_write", "fun:main"], True),
                                       ("memory", ["fun:ibv_post_send"], True),
                                       ("memory", ["fun:post_write"], False),
                                       ("leaks, memory", ["...", "fun:post_w?ite", "...", "fun:m*"], True),
                                       ("leaks", ["...", "fun:main"], False),
                                       ("*", ["obj:*/write_into_freed"], True),
                                       ("*", ["...", "obj:*/libother.so"], False),
                                       ("memory", ["...", "src:write_into_freed.c"], True),
                                       ("memory", ["...", "src:write_into_freed.c:1"], False),
                                       ("memory", ["...", "fun:main", "fun:post_write"], False)):
            with self.subTest(kinds=kinds, frames=frames):
                done = self.run_with(suppression(kinds, *frames), FREED)
                self.assertEqual((done.returncode, done.stderr == ""), (0, True) if matches else (FINDINGS, False))

    def test_a_file_as_people_save_it(self):
        plain = suppression("memory", "...", "fun:main")
        for name, text in {"CRLF": plain.replace("\n", "\r\n"), "BOM": "\ufeff" + plain, "UTF-16": plain.encode("utf-16"),
                           "no last newline": plain.strip(), "tabs": plain.replace("   ", "\t"),
                           "spaces": plain.replace(":", " : ").replace("\n", "  \n\n"), "capitals": plain.replace("softhca:memory", "SoftHCA:Memory"),
                           "comments": "# mine\n" + plain.replace("main", "main  # why"), "ellipsis": plain.replace("...", "…"),
                           "valgrind's too": "{\n a\n Memcheck:Param\n write(buf)\n fun:write\n}\n" + plain}.items():
            with self.subTest(name=name):
                done = self.run_with(text, FREED)
                self.assertEqual((done.returncode, done.stderr), (0, ""))

    def test_a_mistake_is_named_before_the_program_runs(self):
        good = suppression("leaks", "fun:main")
        for text, *words in ((suppression("leak", "fun:main"), "file:3:", "'leak'", "leaks"), (suppression("leaks", "main"), "file:4:", "fun:NAME"),
                             (suppression("leaks"), "file:4:", "one frame"), (good[:-2], "file:4:", "lacks its '}'"),
                             (good[:-2] + good, "file:5:", "'}'"), ("leaks\n", "file:1:", "'{'"),
                             (good.replace("   a name\n", ""), "file:3:", "after its name"),
                             (good.replace("softhca", "softhac"), "file:3:", "'softhac'"), (b"\x7fELF\0\0", "not text"),
                             (suppression("leaks", "fun:" + "x" * 400) * 200, "KiB")):
            with self.subTest(words=words):
                self.assert_fails(self.run_with(text, "echo", "ran"), 2, *words)
        self.assert_fails(checked("--suppressions", self.scratch / "none", "true"), 2, "none", "No such file")

    def test_they_add_up_and_reach_an_inner_run(self):
        (self.scratch / "second").write_text(suppression("leaks", "..."))
        done = self.run_with(suppression("memory", "..."), "--suppressions", self.scratch / "second",
                             SOFTHCA, "run", "--check", "sh", "-ec", f"{FREED}; {LEAK}")
        self.assertEqual((done.returncode, done.stderr), (0, ""))

    def test_a_place_can_be_spared_the_poison(self):
        for kinds, start in (("poison", "-----------"), ("*", "POISONEDPOI")):
            done = self.run_with(suppression(kinds, "...", "fun:read_receive_early"), MISUSE, "read_receive_early")
            self.assertEqual(done.stdout.split()[0], start)

    def test_the_shipped_ones_can_be_left_out(self):
        command = ("fi_info", "-p", "verbs")
        self.output_of("run", "--check", *command)
        self.assertIn("check 'cq'", softhca("run", "--check-all", *command).stderr)


class AsJson(FabricTest):
    def test_each_finding_has_its_stacks(self):
        done = softhca("run", "--seed", "5", "--findings-json", self.scratch / "json", "sh", "-c", f"{FREED}; {MISUSE} destroy_twice")
        found = json.loads((self.scratch / "json").read_text())
        self.assertEqual((done.returncode, found["count"], found["seed"]), (FINDINGS, 2, 5))
        self.assertEqual([(each["kind"], each["name"]) for each in found["findings"]], [("memory", "server"), ("destroyed", "misuse")])
        first = found["findings"][0]
        self.assertIn(f"softhca: check 'memory': {first['message']}\n", done.stderr)
        self.assertEqual([each["role"] for each in first["related"]], ["registered", "freed"])
        source = "examples/bugs/write_into_freed.c"
        calls = [stack[-1] for stack in (first["stack"], *(each["stack"] for each in first["related"]))]
        self.assertEqual({(call["function"], call["object"], call["file"]) for call in calls}, {("main", str(FREED.resolve()), source)})
        lines = (ROOT / source).read_text().splitlines()
        for call, name in zip(calls, ("post_write(", "ibv_reg_mr(", "free(")):
            self.assertIn(name, lines[call["line"] - 1])

    def test_none_and_those_of_other_runs(self):
        output = self.output_of("run", "--findings-json", "-", "sh", "-c", f"{SOFTHCA} run --check {FREED} 2>/dev/null; true")
        self.assertEqual((json.loads(output)["count"], json.loads(output)["findings"]), (0, []))

    def test_in_a_cluster(self):
        self.need_user_namespaces()
        done = softhca("cluster", "--findings-json", "-", "softhca", "on", "host1", FREED)
        self.assertEqual([each["kind"] for each in json.loads(done.stdout)["findings"]], ["memory"])
