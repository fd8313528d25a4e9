"""`softhca vfio-user`, against a client of our own. tests/guests has the same with Linux's drivers."""

import contextlib
import errno
import json
import random
import shlex
import signal
import struct

import vfio_client as vfio
from support import PATIENCE_S, SOFTHCA, FabricTest, softhca, status
from vfio_client import BAR, BASE, CONFIG, PAGE, Client, Driver, Refused, field

WRITE, READ, UMR = 0x08, 0x10, 0x25
LOCAL_PROTECTION, REMOTE_ACCESS = 0x04, 0x13


class Function(FabricTest):
    def setUp(self):
        super().setUp()
        self.stack = contextlib.ExitStack()

    def tearDown(self):
        self.stack.close()
        super().tearDown()

    def serve(self, *options, name="socket"):
        server = self.stack.enter_context(self.started([SOFTHCA, "vfio-user", self.scratch / name, *options]))
        self.assertEqual(json.loads(shlex.split(server.stdout.readline())[-1])["socket"]["path"], str(self.scratch / name))
        return server

    def connect(self, kind=Driver, name="socket"):
        return self.stack.enter_context(contextlib.closing(kind(self.scratch / name)))

    def two(self, *options, kind=Driver):
        drivers = []
        for number in (2, 3):
            self.serve(*options, name=f"socket{number}")
            drivers.append(self.connect(kind, f"socket{number}"))
            drivers[-1].set_address(number)
        drivers[0].connect(drivers[1])
        drivers[1].connect(drivers[0])
        return drivers

    def assert_refused(self, code, call, *arguments):
        with self.assertRaises(Refused) as refusal:
            call(*arguments)
        self.assertEqual(refusal.exception.args, (code,))

    def used(self):
        return {kind: each["used"] for kind, each in status()["devices"][3]["resources"].items()}

    def test_it_shows_a_connectx_5(self):
        self.serve()
        client = self.connect(Client, "socket")
        self.assert_refused(errno.EINVAL, client.read, CONFIG, 0)
        self.assertEqual(json.loads(client.call(vfio.VERSION, bytes(4))[4:-1])["capabilities"]["max_msg_fds"], 4)
        self.assertEqual(client.read(CONFIG, 0), struct.pack("<HH", 0x15b3, 0x1017))
        client.write(CONFIG, 0x10, b"\xff" * 4)
        size = struct.unpack("<4IQQ", client.call(vfio.REGION_INFO, struct.pack("<4IQQ", 32, 0, BAR, 0, 0, 0)))[4]
        self.assertEqual(client.read(CONFIG, 0x10), struct.pack("<i", -size | 0xc))
        self.assertEqual(struct.unpack("<4I", client.call(vfio.IRQ_INFO, struct.pack("<4I", 16, 0, vfio.MSIX, 0)))[3], 64)
        self.assertEqual(client.read(BAR, 0, 6), struct.pack(">3H", 35, 16, 5))
        self.assert_refused(errno.EINVAL, client.read, BAR, size - 2)
        self.assert_refused(errno.ENOTSUP, client.call, 99)

    def test_data_moves_between_scattered_pages(self):
        for options, kind in (((), Driver), (("--fabric", "wire", "--path", "wire"), Driver),
                              (("--fabric", "unsealed"), lambda path: Driver(path, 0))):
            with self.subTest(options=options), contextlib.ExitStack() as self.stack:
                first, second = self.two(*options, kind=kind)
                data = random.Random(1).randbytes(5 * PAGE)
                own, remote, back = ([driver.page() for _ in range(5)] for driver in (first, second, first))
                for number, page in enumerate(own):
                    first.put(page, data[number * PAGE:][:PAGE])
                rkey = second.register(remote)
                self.assertEqual(first.move(WRITE, first.register(own), 100, 4 * PAGE, rkey, 7), 0)
                self.assertEqual(first.move(READ, first.register(back), 0, 5 * PAGE, rkey), 0)
                expected = bytes(7) + data[100:][:4 * PAGE] + bytes(PAGE - 7)
                self.assertEqual(b"".join(second.get(page, PAGE) for page in remote), expected)
                self.assertEqual(b"".join(first.get(page, PAGE) for page in back), expected)

    def test_key_is_registered_and_invalidated_by_wqes(self):
        first, second = self.two()
        key, page = second.register([], (0x81, 1, 1)) | 0x42, second.page(0x77)
        self.assertEqual(second.post(UMR, 9, (0x60, 32, key), (0x80, 8, 0xa0), (0xa0, 16, 4), (0xc0, 64, 0x203c2143), (0x213, 1, 1),
                                     (0x238, 8, 0x42), (0x2c0, 64, PAGE), (0x3da, 6, 12), (0x400, 64, page | 3)), 0)
        target = first.page()
        self.assertEqual(first.move(READ, first.physical, target, PAGE, key), 0)
        self.assertEqual(first.get(target, PAGE), b"\x77" * PAGE)
        self.assertEqual(second.post(UMR, 8, (0x60, 32, key), (0xc0, 64, 1 << 29), (0x201, 1, 1)), 0)
        self.assertEqual(first.move(READ, first.physical, target, PAGE, key), REMOTE_ACCESS)

    def test_no_key_leads_out_of_the_guests_memory(self):
        for whose, syndrome in (("own", LOCAL_PROTECTION), ("peer's", REMOTE_ACCESS), ("unmapped", REMOTE_ACCESS)):
            with self.subTest(whose=whose), contextlib.ExitStack() as self.stack:
                first, second = self.two("--fabric", whose[0] + whose[1])
                rkey = second.register([second.page(), BASE - PAGE if whose == "peer's" else second.page()])
                if whose == "unmapped":
                    second.call(vfio.DMA_UNMAP, struct.pack("<IIQQ", 24, 0, BASE, vfio.MEMORY_BYTES))
                address = BASE + vfio.MEMORY_BYTES - PAGE if whose == "own" else BASE + 8 * PAGE
                self.assertEqual(first.move(WRITE, first.physical, address, 2 * PAGE, rkey), syndrome)

    def test_reset_and_a_client_that_leaves_end_everything(self):
        self.serve()
        unused = self.used()
        for end in (lambda: driver.call(vfio.RESET), lambda: driver.write(CONFIG, 0x69, b"\x80"), lambda: driver.write(CONFIG, 4, b"\0"),
                    lambda: driver.socket.close()):
            driver = self.connect()
            driver.set_address(2)
            self.assertNotEqual(self.used(), unused)
            end()
            self.wait_until(lambda: self.used() == unused and not status()["devices"][3]["ports"][0]["gids"])
            driver.close()

    def test_faults_reach_the_driver(self):
        server = self.serve("--explain", "--fault", "verb=ALLOC_PD errno=EBUSY nth=2")
        driver = self.connect()
        self.assert_refused(0x06, driver.command, 0x800)
        self.assertRegex(server.stdout.readline(), "ALLOC_PD gets the status RESOURCE_BUSY: the fault")
        self.assert_refused(0x05, driver.command, 0x401, (0x48, 24, 999))
        self.assertRegex(server.stdout.readline(), "DESTROY_CQ .* 0x3e7, which is no CQ")
        for fault, subtype in ((("link-down", "softhca3:1"), 1), (("clear",), 4)):
            self.output_of("fault", *fault)
            self.assertEqual(driver.next_event(), (9, subtype))
        self.output_of("fault", "fatal", "device=softhca3")
        self.assertEqual((field(driver.read(BAR, 0x238), 0, 1), driver.read(BAR, 0x23d, 1)), (1, b"\1"))
        self.assert_refused(0x04, driver.command, 0x800)
        driver.write(BAR, 0x14, struct.pack(">I", 7 << 8))
        self.assertEqual(driver.read(BAR, 0x238, 8), bytes(8))
        driver.start()
        self.output_of("fault", "remove", "device=softhca3")
        self.assertEqual(driver.read(BAR, 0), b"\xff" * 4)
        self.output_of("fault", "clear")
        driver.start()

    def test_flow_tables_lead_back_only_if_asked_and_never_in_a_circle(self):
        server = self.serve("--explain")
        driver = self.connect()
        low, high = (driver.create(0x930, (0xc8, 8, level)) for level in (1, 2))

        def lead(table, to, ignores_level):
            driver.command(0x936, (0xa8, 24, table), (0xc0, 1, ignores_level), (0x220, 32, driver.create(0x933, (0xa8, 24, table))),
                           (0x270, 16, 4), (0x288, 24, 1), (0x1a00, 8, 1), (0x1a08, 24, to))

        driver.command(0x92f, (0xa8, 24, high))
        self.assert_refused(0x05, lead, high, low, 0)
        self.assertIn("not above 2", server.stdout.readline())
        lead(high, low, 1)
        self.assert_refused(0x03, lead, low, high, 0)
        self.assertIn("in a circle", server.stdout.readline())

    def test_port_of_a_subnet_answers_its_driver(self):
        self.serve("--link", "ib")
        port_info = self.connect().command(0x50d, (0x80, 32, 0x01010101), (0x100, 16, 0x15))[0x50:]
        shown = json.loads(self.output_of("status", "--json", "--link", "ib"))["devices"][3]["ports"][0]
        self.assertEqual((field(port_info, 128, 16), field(port_info, 260, 4)), (shown["lid"], 4))

    def test_guest_has_its_adapter_alone_until_its_server_ends(self):
        server = self.serve("softhca1", "--devices", "2")
        with self.holding("--", "sh", "-c", "echo ready; cat"):
            for model in ("softhca", "mlx5"):
                self.assertNotRegex(self.output_of("run", "--model", model, "--", "ibv_devices"), "(softhca|mlx5_)1")
            self.assertIn("10.2.0.1", self.output_of("status"))
            self.assert_fails(softhca("vfio-user", self.scratch / "other"), 1, "no adapter to spare", "--devices")
            server.send_signal(signal.SIGTERM)
            self.assertEqual(server.wait(PATIENCE_S), 0)
            self.wait_until(lambda: "softhca1" in self.output_of("run", "--", "ibv_devices"))
            self.assertNotIn("10.2.0.1", self.output_of("status"))
        self.assertFalse((self.scratch / "socket").exists())

    def test_mistakes_get_a_message(self):
        (self.scratch / "file").write_text("kept")
        for code, words, text in ((2, [], "socket"), (2, ["s", "--link", "iwarp"], "no iWARP"), (1, ["s", "softhca0"], "host's"),
                                  (1, ["s", "softhca9"], "no device"), (1, [self.scratch / "file"], "no socket"),
                                  (1, ["s" * 200], "107 bytes")):
            self.assert_fails(softhca("vfio-user", *words, cwd=self.scratch), code, text)
        self.assertEqual((self.scratch / "file").read_text(), "kept")

    def test_server_takes_the_place_of_one_that_was_killed(self):
        server = self.serve()
        server.kill()
        server.wait()
        server = self.serve()
        self.connect(Client).socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
        self.assertIn("not vfio-user's", server.stdout.readline())
        self.connect()
        self.output_of("down")
        self.assertEqual((server.wait(PATIENCE_S), server.stdout.read()), (1, "softhca: the fabric has ended\n"))
