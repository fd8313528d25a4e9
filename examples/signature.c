/* A disk's blocks get T10-DIF as they are written, and a read finds the one that has decayed. */
#include "self.h"

#include <inttypes.h>

#define BLOCKS 4
#define DISK 4096 /* where its blocks are, each with 8 bytes of protection */

int main(void)
{
	struct self self = with_extensions(self_open(IBV_QPT_RC, 8192));
	struct softhcadv_mkey *mkey = softhcadv_create_mkey(self.pd, 1);
	struct ibv_sge data = self_slice(&self, 0, BLOCKS * 512);
	struct ibv_sge disk = self_slice(&self, DISK, BLOCKS * 520);
	struct softhcadv_signature signature = {
		.block_size = 512,
		.check = SOFTHCADV_DIF_GUARD | SOFTHCADV_DIF_REF_TAG,
		.memory = { .type = SOFTHCADV_DIF_TYPE_1, .ref_tag = 100 }
	};
	struct softhcadv_signature_error error;

	must(mkey, "softhcadv_create_mkey");
	ibv_wr_start(self.qpx);
	softhcadv_wr_reg_signature(
		self.qpx, mkey,
		&(struct softhcadv_reg){
			.key = mkey->rkey, .access = ALL_ACCESS, .sg_list = &disk, .num_sge = 1 },
		&signature);
	self_finish(&self);

	self_rdma(&self, ibv_wr_rdma_write, mkey->rkey, data);
	self.memory[DISK + 2 * 520 + 511] ^= 1;
	self_rdma(&self, ibv_wr_rdma_read, mkey->rkey, data);

	must(!softhcadv_check_mkey(mkey, &error), "softhcadv_check_mkey");
	if (error.field == SOFTHCADV_DIF_GUARD)
		printf("the block at %" PRIu64 " has guard %#x, and should have %#x\n",
		       error.offset, error.actual, error.expected);
	return softhcadv_destroy_mkey(mkey);
}
