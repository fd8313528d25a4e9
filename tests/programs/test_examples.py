"""The programs in examples/, on shared memory and on packets."""

from support import BUILD, FabricTest

OUTPUTS = {
    "fast_registration": "first buffer\nsecond buffer\n",
    "indirect_key": "header, payload\n",
    # The CRC of a block that is 1 in its last bit is the polynomial.
    "signature": "the block at 1024 has guard 0, and should have 0x8bb7\n",
    "multicast_loopback": "heard: not blocked\n",
}


class Examples(FabricTest):
    def test_each_prints_what_it_should(self):
        for path in ("auto", "wire"):
            for name, output in OUTPUTS.items():
                with self.subTest(path=path, name=name):
                    self.assertEqual(
                        self.output_of("run", "--fabric", path, "--path", path, BUILD / "examples" / name),
                        output)
