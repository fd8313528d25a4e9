"""What the tests with virtual machines share."""

import contextlib
import re

from support import PATIENCE_S, SOFTHCA, FabricTest, pair, run

from guests import Guest

HOST = "10.2.0.1"


class GuestTest(FabricTest):
    link = "roce"
    kernel = "6.12"

    def setUp(self):
        super().setUp()
        self.machines = contextlib.ExitStack()

    def tearDown(self):
        self.machines.close()
        run(SOFTHCA, "down", "--link", self.link)
        super().tearDown()

    def boot(self, *options, number=2, prefix=(), network="10.2.0"):
        guest = Guest(SOFTHCA, f"{network}.{number}", "--kernel", self.kernel, "--link", self.link, *options, prefix=prefix)
        self.machines.callback(guest.close)
        return guest

    def status(self):
        return pair.fabric_status(SOFTHCA, self.link)

    def fault(self, *words):
        self.output_of("fault", "--link", self.link, *words)

    def on_host(self, command):
        return [SOFTHCA, "run", "--link", self.link, "--", *command.split()]

    def assert_log_is_clean(self, guest):
        """From when the driver was first loaded, it has nothing of the level of a warning or worse."""
        log = guest.do("dmesg --raw").partition("mlx5_core")[2]
        self.assertEqual(re.findall(r"^<[0-4]>.*", log, re.MULTILINE), [])

    def ping_both_ways(self, guest, host):
        for serve, address in ((self.serve_on_host, host), (self.serve_in_guest, guest.address)):
            _, client = serve(guest, "rping -s -V -S 9000 -C 20", f"rping -c -V -v -S 9000 -C 20 -a {address}")
            self.assertIn("rdma-ping-19:", client)

    def serve_on_host(self, guest, server, client):
        """Both take the CM's way. Returns their outputs."""
        with self.started(self.on_host(server)) as program:
            self.wait_until(lambda: self.status().get("listeners") or program.poll() is not None)
            output = guest.do(client)
            served = program.communicate(timeout=PATIENCE_S)[0]
        self.assertEqual(program.returncode, 0, served)
        return served, output

    def serve_in_guest(self, guest, server, client):
        guest.do(f"({server} >/tmp/served 2>&1; echo $? >/tmp/status) &")
        guest.wait_until("rdma resource show cm_id | grep LISTEN")
        done = run(*self.on_host(client))
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        guest.wait_until("test -s /tmp/status")
        return guest.do("cat /tmp/served; status=$(cat /tmp/status); rm /tmp/status; exit $status"), done.stdout
