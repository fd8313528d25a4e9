/* One key stands for one buffer after another, as in a storage initiator. */
#include "self.h"

int main(void)
{
	static const char *const buffers[] = { "first buffer", "second buffer" };
	struct self self = with_extensions(self_open(IBV_QPT_RC, 64));
	struct softhcadv_mkey *mkey = softhcadv_create_mkey(self.pd, 1);

	must(mkey, "softhcadv_create_mkey");
	for (int i = 0; i < 2; i++) {
		struct ibv_sge buffer = { (uintptr_t)buffers[i], (uint32_t)strlen(buffers[i]) };
		struct softhcadv_reg reg = { .key = ibv_inc_rkey(mkey->rkey),
					     .access = IBV_ACCESS_REMOTE_READ,
					     .sg_list = &buffer,
					     .num_sge = 1 };

		ibv_wr_start(self.qpx);
		softhcadv_wr_reg_memory(self.qpx, mkey, &reg);
		self_finish(&self);

		self_rdma(&self, ibv_wr_rdma_read, mkey->rkey, self_slice(&self, 0, buffer.length));
		puts(self.memory);

		ibv_wr_start(self.qpx);
		ibv_wr_local_inv(self.qpx, mkey->rkey);
		self_finish(&self);
	}
	return softhcadv_destroy_mkey(mkey);
}
