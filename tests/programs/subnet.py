"""What the tests of an InfiniBand subnet share."""

import contextlib
import re

from support import BUILD, PATIENCE_S, SOFTHCA, FabricTest, pair, softhca
from subnets import fat_tree, opensm

SOAK = BUILD / "tests/soak"


def fields(text):
    """Of what smpquery and perfquery print."""
    return dict(re.findall(r"^\s*(\w+):?\.\.+(.*)$", text, re.MULTILINE))


class SubnetTest(FabricTest):
    """By default, host0 and host1 are on leaf0, host2 and host3 on leaf1, and there are two spines."""

    def setUp(self):
        super().setUp()
        self.programs = contextlib.ExitStack()
        self.managers = 0

    def tearDown(self):
        self.programs.close()
        softhca("down", "--link", "ib")
        super().tearDown()

    def up(self, *options, text=fat_tree(2, 2)):
        file = self.scratch / "subnet.net"
        file.write_text(text)
        self.output_of("down", "--link", "ib")
        self.output_of("up", "--topology", file, *options)

    def on(self, node, command):
        words = command.split() if isinstance(command, str) else command
        return [SOFTHCA, "run", "--node", node, "--", *map(str, words)]

    def ask(self, command, node="host0"):
        return self.output_of(*self.on(node, command)[1:])

    def start(self, node, command):
        return self.programs.enter_context(self.started(self.on(node, command)))

    def start_opensm(self, node="host0", *options, until="SUBNET UP"):
        """Its `said` counts a text in its log."""
        self.managers += 1
        directory = self.scratch / f"opensm{self.managers}"
        manager = self.start(node, opensm(directory, *options))
        manager.said = lambda text: (directory / "log").exists() and (directory / "log").read_text().count(text)
        self.wait_until(lambda: manager.said(until))
        return manager

    def status(self):
        return pair.fabric_status(SOFTHCA, "ib")

    def lid(self, node):
        return int(re.findall(rf'# "{node}".*? lid (\d+)', self.ask("ibnetdiscover"))[0])

    def way(self, source, destination):
        """The nodes after the source, each with the port by which it is entered."""
        text = self.ask(f"ibtracert {self.lid(source)} {self.lid(destination)}")
        return [(name, int(port)) for port, name in re.findall(r'\}\[(\d+)\] lid \S+ "(.*)"', text)]

    def counters(self, node, port, options="-x"):
        found = fields(self.ask(f"perfquery {options} {self.lid(node)} {port}"))
        return {name: int(value, 0) for name, value in found.items()}

    def across(self, server, client, ready=lambda: False):
        """The server is on host3, and the client on host0."""
        return pair.run_pair(self.on("host3", server), self.on("host0", client),
                             lambda: ready() or self.status()["listeners"], PATIENCE_S)

    def across_alike(self, command):
        port = pair.free_port()
        return self.across(f"{command} -p {port}", f"{command} -p {port} 127.0.0.1",
                           lambda: pair.tcp_listens(port))
