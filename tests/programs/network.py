"""What the tests between hosts share. Each host is a network namespace."""

import contextlib

from support import BUILD, PATIENCE_S, SOFTHCA, FabricTest, pair

from hosts import NETDEV, Hosts

SOAK = str(BUILD / "tests/soak")
PORT = 18515


class HostsTest(FabricTest):
    link = "roce"

    def make_hosts(self, *shape, **named):
        self.need_user_namespaces()
        self.hosts = Hosts(*shape, **named)
        self.addCleanup(self.hosts.close)
        return self.hosts

    def on(self, host, *words, options=()):
        return [*host.user, SOFTHCA, "run", "--link", self.link, "--netdev", NETDEV, *options, "--",
                *map(str, words)]

    def status(self, host):
        return pair.fabric_status(SOFTHCA, self.link, host.user)

    def port(self, host):
        return self.status(host)["devices"][0]["ports"][0]

    def listens(self, host):
        return pair.tcp_listens(PORT, host.net) or bool(self.status(host).get("listeners"))

    def across(self, server, client, options=()):
        """The server is on the first host, and the client on the second."""
        first, second = self.hosts[:2]
        return pair.run_pair(self.on(first, *server.split(), options=options),
                             self.on(second, *client.split(), options=options),
                             lambda: self.listens(first), PATIENCE_S)

    def across_alike(self, command, options=()):
        return self.across(f"{command} -p {PORT}", f"{command} -p {PORT} {self.hosts[0].ipv4}", options)

    @contextlib.contextmanager
    def soaking(self, clients, seconds, *more):
        """Gives the server, on the first host, and a running client for each (host, address)."""
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(self.started(self.on(self.hosts[0], SOAK, "serve", len(clients))))
            self.wait_until(lambda: self.listens(self.hosts[0]))
            running = [stack.enter_context(self.started(self.on(host, SOAK, address, seconds, *more)))
                       for host, address in clients]
            for client in running:
                self.assertEqual(client.stdout.readline(), "running\n")
            yield server, running

    def finish(self, *programs, seconds=0):
        """Returns their outputs."""
        outputs = [program.communicate(timeout=seconds + PATIENCE_S)[0] for program in programs]
        self.assertEqual([program.returncode for program in programs], [0] * len(programs), outputs)
        return outputs
