/* One write fills two places, which an indirect key has joined. */
#include "self.h"

int main(void)
{
	struct self self = with_extensions(self_open(IBV_QPT_RC, 4096));
	struct softhcadv_mkey *mkey = softhcadv_create_mkey(self.pd, 2);
	struct ibv_sge parts[] = { self_slice(&self, 2000, 6), self_slice(&self, 1000, 7) };

	must(mkey, "softhcadv_create_mkey");
	ibv_wr_start(self.qpx);
	softhcadv_wr_reg_list(
		self.qpx, mkey,
		&(struct softhcadv_reg){
			.key = mkey->rkey, .access = ALL_ACCESS, .sg_list = parts, .num_sge = 2 });
	self_finish(&self);

	memcpy(self.memory, "headerpayload", 14);
	self_rdma(&self, ibv_wr_rdma_write, mkey->rkey, self_slice(&self, 0, 13));
	printf("%s, %s\n", self.memory + 2000, self.memory + 1000);
	return softhcadv_destroy_mkey(mkey);
}
