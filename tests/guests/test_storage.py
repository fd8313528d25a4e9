"""The kernel's own users, between two guests."""

import hashlib
import random

from guest_support import GuestTest

from guests import connect_nvme

MIB = 256

NFS_SERVER = """
modprobe -a nfsd rpcrdma
mkdir /srv/files; mount -t tmpfs none /srv/files; mount -t nfsd none /proc/fs/nfsd
exportfs -o rw,insecure,no_root_squash,no_subtree_check,fsid=0 '*:/srv/files'
rpc.mountd -N 3; rpc.nfsd -N 3 -G 10 -L 10 --rdma=20049 4
"""


class Roce(GuestTest):
    def setUp(self):
        super().setUp()
        data = b"".join(map(random.Random(1).randbytes, [1 << 20] * MIB))
        (self.scratch / "data").write_bytes(data)
        self.checksum = hashlib.md5(data).hexdigest()
        self.server = self.boot(number=3)
        self.wait_until(lambda: any(device["guest"] for device in self.status().get("devices", [])))
        self.client = self.boot()

    def moved(self):
        port = self.status()["devices"][3]["ports"][0]["counters"]
        return port["bytes_in"] + port["bytes_out"]

    def transfer(self, command, interrupt):
        before = self.moved()
        self.client.begin(command)
        if interrupt:
            self.wait_until(lambda: self.moved() > before + (8 << 20))
            self.fault("link-down", "softhca3:1")
            self.assertLess(self.moved(), before + (MIB << 20))
            interrupt()
            self.fault("clear")
        output = self.client.finish()
        self.assertGreaterEqual(self.moved(), before + (MIB << 20))
        return output

    def copy_and_check(self, path, at_server, empty, interrupt=None):
        self.server.do(empty)
        self.transfer(f"dd if={self.scratch}/data of={path} bs=4M iflag=fullblock oflag=direct conv=notrunc", interrupt)
        self.assertIn(self.checksum, self.server.do(f"dd if={at_server} bs=4M iflag=direct | md5sum" if "ram" in at_server else f"md5sum {at_server}"))
        self.assertIn(self.checksum, self.transfer(f"dd if={path} bs=4M iflag=direct | md5sum", interrupt))

    def flap(self):
        """The connection lasts through this, by its retries."""
        self.server.wait_until("ibv_devinfo | grep PORT_DOWN")

    def test_nvme_over_fabrics(self):
        def await_recovery():
            self.wait_until(lambda: not any(qp["type"] == "RC" and qp["state"] == "RTS" for process in self.status()["processes"] for qp in process["queue_pairs"]))

        connect_nvme(self.client, self.server, MIB)
        places = ("/dev/nvme0n1", "/dev/ram0", "dd if=/dev/zero of=/dev/ram0 bs=4M count=64 oflag=direct")
        self.copy_and_check(*places)
        for guest in (self.client, self.server):
            self.assert_log_is_clean(guest)
        self.copy_and_check(*places, self.flap)
        self.assertIn(self.checksum, self.transfer("dd if=/dev/nvme0n1 bs=4M iflag=direct | md5sum", await_recovery))
        self.assertIn("Successfully reconnected", self.client.do("dmesg"))

    def test_nfs_over_rdma(self):
        self.server.do(NFS_SERVER)
        self.client.do(f"mount -t nfs -o rdma,port=20049,vers=4.2 {self.server.address}:/ /mnt; grep proto=rdma /proc/mounts")
        places = ("/mnt/data", "/srv/files/data", "truncate -s 0 /srv/files/data")
        self.copy_and_check(*places)
        self.copy_and_check(*places, self.flap)


class Infiniband(Roce):
    link = "ib"


class OlderRoce(Roce):
    kernel = "6.1"


class OlderInfiniband(Infiniband):
    kernel = "6.1"
