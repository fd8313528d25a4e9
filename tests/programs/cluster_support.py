"""What the tests of `softhca cluster` share."""

import contextlib
import shutil

from support import PATIENCE_S, SOFTHCA, FabricTest, pair, run, softhca

from clusters import Cluster  # after support, which finds it

PORT = 18515


class ClusterTest(FabricTest):
    def setUp(self):
        super().setUp()
        self.need_user_namespaces()

    def need(self, server):
        if not shutil.which(server):
            self.skipTest(f"{server} is missing; `scripts/setup servers` installs it")

    def in_cluster(self, script, *options):
        return self.output_of("cluster", *options, "--", "sh", "-ec", script)

    @contextlib.contextmanager
    def running(self, *options):
        with contextlib.closing(Cluster(SOFTHCA, *options)) as self.cluster:
            yield self.cluster

    def on(self, host, *command, **options):
        return run(*self.cluster.on(host, *command), **options)

    def fault(self, spec):
        self.output_of("fault", "--fabric", self.cluster.fabric, *spec.split())

    def across(self, command, server=0, client=1, address="host{}"):
        """For a program that meets over TCP on PORT, or with -R through the CM. Returns the client's output."""
        def listens():
            return self.cluster.status()["listeners"] if "-R" in command else f":{PORT} " in self.on(server, "ss", "-Hltn").stdout

        words = [*command.split(), "-p", PORT]
        return pair.run_pair(self.cluster.on(server, *words), self.cluster.on(client, *words, address.format(server)),
                             listens, PATIENCE_S)[1]

    def counters(self, host):
        return next(device["ports"][0]["counters"] for device in self.cluster.status()["devices"] if device["node"] == f"host{host}")

    def refuses(self, words, code, *reasons):
        self.assert_fails(softhca(*words.split()), code, *reasons)
