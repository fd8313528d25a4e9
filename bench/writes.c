/* The rate of 8-byte RDMA writes from a loop that does nothing else, unlike perftest's. */
#include "queues.h"

#include "util/util.h"

#include <stdio.h>
#include <sys/mman.h>

#define WRITES 20000000
#define SIGNAL_EVERY 64
#define REGION_BYTES 4096

int main(void)
{
	struct pair pair = pair_fork(SIGNAL_EVERY);
	struct ibv_qp *qp = pair.qp;
	struct ibv_mr *mr =
		register_memory(qp->pd, map_memory(REGION_BYTES, MAP_PRIVATE), REGION_BYTES);
	struct target memory =
		pair_exchange(&pair, (struct target){ (uintptr_t)mr->addr, .rkey = mr->rkey });
	struct ibv_sge sge = { (uintptr_t)mr->addr, sizeof(uint64_t), mr->lkey };
	struct ibv_send_wr *bad,
		wr = { 0, NULL, &sge, 1, IBV_WR_RDMA_WRITE, .wr.rdma.rkey = memory.rkey };
	double start_s = seconds_now();

	if (!pair.is_child) {
		reap_children();
		return 0;
	}
	for (uint32_t i = 1; i <= WRITES; i++) {
		wr.wr.rdma.remote_addr = memory.address + i * CACHE_LINE % REGION_BYTES;
		wr.send_flags = i % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED;
		MUST(ibv_post_send(qp, &wr, &bad));
		if (wr.send_flags)
			await_completion(qp->send_cq);
	}
	printf("per_second %f\n", WRITES / (seconds_now() - start_s));
	return 0;
}
