"""A small vfio-user client, and a driver of the ConnectX on top of it."""

import fcntl
import mmap
import os
import select
import socket
import struct

from support import PATIENCE_S

VERSION, DMA_MAP, DMA_UNMAP, DEVICE_INFO, REGION_INFO, _, IRQ_INFO, SET_IRQS, READ, WRITE = range(1, 11)
RESET = 13
BAR, CONFIG, MSIX = 0, 7, 2

PAGE = 4096
BASE = 1 << 32
MEMORY_BYTES = 256 * PAGE


def fields(size, *settings):
    """Big-endian bytes from (bit, bits, value)."""
    return sum(value << size * 8 - bit - bits for bit, bits, value in settings).to_bytes(size, "big")


def field(data, bit, bits):
    return int.from_bytes(data, "big") >> len(data) * 8 - bit - bits & (1 << bits) - 1


class Refused(Exception):
    """It has a message's errno, or a command's status."""


class Client:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_S)
        self.socket.connect(str(path))

    def close(self):
        self.socket.close()

    def call(self, command, body=b"", fds=()):
        socket.send_fds(self.socket, [struct.pack("<HHIII", 0, command, 16 + len(body), 0, 0) + body], fds)
        _, _, size, _, error = struct.unpack("<HHIII", self.socket.recv(16, socket.MSG_WAITALL))
        if error:
            raise Refused(error)
        return self.socket.recv(size - 16, socket.MSG_WAITALL) if size > 16 else b""

    def read(self, region, offset, count=4):
        return self.call(READ, struct.pack("<QII", offset, region, count))[16:]

    def write(self, region, offset, data):
        self.call(WRITE, struct.pack("<QII", offset, region, len(data)) + data)


