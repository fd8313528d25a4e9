"""--explain and --check: on the examples' mistakes, on further ones, and on programs that have none."""

import os
import re
import signal
from unittest import mock

from support import BUILD, LOOPBACK, ROOT, SOFTHCA, FabricTest, pair, run, softhca, status

MISUSE = BUILD / "tests/misuse"
FINDINGS = 66

# What names each mistake, and the exit status.
BUGS = {
    "missing_mask_bit": (1, r"ibv_modify_qp on QP 0x\w+ fails with EINVAL: .*RESET to INIT.* lacks IBV_QP_PKEY_INDEX$"),
    "missing_grh": (1, r"ibv_modify_qp on QP 0x\w+ fails with EINVAL: .*GRH: is_global is 0, and must be 1"),
    "wrong_psn": (1, r"IBV_WC_RETRY_EXC_ERR: .*expects PSN 0, by its rq_psn, and our sq_psn is 0x1234$"),
    "wrong_qkey": (0, r"datagram.*: its Q_Key is 0, and the receiver's is 0x1234$"),
    "write_past_end": (1, r"IBV_WC_(REM_ACCESS_ERR:|WR_FLUSH_ERR: .* since) rkey 0x\w+ covers 4096 bytes .* end 1 byte past them$"),
    "stale_key": (1, r"IBV_WC_(REM_ACCESS_ERR:|WR_FLUSH_ERR: .* since) rkey 0x\w+ was deregistered by process \d+ \(stale_key\)$"),
    "reused_buffer": (FINDINGS, r"check 'changed': the buffer .* of the RDMA write with wr_id 1"),
    "early_deregistration": ((1, FINDINGS), r"check 'memory': .* is deregistered under the RDMA write"),
    "use_after_destroy": (FINDINGS, r"check 'destroyed': CQ \d+ is used after it was destroyed"),
    "small_cq": (FINDINGS, r"check 'cq': CQ \d+ holds 31 completions, and QP 0x\w+ has a max_recv_wr of 512"),
    "unacknowledged_event": (FINDINGS, r"check 'events': 1 event of QP 0x\w+ is not acknowledged"),
    "leaked_region": (FINDINGS, r"check 'leaks': region 0x\w+ and 2 more, made here, are not destroyed at exit"),
    "write_into_freed": (FINDINGS, r"check 'memory': a request of process \d+ \(client\), posted here, writes 64 bytes at (\w+), "
                                   r"in a freed heap block of 100 at \1$"),
    "send_from_freed": (FINDINGS, r"check 'memory': a request, posted here, reads 6 bytes at \w+, in a freed heap block of 6 "),
    "past_heap_block": (FINDINGS, r"check 'memory': a request of process .* writes 20 bytes at \w+, which end 4 past a heap block of 16 "),
    "missing_fence": (FINDINGS, r"check 'race': the send .* races for the local bytes at \w+ with the RDMA read .*: only IBV_SEND_FENCE"),
    "two_queue_pairs": (FINDINGS, r"check 'race': the RDMA write .* races for the remote bytes .*: only a completion orders"),
    "two_writers": (FINDINGS, r"check 'race': the RDMA write .* races for the bytes .* with an RDMA write of process \d+ \(client\)$"),
    "overtaken_write": (FINDINGS, r"check 'race': a message on QP .* is all that tells process \d+ \(server\) of the RDMA write "),
    "early_release": (FINDINGS, r"check 'race': after the send .* process \d+ \(server\) changed the bytes at \w+ that the RDMA read "),
}


def checked(*words):
    return softhca("run", "--check", *words)


class Examples(FabricTest):
    def test_each_bug_is_named_and_its_correction_is_silent(self):
        self.assertEqual(set(BUGS), {file.stem for file in (ROOT / "examples/bugs").glob("*.c")})
        for path in ("auto", "wire"):
            for name, (codes, words) in BUGS.items():
                with self.subTest(path=path, name=name):
                    command = ["--fabric", path, "--path", path, "--explain", BUILD / "examples/bugs" / name]
                    done = checked(*command)
                    self.assertRegex(done.stderr, re.compile(f"^softhca: .*{words}", re.MULTILINE))
                    self.assertIn(done.returncode, codes if isinstance(codes, tuple) else [codes])
                    if "check" in words:
                        self.assertRegex(done.stderr, rf"softhca: +main at .*{name}\.c:\d+")
                    self.output_of("run", "--check", *command, "fixed")

    def test_nothing_is_printed_unasked(self):
        done = softhca("run", BUILD / "examples/bugs/missing_grh")
        self.assertEqual(done.stderr, "missing_grh: ibv_modify_qp: Invalid argument\n")


