"""Profiles and the settings file."""

import json
import re
from pathlib import Path

from support import BUILD, ROOT, FabricTest, softhca

# Users keep such files, so this one must stay as it is, and go on being read.
VERSION_1 = Path(__file__).with_name("settings-v1.conf")


class Limits(FabricTest):
    def limits(self, *options):
        text = self.output_of("run", *options, "ibv_devinfo", "-v")
        self.wait_until(lambda: not list(self.runtime.iterdir()))
        return {name: int(value) for name, value in re.findall(r"(\w+):\s+(\d+)$", text, re.MULTILINE)}

    def test_each_profile(self):
        self.assertEqual([self.limits("--profile", name)["max_qp"] for name in ("default", "small", "tiny")],
                         [131072, 4096, 8])

    def test_each_limit_is_reached_and_comes_back(self):
        self.output_of("run", "--profile", "tiny", BUILD / "tests/exhaust")

    def test_a_file_changes_single_limits_however_it_was_saved(self):
        expected = {**self.limits("--profile", "small"), "max_qp": 300, "max_sge": 4, "max_cqe": 4095}
        text, file = VERSION_1.read_text(), self.scratch / "settings"
        for data in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"),
                     text.upper().rstrip().encode("utf-16"), text.replace(" ", "\t").encode(),
                     text.replace(" ", "\xa0").replace("300", '"300"').encode()):
            file.write_bytes(data)
            found = self.limits("--profile", "small", "--settings", file)
            for name in ("max_qp", "max_sge", "max_cqe", "max_cq", "max_qp_wr"):
                self.assertEqual(found[name], expected[name])

    def test_the_output_of_ibv_devinfo_gives_its_first_devices_limits(self):
        own, file = self.output_of("run", "--profile", "tiny", "ibv_devinfo", "-v"), self.scratch / "settings"
        self.wait_until(lambda: not list(self.runtime.iterdir()))
        file.write_text(own)
        tiny = self.limits("--profile", "tiny")
        self.assertEqual([name for name, value in self.limits("--settings", file).items() if value != tiny[name]], [])
        card = re.sub(r"(max_mcast_grp:\s+)2", r"\g<1>2097152", own)
        file.write_text(f"me@host:~$ ibv_devinfo -v\n{card}{own.replace('8', '9')}")
        found = self.limits("--settings", file)
        self.assertEqual((found["max_qp"], found["max_mcast_grp"]), (8, 1024))
        file.write_text(self.output_of("run", "ibv_devinfo"))
        self.assert_fails(softhca("run", "--settings", file, "true"), 2, "line 1", "-v")

    def test_a_mistake_is_named_with_its_line(self):
        file = self.scratch / "settings"
        for line, words in (("max_qps = 1", "'max_qps' is no limit"), ("max_qp 5", "NAME = NUMBER"),
                            ("max_sge = 31", "from 1 to 30, not '31'"), ("max_qp = -1", "not '-1'"),
                            ("max_cq = 9", "already, on line 1"), ("version = 2", "reads version 1"),
                            ("\x1b[2J = 1", "\\x1b[2J"), ("x" * 300, "too long")):
            with self.subTest(line=line):
                file.write_text(f"max_cq = 8\n\n{line}\n")
                self.assert_fails(softhca("run", "--settings", file, "true"), 2, f"{file}, line 3", words)
        self.assert_fails(softhca("run", "--settings", "/dev/zero", "true"), 2, "64 KiB")
        self.assert_fails(softhca("run", "--settings", self.scratch / "none", "true"), 2, "No such file")

    def test_a_running_fabric_keeps_its_limits_and_the_manual_has_them_all(self):
        self.output_of("up", "--settings", VERSION_1)
        limits = json.loads(self.output_of("status", "--json"))["limits"]
        self.output_of("run", "--settings", VERSION_1, "true")
        other = self.scratch / "other"
        other.write_text("max_qp = 301")
        self.assert_fails(softhca("run", "--settings", other, "true"), 125, "max_qp of 300, not 301")
        self.output_of("down")
        self.assertEqual(limits["max_qp"], 300)
        manual = (ROOT / "docs/reference/softhca.1").read_text()
        self.assertEqual([name for name in limits if f"\n{name}\t" not in manual], [])