class Driver(Client):
    """It has one of each object that a connection needs."""

    def __init__(self, path, seals=fcntl.F_SEAL_SHRINK):
        super().__init__(path)
        self.call(VERSION, struct.pack("<HH", 0, 1))
        self.file, self.vector = os.memfd_create("guest", os.MFD_ALLOW_SEALING), os.eventfd(0)
        os.ftruncate(self.file, MEMORY_BYTES)
        fcntl.fcntl(self.file, fcntl.F_ADD_SEALS, seals)
        self.memory = mmap.mmap(self.file, MEMORY_BYTES)
        self.call(DMA_MAP, struct.pack("<IIQQQ", 32, 3, 0, BASE, MEMORY_BYTES), [self.file])
        self.call(SET_IRQS, struct.pack("<5I", 20, 0x24, MSIX, 1, 1), [self.vector])
        self.start()

    def close(self):
        super().close()
        if not self.memory.closed:
            self.memory.close()
            os.close(self.file)
            os.close(self.vector)

    def get(self, address, count):
        return self.memory[address - BASE:address - BASE + count]

    def put(self, address, data):
        self.memory[address - BASE:address - BASE + len(data)] = data

    def page(self, fill=0):
        """They are given from the end, so that none follows the one before."""
        self.free -= PAGE
        self.put(self.free, bytes([fill]) * PAGE)
        return self.free

    def command(self, opcode, *settings):
        """Returns its output."""
        given = fields(0x410, (0, 16, opcode), *settings)
        for number in range(2):
            at = BASE + PAGE + number * 0x400
            self.put(at, given[16 + number * 0x200:][:0x200] + struct.pack(">48xQI", at + 0x400, number))
        self.put(BASE, fields(64, (0, 8, 7), (0x20, 32, len(given)), (0x40, 64, BASE + PAGE), (0x80, 128, field(given, 0, 128)),
                              (0x180, 64, BASE + 2 * PAGE), (0x1c0, 32, 0x210), (0x1ff, 1, 1)))
        self.write(BAR, 0x18, struct.pack(">I", 1))
        assert self.get(BASE + 63, 1) == b"\0"
        output = self.get(BASE + 32, 16) + self.get(BASE + 2 * PAGE, 0x200)
        if output[0]:
            raise Refused(output[0])
        return output

    def create(self, opcode, *settings):
        return field(self.command(opcode, *settings), 0x48, 24)

    def start(self):
        self.free = BASE + MEMORY_BYTES
        self.write(CONFIG, 4, b"\6")
        self.write(BAR, 0x10, struct.pack(">Q", BASE))
        self.command(0x104)
        self.command(0x102)
        self.uar, self.pd = self.create(0x802), self.create(0x800)
        self.eqes, self.cqes, self.wqes, self.records = self.page(1), self.page(0xff), self.page(), self.page()
        self.eq = self.create(0x301, (0xe3, 5, 6), (0xe8, 24, self.uar), (0x134, 12, 1), (0x2c0, 64, 1 << 9), (0x880, 64, self.eqes))
        self.cq = self.create(0x400, (0xe3, 5, 6), (0xe8, 24, self.uar), (0x120, 32, self.eq), (0x240, 64, self.records),
                              (0x880, 64, self.cqes))
        self.qp = self.create(0x500, (0xe8, 24, self.pd), (0x111, 4, 6), (0x128, 24, self.uar), (0x4a8, 24, self.cq),
                              (0x5c0, 64, self.records + 64), (0x625, 3, 3), (0x880, 64, self.wqes))
        self.physical = self.create(0x200, (0x94, 2, 3), (0xe0, 1, 1), (0xe8, 24, self.pd)) << 8
        self.posted = self.polled = 0
        self.write(BAR, self.uar * PAGE + 0x40, struct.pack(">I", self.eq << 24))

    def register(self, pages, *more):
        """A key for remote reads and writes, from address 0."""
        return self.create(0x200, (0x90, 8, 0xbd), (0xe8, 24, self.pd), (0x140, 64, len(pages) * PAGE), (0x220, 32, 4), (0x25a, 6, 12),
                           (0x300, 32, (len(pages) + 1) // 2), *((0x880 + 64 * i, 64, page) for i, page in enumerate(pages)), *more) << 8

    def set_address(self, number):
        self.gid = 0xffff0a020000 + number
        self.command(0x761, (0x80, 128, self.gid))

    def connect(self, peer):
        for opcode in (0x502, 0x503, 0x504):
            self.command(opcode, (0x48, 24, self.qp), (0x100, 3, 3), (0x168, 24, peer.qp), (0x1c0, 5, 8), (0x200, 128, peer.gid),
                         (0x2a8, 8, 1), (0x550, 2, 3))

    def post(self, opcode, segments, *settings):
        """Returns the CQE's syndrome, or 0."""
        wqe = fields(segments * 16, (8, 16, self.posted), (0x18, 8, opcode), (0x20, 24, self.qp), (0x38, 8, segments), (0x58, 8, 8), *settings)
        self.put(self.wqes + self.posted * 64, wqe)
        self.posted += (segments + 3) // 4
        self.put(self.records + 68, struct.pack(">I", self.posted))
        self.write(BAR, self.uar * PAGE + 0x20, struct.pack(">II", self.polled, self.cq))
        self.write(BAR, self.uar * PAGE + 0x800, wqe[:8])
        assert self.next_event() == (0, self.cq)
        cqe = self.get(self.cqes + (self.polled - 1) * 64, 64)
        return cqe[55] if cqe[63] >> 4 == 13 else 0

    def move(self, opcode, key, address, length, rkey, remote_address=0):
        return self.post(opcode, 3, (0x80, 64, remote_address), (0xc0, 32, rkey), (0x100, 32, length), (0x120, 32, key), (0x140, 64, address))

    def next_event(self):
        """Waits for the interrupt, and gives the EQE's type and the number in it."""
        assert select.select([self.vector], [], [], PATIENCE_S)[0]
        os.eventfd_read(self.vector)
        eqe = self.get(self.eqes + self.polled * 64, 64)
        assert eqe[63] == 0
        self.polled += 1
        self.write(BAR, self.uar * PAGE + 0x40, struct.pack(">I", self.eq << 24 | self.polled))
        return eqe[1], field(eqe, 0x1c8, 24) or eqe[3]
