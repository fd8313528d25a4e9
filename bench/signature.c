/*
 * Writes protected blocks through a key that verifies them, and has ISA-L compute the same CRCs
 * alone. Prints "name bytes-a-second" for each. Usage: BLOCK_BYTES
 */
#include "self.h"
#include "util/os.h"

#include <dlfcn.h>

#define DATA_BYTES 65536
#define TURNS 20
#define MESSAGES_IN_TURN 1000

static uint32_t register_key(const struct self *self, struct softhcadv_mkey *mkey,
			     struct ibv_sge memory, const struct softhcadv_signature *signature)
{
	struct softhcadv_reg reg = { mkey->rkey, ALL_ACCESS, 0, &memory, 1 };

	ibv_wr_start(self->qpx);
	softhcadv_wr_reg_signature(self->qpx, mkey, &reg, signature);
	self_finish(self);
	return mkey->rkey;
}

int main(int argc, char **argv)
{
	uint32_t block = argc == 2 ? (uint32_t)strtoul(argv[1], NULL, 10) : 0;
	void *isal = dlopen("libisal.so.2", RTLD_NOW);
	uint16_t (*crc)(uint16_t seed, const void *data, uint64_t length);

	if (!block || !isal || !(crc = dlsym(isal, "crc16_t10dif")))
		errx(EXIT_FAILURE, "this needs the size of a block, and libisal2");

	uint32_t bytes = DATA_BYTES / block * (block + 8);
	struct self self = self_open(IBV_QPT_RC, 4 * (size_t)DATA_BYTES);
	struct ibv_sge source = self_slice(&self, 0, bytes);
	struct ibv_sge target = self_slice(&self, 2 * (size_t)DATA_BYTES, bytes);
	struct softhcadv_mkey *inserts = softhcadv_create_mkey(self.pd, 1);
	struct softhcadv_mkey *verifies = softhcadv_create_mkey(self.pd, 1);
	struct softhcadv_signature signature = { block, SOFTHCADV_DIF_GUARD | SOFTHCADV_DIF_REF_TAG,
						 .memory.type = SOFTHCADV_DIF_TYPE_1 };
	struct softhcadv_signature_error error;
	uint64_t spent_ns[2] = { 0 };

	must(inserts && verifies, "softhcadv_create_mkey");
	for (size_t i = 0; i < DATA_BYTES; i++)
		self.memory[2 * (size_t)DATA_BYTES + i] = (char)(i * i >> 7);
	self_rdma(&self, ibv_wr_rdma_write, register_key(&self, inserts, source, &signature),
		  (struct ibv_sge){ target.addr, DATA_BYTES, target.lkey });
	signature.wire = signature.memory;
	register_key(&self, verifies, target, &signature);
	for (int turn = 0; turn < 2 * TURNS; turn++) {
		uint64_t start_ns = os_now_ns();

		for (int i = 0; i < MESSAGES_IN_TURN; i++) {
			if (turn % 2)
				self_rdma(&self, ibv_wr_rdma_write, verifies->rkey, source);
			else
				for (uint32_t at = 0; at < bytes; at += block + 8)
					crc(0, self.memory + at, block);
		}
		spent_ns[turn % 2] += os_now_ns() - start_ns;
	}
	if (softhcadv_check_mkey(verifies, &error) || error.field)
		errx(EXIT_FAILURE, "good blocks were found to be bad");
	for (int i = 0; i < 2; i++)
		printf("%s %.0f\n", i ? "softhca" : "peer",
		       1e9 * DATA_BYTES * TURNS * MESSAGES_IN_TURN / (double)spent_ns[i]);
	return 0;
}
