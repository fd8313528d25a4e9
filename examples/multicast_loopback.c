/* A member of a group hears its own datagrams, except while it blocks them. */
#include "self.h"

#define GRH_BYTES 40
#define MULTICAST_QPN 0xffffff

int main(void)
{
	struct self self = with_extensions(self_open(IBV_QPT_UD, 4096));
	struct ibv_ah_attr group = { .grh.dgid.raw = { 0xff, 0x0e, [15] = 1 },
				     .is_global = 1,
				     .port_num = 1 };
	struct ibv_ah *ah = ibv_create_ah(self.pd, &group);
	struct ibv_sge message = self_slice(&self, 0, 16), inbox = self_slice(&self, 1024, 1024);
	struct ibv_recv_wr receive = { .sg_list = &inbox, .num_sge = 1 }, *bad;
	struct ibv_wc wc;

	must(ah && !ibv_attach_mcast(self.qp, &group.grh.dgid, 0), "joining");
	must(!ibv_post_recv(self.qp, &receive, &bad), "ibv_post_recv");
	for (int blocks = 1; blocks >= 0; blocks--) {
		must(!softhcadv_block_multicast_loopback(self.qp, blocks), "blocking");
		snprintf(self.memory, message.length, "%s", blocks ? "blocked" : "not blocked");
		ibv_wr_start(self.qpx);
		ibv_wr_send(self.qpx);
		ibv_wr_set_ud_addr(self.qpx, ah, MULTICAST_QPN, QKEY);
		ibv_wr_set_sge_list(self.qpx, 1, &message);
		self_finish(&self);
	}
	while (!ibv_poll_cq(self.cq, 1, &wc))
		continue;
	printf("heard: %s\n", self.memory + 1024 + GRH_BYTES);
	return 0;
}