class Findings(FabricTest):
    def test_each_is_reported_with_the_call_at_fault(self):
        for case, words in {
            "unmap_under_write": "'memory': memory at .* is unmapped under the RDMA write",
            "free_under_write": "'memory': memory at .* is freed under the RDMA write",
            "write_from_unmapped": "'memory': .* unmapped after its registration",
            "deregister_under_receive": "'memory': .* deregistered under the receive with wr_id 7",
            "write_from_deregistered": "'destroyed': .* uses a region that is gone",
            "change_after_it_has_left": "'changed': .* changed before its completion was polled",
            "owe_too_many": "'cq': CQ 0 holds 31 completions, .* it is owed 32",
            "destroy_twice": "'destroyed': PD .* is used after it was destroyed",
            "leave_cq_event": "'events': 1 event of CQ 1 is not acknowledged",
            "leak_in_a_child": "'leaks': PD .* is not destroyed at exit",
        }.items():
            with self.subTest(case=case):
                done = checked(MISUSE, case)
                self.assertRegex(done.stderr, rf"\Asofthca: check {words}.*\n(softhca:     .*\n)*softhca: +{case} at ")
                self.assertRegex(done.stderr, r"softhca: --check has \d findings?, with --seed \d+\n\Z")
                self.assertIn(done.returncode, (1, FINDINGS))

    def test_mistakes_with_the_heap_have_all_their_stacks(self):
        for case, words, roles in (
            ("write_after_its_free_and_reuse", "writes 64 bytes .* in a freed heap block of 64", ["registered", "freed"]),
            ("register_what_is_freed", "writes 8 bytes .* in a freed heap block of 900", ["registered", "freed"]),
            ("write_into_the_next_block", "writes 8 bytes .* end 108 past a heap block of 9000", ["registered"]),
            ("receive_past_the_block", "writes 21 bytes .* end 1 past a heap block of 20", ["registered"]),
            ("write_past_a_large_block", "writes 2 bytes .* end 1 past a heap block of 104857600", ["registered"]),
        ):
            for path in ("auto", "wire"):
                with self.subTest(case=case, path=path):
                    done = checked("--fabric", path, "--path", path, MISUSE, case)
                    stack = rf"(softhca:     .*\n)*softhca: +{case} at .*\n(softhca:     .*\n)*"
                    self.assertRegex(done.stderr, rf"\Asofthca: check 'memory': .*{words} .*\n{stack}"
                                     + "".join(f"softhca:   it was {role} by\n{stack}" for role in roles) + "softhca: --check has 1 finding")
        self.assertIn("this is not overwritten", checked(MISUSE, "write_after_its_free_and_reuse").stdout)

    def test_what_is_right_with_the_heap_and_with_order(self):
        for case in ("free_and_then_deregister", "use_all_that_is_usable", "order_by_completions"):
            with self.subTest(case=case):
                self.output_of("run", "--check", MISUSE, case)
        self.assertEqual(self.output_of("run", "--check", MISUSE, "use_blocks_through_one_cached_region"), "reused\n")

    def test_stacks_that_differ_only_further_out_are_two_places(self):
        lines = re.findall(r"from_two_callers at .*:(\d+)", checked(MISUSE, "from_two_callers").stderr)
        self.assertEqual([int(line) - int(lines[0]) for line in lines], [0, 1])

    def test_a_program_that_is_not_position_independent(self):
        program = BUILD / "tests/misuse_fixed_address"
        self.assertIn("is freed under the RDMA write", checked(program, "free_under_write").stderr)
        self.assertIn("changed before its completion", checked(program, "change_after_it_has_left").stderr)

    def test_a_receive_is_poisoned_until_it_completes(self):
        self.assertEqual(self.output_of("run", "--check", MISUSE, "read_receive_early"),
                         "POISONEDPOI\nhello--------------\n")
        self.assertEqual(self.output_of("run", "--check", "--check-skip", "poison", MISUSE, "read_receive_early"),
                         "-----------\nhello--------------\n")
        self.assertEqual(self.output_of("run", "--check", MISUSE, "send_and_receive_in_one_buffer"), "hello\nhello\n")

    def test_a_datagram_leaves_before_one_that_crosses_it_is_polled(self):
        self.assertEqual(self.output_of("run", "--check", MISUSE, "reuse_after_a_crossing_datagram"), "request\n")

    def test_the_seed_decides_how_late_requests_are(self):
        first, again, other = (self.output_of("run", "--check", "--check-skip", "race", "--seed", seed, MISUSE, "count_polls") for seed in "112")
        self.assertLessEqual(set("012"), set(first))
        # A poll also finds nothing while the library's thread looks at the queue.
        self.assertGreater(sum(a == b or "." in (a, b) for a, b in zip(first, again)), 54)
        self.assertLess(sum(a == b for a, b in zip(first, other)), 44)
        self.assertLessEqual(set(self.output_of("run", "--check", "--check-skip", "late", MISUSE, "count_polls")), set("0."))

    def test_findings_fail_a_run_whatever_its_shell_returns(self):
        self.assertEqual(checked("sh", "-c", f"{MISUSE} destroy_twice; true").returncode, FINDINGS)
        self.assertEqual(checked("sh", "-c", f"{MISUSE} destroy_twice; exit 7").returncode, 7)
        self.assertEqual(self.output_of("run", "--check", "--check-skip", "cq,Destroyed", MISUSE, "destroy_twice"), "22\n")
        self.assert_fails(checked("--check-skip", "leak", "true"), 2, "leaks", "'leak'")

    def test_a_shell_that_is_attached_by_env_learns_of_them_at_down(self):
        done = run("sh", "-c", f'eval "$({SOFTHCA} env --check)"; {MISUSE} destroy_twice; {SOFTHCA} status; {SOFTHCA} down')
        self.assertEqual(done.returncode, FINDINGS)
        self.assertIn("findings of --check: 1", done.stdout)

    def test_signals_reach_a_checked_program(self):
        with self.holding("--check", LOOPBACK) as program:
            self.assertNotEqual(status()["processes"][0]["pid"], program.pid)
            program.send_signal(signal.SIGTERM)
            self.assertEqual(program.wait(), -signal.SIGTERM)
        with self.holding("--check", LOOPBACK) as program:
            program.kill()
            self.wait_until(lambda: not status())


