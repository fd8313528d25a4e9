/*
 * Two processes with many queue pairs between them, on one CQ, at the timeout that most programs
 * set.
 *
 *   busy writes COUNT    all keep writing; prints GB/s
 *   busy waiting COUNT   each has a send that finds no receive; prints the round trips a second
 *                        of one more, and then the share of a CPU that the waiting alone takes
 */
#include "queues.h"

#include "util/util.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define WRITE_BYTES (64 * KIB)
#define WRITES 60000
#define LEAST_IN_FLIGHT 128
#define ROUND_TRIPS 100000
#define USUAL_TIMEOUT 14

static struct ibv_qp **connect_many(const struct pair *pair, size_t count, uint32_t depth)
{
	struct ibv_qp **qps = need(calloc(count + 1, sizeof(void *)), "a list");

	MUST(ibv_resize_cq(pair->qp->send_cq, (int)(count * depth + LEAST_IN_FLIGHT)));
	for (size_t i = 0; i < count; i++) {
		qps[i] = make_qp(pair->qp->pd, pair->qp->send_cq, depth);
		connect_qp_within(qps[i],
				  pair_exchange(pair, (struct target){ .qpn = qps[i]->qp_num }).qpn,
				  USUAL_TIMEOUT);
	}
	return qps;
}

static void post_write(struct ibv_qp *qp, const struct ibv_mr *mr, struct target to)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, WRITE_BYTES, mr->lkey };
	struct ibv_send_wr *bad, wr = { (uintptr_t)qp,
					NULL,
					&sge,
					1,
					IBV_WR_RDMA_WRITE,
					IBV_SEND_SIGNALED,
					.wr.rdma = { to.address, to.rkey } };

	MUST(ibv_post_send(qp, &wr, &bad));
}

static void keep_writing(const struct pair *pair, const struct ibv_mr *mr, size_t count)
{
	uint32_t depth = (uint32_t)max_u64(LEAST_IN_FLIGHT / count, 1);
	struct ibv_qp **qps = connect_many(pair, count, depth);
	struct target to =
		pair_exchange(pair, (struct target){ (uintptr_t)mr->addr, .rkey = mr->rkey });
	double start_s = seconds_now();
	size_t posted = 0;

	while (!pair->is_child && posted < count * depth)
		post_write(qps[posted++ % count], mr, to);
	for (size_t done = 0; done < posted; done++) {
		struct ibv_qp *qp = to_pointer(await_completion(pair->qp->send_cq).wr_id);

		if (posted < WRITES) {
			post_write(qp, mr, to);
			posted++;
		}
	}
	if (!pair->is_child)
		printf("gb_per_s %f\n",
		       (double)(posted * WRITE_BYTES) / (seconds_now() - start_s) / 1e9);
	free(qps);
}

static void keep_waiting(const struct pair *pair, const struct ibv_mr *mr, size_t count)
{
	struct ibv_qp **qps = connect_many(pair, count, 1);

	post_receive(pair->qp, mr);
	pair_exchange(pair, (struct target){ 0 });
	for (size_t i = 0; !pair->is_child && i < count; i++)
		post_send(qps[i], mr);
	free(qps);

	double start_s = seconds_now();

	for (size_t i = 0; i < ROUND_TRIPS; i++) {
		if (!pair->is_child)
			post_send(pair->qp, mr);
		await_message(pair->qp->recv_cq);
		post_receive(pair->qp, mr);
		if (pair->is_child)
			post_send(pair->qp, mr);
	}
	if (pair->is_child)
		return;
	printf("round_trips %f\n", ROUND_TRIPS / (seconds_now() - start_s));

	clock_t before = clock();

	sleep(1);
	printf("cpu_share %f\n", (double)(clock() - before) / CLOCKS_PER_SEC);
}

int main(int argc, char **argv)
{
	size_t count = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
	bool writes = count && !strcmp(argv[1], "writes");

	if (!writes && (argc != 3 || strcmp(argv[1], "waiting") != 0))
		errx(2, "usage: busy writes|waiting COUNT");

	struct pair pair = pair_fork(LEAST_IN_FLIGHT);
	void *memory = memset(map_memory(WRITE_BYTES, MAP_PRIVATE), 1, WRITE_BYTES);

	(writes ? keep_writing
		: keep_waiting)(&pair, register_memory(pair.qp->pd, memory, WRITE_BYTES), count);
	pair_exchange(&pair, (struct target){ 0 });
	reap_children();
	return 0;
}
