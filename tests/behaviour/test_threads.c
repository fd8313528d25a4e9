/* Threads that share the library's locks, lanes and keys. */
#include "link.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { WORKERS = 3, TURNS = 3000, SLOT = 8192 };

struct worker {
	struct link link;
	size_t offset;
	_Atomic uint32_t received;
};

static struct worker workers[WORKERS];
static _Atomic bool finished;

/* Any thread may poll any worker's message, and posts the next receive for it. */
static void poll_shared_cq(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	if (!ibv_poll_cq(cq, 1, &wc))
		return;

	struct worker *worker = &workers[wc.wr_id];
	size_t offset = worker->offset + SLOT;

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	check_filled(worker->link.buffer + offset, wc.byte_len, worker->received++);
	post_receive(&worker->link, wc.wr_id, slice(&worker->link, offset, SLOT));
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	const struct link *link = &worker->link;
	uint64_t random = worker->offset;
	struct ibv_wc wc;

	for (uint32_t turn = 0; turn < TURNS; turn++) {
		struct ibv_sge sge =
			slice(link, worker->offset, next_random(&random) % (turn % 4 ? 100 : SLOT));
		struct ibv_send_wr wr = request(link, IBV_WR_SEND, &sge, link->peer.memory);

		fill(link->buffer + worker->offset, sge.length, turn);
		post(link, &wr);
		while (!ibv_poll_cq(link->send_cq, 1, &wc)) {
			poll_shared_cq(link->recv_cq);
			sched_yield();
		}
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	}
	while (worker->received < TURNS) {
		poll_shared_cq(link->recv_cq);
		sched_yield();
	}
	return NULL;
}

static void do_nothing(void *unused)
{
	(void)unused;
}

/* Each of these takes locks from the workers, or cancels their visits. */
static void *disturb(void *argument)
{
	struct link link = *(const struct link *)argument;

	for (int turn = 0; !finished; turn++) {
		struct ibv_mr *mr =
			register_memory(&link, link.buffer, link.shape.bytes, ALL_RIGHTS);

		link.qp = link_new_qp(&link);
		link_to_init(&link);
		link_connect_to(&link, &link.own);
		post_receive(&link, 0, (struct ibv_sge){ (uintptr_t)link.buffer, 8, mr->lkey });
		assert_int_equal(ibv_destroy_qp(link.qp), 0);
		assert_int_equal(ibv_dereg_mr(mr), 0);
		assert_int_equal(ibv_resize_cq(link.recv_cq, 16 << turn % 4), 0);
		if (turn % 64 == 0)
			in_child(do_nothing, NULL);
		usleep(100);
	}
	return NULL;
}

PAIR_TEST(threads_share_a_cq_while_objects_come_and_go)
{
	needs_infiniband("RNR retry");

	struct link link = link_create((struct shape){ 0 });
	pthread_t threads[WORKERS], disturber;

	for (size_t i = 0; i < WORKERS; i++) {
		struct worker *worker = &workers[i];

		worker->link = link;
		worker->link.send_cq = ibv_create_cq(link.context, 4, NULL, NULL, 0);
		worker->link.qp = link_new_qp(&worker->link);
		worker->offset = 2 * i * SLOT;
		link_reconnect(side, &worker->link);
		post_receive(&worker->link, i, slice(&link, worker->offset + SLOT, SLOT));
	}
	assert_int_equal(pthread_create(&disturber, NULL, disturb, &link), 0);
	for (size_t i = 0; i < WORKERS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
	for (size_t i = 0; i < WORKERS; i++)
		pthread_join(threads[i], NULL);
	finished = true;
	pthread_join(disturber, NULL);
}
