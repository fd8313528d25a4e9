"""One virtual machine. tests/guests has the rest."""

import os
import unittest

from guest_support import HOST, GuestTest


@unittest.skipUnless(os.environ.get("GUEST_FILES"), "GUEST_FILES names no directory for QEMU and a kernel")
class Boot(GuestTest):
    def test_stock_kernel_talks_to_the_host(self):
        guest = self.boot()
        self.assertIn("PORT_ACTIVE", guest.do("ibv_devinfo"))
        self.ping_both_ways(guest, HOST)
        self.assert_log_is_clean(guest)
