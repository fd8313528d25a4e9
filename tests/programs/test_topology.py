"""Topology files."""

import re
from pathlib import Path

from subnet import SubnetTest, fat_tree
from support import softhca

# Users keep such files, so this one must stay as it is, and go on being read.
VERSION_1 = Path(__file__).with_name("topology-v1.net").read_text()
PAIR = 'Switch 2 "s"\n[1] "a"[1]\n\nHca 1 "a"\n[1] "s"[1]\n'


class Topology(SubnetTest):
    def discover(self, node="alpha"):
        return self.ask("ibnetdiscover", node).split("\n", 2)[2]

    def test_a_file_gives_names_guids_lids_and_rates(self):
        self.up(text=VERSION_1)
        found = self.discover()
        self.assertIn('Switch\t8 "S-f452140300120001"\t\t# "rack 1 edge" enhanced port 0 lid 12 lmc 0', found)
        self.assertRegex(found, r'\[1\]\(2c90300a00011\).*# lid 4 lmc 1 "rack 1 edge" lid 12 4xFDR10')
        self.assertEqual(set(re.findall(r" (\d+x\w+)$", found, re.MULTILINE)),
                         {"4xFDR10", "1xSDR", "4xNDR", "2xHDR", "12xQDR", "8xDDR"})
        for name in ("alpha", "alpha mlx4_0", "H-0002c90300a00010", "0x2c90300a00010"):
            self.assertEqual(re.findall(r"port_lid:\s+(\d+)", self.ask("ibv_devinfo", name)), ["4", "40"])
        self.assertEqual(re.findall(r"PORT_(\w+)", self.ask("ibv_devinfo", "gamma")), ["ACTIVE", "DOWN"])

    def test_what_ibnetdiscover_prints_gives_the_same_subnet(self):
        for text, node in ((VERSION_1, "alpha"), (fat_tree(36, 18), "host5")):
            self.up(text=text)
            self.up(text=(first := self.discover(node)))
            self.assertEqual(self.discover(node), first)

    def test_it_is_read_however_it_was_saved(self):
        self.up(text=VERSION_1)
        file = self.scratch / "copy.net"
        (self.scratch / "rest.net").write_text(VERSION_1)
        for data in (VERSION_1.replace("\n", "\r\n").encode("utf-8-sig"), VERSION_1.rstrip().encode("utf-16"),
                     VERSION_1.replace("\n", " \n\n").replace("Switch", "SWITCH").encode(),
                     b'include "rest.net"'):
            file.write_bytes(data)
            self.output_of("run", "--topology", file, "true")
        file.write_text(PAIR)
        self.assert_fails(softhca("run", "--topology", file, "true"), 125, "topology")

    def test_warnings_of_ibnetdiscover_are_passed_over(self):
        warnings = ("ibwarn: [77] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; 0,1,5)\n"
                    "src/query_smp.c:195; umad (DR path slid 0; dlid 0; 0,1,5 Attr 0x11:0) bad status 110\n")
        self.up(text=warnings + PAIR.replace("\n", "\n" + warnings, 1))
        self.assertIn("PORT_ACTIVE", self.ask("ibv_devinfo", "a"))

    def test_a_rate_needs_no_comment_mark(self):
        for given, shown in (("4xDDR", "20 Gb/sec (4X DDR)"), ("# 4xXDR", "800 Gb/sec (4X XDR)")):
            self.up(text=PAIR.replace("[1]\n", f"[1] {given}\n"))
            self.assertEqual(self.ask("cat /sys/class/infiniband/softhca0/ports/1/rate", "a"), shown + "\n")

    def test_lids_are_kept_as_given(self):
        self.up(text=PAIR.replace('"s"\n', '"s" # "s" enhanced port 1 lid 13 lmc 0\n')[:-1] + " # lid 5 lmc 2\n")
        self.assertRegex(self.discover("a"), r"(?s)enhanced port 0 lid 13 lmc 0.*# lid 5 lmc 2")
        for lid in (4, 7):
            self.assertIn("..a\n", self.ask(f"smpquery nodedesc {lid}", "a"))

    def test_a_mistake_is_named_with_its_line(self):
        file = self.scratch / "bad.net"
        for text, line, words in (
                (PAIR.replace('"a"[1]', '"b"[1]'), 2, 'no node "b"'),
                (PAIR.replace('"a"[1]', '"a"[2]'), 2, "has no port 2"),
                (PAIR.replace('[1] "s"[1]', ""), 2, "does not list its port 1"),
                (PAIR + '[1] "s"[2]\n', 6, "has a link already, on line 5"),
                (PAIR.replace("\n\n", '\n[2] "a"[1]\n'), 3, "has another link"),
                (PAIR + 'Hca 1 "a"\n', 6, "has the name of"), (PAIR + "Router 1", 6, "expected Switch"),
                (PAIR.replace("[1] ", "[3] ", 1), 2, "from 1 to 2, not 3"),
                (PAIR + 'include "bad.net"', 6, "deep")):
            with self.subTest(words=words):
                file.write_text(text)
                self.assert_fails(softhca("up", "--topology", file), 2, f"bad.net, line {line}:", words)

    def test_the_limit_is_the_lid_space(self):
        hosts = [f'Hca 1 "{number}"\n' for number in range(49152)]
        self.up(text="".join(hosts[1:]))
        self.assertIn("PORT_DOWN", self.ask("ibv_devinfo", "49151"))
        (self.scratch / "huge.net").write_text("".join(hosts))
        self.assert_fails(softhca("up", "--topology", self.scratch / "huge.net"), 2, "line 49152", "49151 LIDs")