class NothingFalse(FabricTest):
    """Any finding would fail the run."""

    def setUp(self):
        super().setUp()
        # Whether they pin more than `ulimit -l` depends on the host.
        self.enterContext(mock.patch.dict(os.environ, SOFTHCA_CHECK="1", SOFTHCA_CHECK_SKIP="memlock"))

    def test_perftest(self):
        # The last three do leave a context, a CQ, or everything, which is suppressed.
        for shows_all, commands in (("1", ("ib_send_bw -b", "ib_send_lat", "ib_write_lat -s 4096", "ib_read_bw -q 2", "ib_write_bw -q 4 -b")),
                                    ("0", ("ib_write_bw -R", "ib_send_bw -c UD --use-srq", "ib_atomic_lat"))):
            for command in commands:
                with self.subTest(command=command), mock.patch.dict(os.environ, SOFTHCA_CHECK_ALL=shows_all):
                    self.run_tcp_pair(*command.split(), "-F", "-n", "200")

    def test_rping(self):
        """Both ends have a receive posted as they disconnect, whose flush is no error."""
        for link in ("roce", "iwarp", "ib"):
            with self.subTest(link=link), mock.patch.dict(os.environ, SOFTHCA_EXPLAIN="1", SOFTHCA_LINK=link):
                server, client = (f"rping {side} -a 127.0.0.1 -V -C 20".split() for side in ("-s", "-c"))
                outputs = self.run_pair(server, client, lambda link=link: pair.fabric_status(SOFTHCA, link).get("listeners"))
                self.assertNotIn("softhca:", "".join(outputs))

    def test_ucx(self):
        for test, size in (("tag_lat", 8), ("tag_bw", 1 << 20), ("ucp_get", 65536)):
            port = pair.free_port()
            command = f"env UCX_TLS=rc_verbs,ud_verbs ucx_perftest -p {port}".split()
            self.run_pair(command, command + f"127.0.0.1 -t {test} -s {size} -n 100 -w 10".split(),
                          lambda: pair.tcp_listens(port))

    def test_open_mpi(self):
        self.assertEqual(self.output_of("run", *pair.mpirun("rc_verbs,ud_verbs"), "-n", "2",
                                        BUILD / "tests/mpi_check").count("agrees"), 2)
