"""`softhca top` and bash's completion in a real terminal, and other people's text in every output."""

import json
import re
import shutil

from support import BUILD, LOOPBACK, ROOT, SOFTHCA, FabricTest, pair, run, softhca

NASTY = "a\x1b[2J\x07\nb%s"
TAMED = r"a\x1b[2J\x07\x0ab%s"


class TerminalTest(FabricTest):
    def tmux(self, *words):
        return run("tmux", "-S", self.scratch / "tmux", "-f", "/dev/null", *words).stdout

    def open_terminal(self, command, columns=100):
        self.tmux("new-session", "-d", "-x", columns, "-y", 24, "sh", "-c", f"{command}; echo ended with $?; cat")
        self.addCleanup(self.tmux, "kill-server")

    def await_screen(self, pattern):
        try:
            self.wait_until(lambda: re.search(pattern, self.tmux("capture-pane", "-p"), re.MULTILINE))
        except AssertionError:
            self.fail(f"no {pattern} in\n{self.tmux('capture-pane', '-p')}")


class Top(TerminalTest):
    def test_it_follows_the_fabric_and_gives_the_terminal_back(self):
        port = pair.free_port()
        command = [SOFTHCA, "run", "--fault", "drop=5% rate=1000pps", "ibv_rc_pingpong", "-g", "0", "-n", "99999999", "-p", str(port)]
        with self.started(command):
            self.wait_until(lambda: pair.tcp_listens(port))
            self.open_terminal(f"echo before; {SOFTHCA} top")
            self.await_screen(r"QP 0x\w+ RC +INIT( +0){6}$")
            with self.started([*command, "127.0.0.1"]):
                busy = r"( +[1-9][\d.]*[kM]?){5} +0$"
                for row in (r"^softhca0:1 +ACTIVE", r"^\d+ ibv_rc_pingpong", r"^  QP 0x\w+ RC +RTS"):
                    self.await_screen(row + busy)
                self.await_screen(r"^    receives \d+  CQ 0  oldest: receive with wr_id 1\n  CQ 0  holds \d+ of 511  no channel$")
                self.tmux("resize-window", "-x", 80, "-y", 8)
                self.tmux("send-keys", "NPage", "NPage", "NPage")
                self.await_screen(rf"ERRORS\n(  CQ .*\n)?\d+ ibv_rc_pingpong.*\n  QP .*{busy}")
        self.await_screen("fabric roce is not running")
        self.tmux("send-keys", "q")
        self.await_screen("^before\nended with 0")

    def test_it_needs_a_terminal(self):
        self.assert_fails(softhca("top", input=""), 2, "terminal", "status --json")


class OthersText(TerminalTest):
    def test_a_process_name(self):
        program = shutil.copy(LOOPBACK, self.scratch / NASTY)
        with self.holding(program):
            self.assertIn(TAMED, self.output_of("status"))
            self.assertEqual(json.loads(self.output_of("status", "--json"))["processes"][0]["name"], TAMED)
            self.open_terminal(f"{SOFTHCA} top")
            self.await_screen(re.escape(TAMED))
        for name in ("stale_key", "use_after_destroy"):
            shutil.copy(BUILD / "examples/bugs" / name, program)
            run("strip", program)
            lines = re.findall("^softhca: .*", softhca("run", "--check", "--explain", program).stderr, re.MULTILINE)
            self.assertIn(TAMED, "".join(lines))
            self.assertNotRegex("".join(lines), "[\x00-\x1f]")

    def test_a_node_description(self):
        name = NASTY.replace("\n", "")
        (self.scratch / "net").write_text(f'Switch 2 "s"\n[1] "{name}"[1]\n\nHca 1 "{name}"\n[1] "s"[1]\n')
        with self.holding("--topology", self.scratch / "net", "sh", "-c", "echo ready; cat"):
            self.output_of("fault", "link-down", f"{name}:1")
            outputs = [self.output_of("status"), self.output_of("status", "--json").replace("\\\\", "\\"),
                       softhca("fault", "link-down", "nobody:1").stderr]
            for output in outputs:
                self.assertIn(TAMED.replace(r"\x0a", ""), output)
                self.assertNotRegex(output, "[\x07\x1b]")
            self.open_terminal(f"{SOFTHCA} top")
            self.await_screen(re.escape(TAMED.replace(r"\x0a", "")) + ":1 +DOWN")


class Completion(TerminalTest):
    def test_tab_completes_commands_options_values_and_faults(self):
        (self.scratch / "rc").write_text(f"PS1='$ '; PATH={BUILD}/bin:/usr/bin; cd {ROOT}; . src/tools/cli/completion.bash")
        self.open_terminal(f"bash --rcfile {self.scratch}/rc")
        self.await_screen(r"^\$")
        for typed, line in (("softhca cap\t--net\t", "softhca capture --netdev"),
                            ("softhca run --link iw\t--memory=c\t--expl\tibv_rc_p\t", "softhca run --link iwarp --memory=copy --explain ibv_rc_pingpong"),
                            ("softhca fault stat\trnr\tnt\t", "softhca fault status=RNR_RETRY_EXC_ERR nth="),
                            ("softhca run --fault dr\t--fault rnr,proc\tx --settings READ\t", "softhca run --fault drop --fault rnr,process=x --settings README.md")):
            self.tmux("send-keys", "-l", f"\x15{typed}")
            self.await_screen(rf"^\$ {re.escape(line)} *$")
