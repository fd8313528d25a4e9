"""What the tests of shortages, intruders and a lost manager share."""

import contextlib
import socket
import struct

from support import BUILD, PATIENCE_S, SOFTHCA, FabricTest, pair


PATHS = [("roce", "auto"), ("roce", "wire"), ("iwarp", "auto"), ("iwarp", "wire"), ("ib", "auto")]


def command(link, path, program, *words):
    """Each path has a fabric of its own."""
    return [SOFTHCA, "run", "--fabric", link + path, "--link", link, "--path", path, "--",
            str(BUILD / "tests" / program), *map(str, words)]


def manager_of(fabric):
    return pair.fabric_status(SOFTHCA, fabric)["manager_pid"]


def connect(runtime):
    """To the only fabric there."""
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    client.settimeout(PATIENCE_S)
    client.connect(str(next(runtime.iterdir()) / "control"))
    return client


def request(code, a=0, b=0, data=b""):
    return struct.pack("iIII", code, a, b, len(data)) + data


def call(client, message, fds=()):
    """Gives the reply's code and data. The descriptors that come with it are dropped."""
    socket.send_fds(client, [message], fds)
    reply = client.recv(2000)
    return struct.unpack_from("i", reply)[0], reply[16:]


def greet(client):
    """A manager tells its version to a client that has the wrong one."""
    return call(client, request(0, data=call(client, request(0))[1]))[0]


class HardshipTest(FabricTest):
    @contextlib.contextmanager
    def ready(self, words):
        with self.started(words) as program:
            self.assertEqual(program.stdout.readline(), "ready\n")
            yield program
