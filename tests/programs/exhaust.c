/* Makes each kind of object until the adapter refuses, and checks that against what it reported. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST 64

static void check(const char *name, int made, int limit, int error)
{
	if (made == limit && error == ENOMEM)
		return;
	printf("%s is %d, but %d were made, and then errno was %d\n", name, limit, made, error);
	exit(EXIT_FAILURE);
}

/* The second pass shows that everything came back. */
#define EXHAUST(limit, create, destroy)                           \
	for (int pass = 0, made = 0; pass < 2; pass++) {          \
		void *objects[MOST];                              \
		while (made < MOST && (objects[made] = (create))) \
			made++;                                   \
		check(#limit, made, limit, errno);                \
		while (made)                                      \
			destroy(objects[--made]);                 \
	}

int main(void)
{
	static char memory[64];
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_ah_attr address = { .is_global = 1, .port_num = 1, .grh.sgid_index = 1 };
	struct ibv_srq_init_attr srq = { .attr = { 1, 1 } };
	struct ibv_device_attr device;

	ibv_query_device(context, &device);
	ibv_query_gid(context, 1, 1, &address.grh.dgid);
	EXHAUST(device.max_pd, ibv_alloc_pd(context), ibv_dealloc_pd);
	EXHAUST(device.max_cq, ibv_create_cq(context, 1, NULL, NULL, 0), ibv_destroy_cq);

	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, device.max_cqe, NULL, NULL, 0);
	struct ibv_qp_init_attr qp = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };

	EXHAUST(device.max_mr, ibv_reg_mr(pd, memory, sizeof(memory), 0), ibv_dereg_mr);
	EXHAUST(device.max_mw, ibv_alloc_mw(pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
	EXHAUST(device.max_ah, ibv_create_ah(pd, &address), ibv_destroy_ah);
	EXHAUST(device.max_srq, ibv_create_srq(pd, &srq), ibv_destroy_srq);
	EXHAUST(device.max_qp, ibv_create_qp(pd, &qp), ibv_destroy_qp);
	qp.cap.max_send_wr = (uint32_t)device.max_qp_wr + 1;
	return ibv_create_qp(pd, &qp) || ibv_create_cq(context, device.max_cqe + 1, NULL, NULL, 0);
}
