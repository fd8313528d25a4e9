/* Threads that share the library's locks, rings and keys. */
#include "link.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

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

enum { SHARERS = 4, PHASES = 150, BURST = 8, RECEIVES = 2 * SHARERS * BURST };

/* The buffer has a counter, then a slot for each receive, then two for each thread. */
static struct {
	struct link link;
	struct side *side;
	pthread_barrier_t barrier;
	_Atomic uint32_t received, completed[SHARERS], next_number;
	_Atomic bool has_come[SHARERS * PHASES * BURST], has_counted[SHARERS * PHASES * BURST];
} shared;

static size_t slot_at(size_t number)
{
	return (1 + number) * SLOT;
}

static void take_any_completion(void)
{
	const struct link *link = &shared.link;
	struct ibv_wc wc;
	uint32_t serial;

	if (!ibv_poll_cq(link->recv_cq, 1, &wc)) {
		sched_yield();
		return;
	}
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	if (wc.opcode != IBV_WC_RECV) {
		shared.completed[wc.wr_id]++;
		return;
	}
	memcpy(&serial, link->buffer + slot_at(wc.wr_id), sizeof(serial));
	check_filled(link->buffer + slot_at(wc.wr_id) + sizeof(serial),
		     wc.byte_len - sizeof(serial), serial);
	assert_false(atomic_exchange(&shared.has_come[serial], true));
	post_receive(link, wc.wr_id, slice(link, slot_at(wc.wr_id), SLOT));
	shared.received++;
}

static void send_and_count(uint32_t number, uint32_t serial)
{
	const struct link *link = &shared.link;
	size_t offset = slot_at(RECEIVES + 2 * number);
	struct ibv_sge message =
		slice(link, offset, sizeof(serial) + serial * 37 % (serial % 4 ? 100 : 8000));
	struct ibv_sge count = slice(link, offset + SLOT, sizeof(uint64_t));
	struct ibv_send_wr send = request(link, IBV_WR_SEND, &message, link->peer.memory);
	struct ibv_send_wr add =
		request(link, IBV_WR_ATOMIC_FETCH_AND_ADD, &count, link->peer.memory);
	uint32_t goal = shared.completed[number] + 2;

	send.wr_id = add.wr_id = number;
	memcpy(link->buffer + offset, &serial, sizeof(serial));
	fill(link->buffer + offset + sizeof(serial), message.length - sizeof(serial), serial);
	post(link, &send);
	assert_int_equal(ibv_req_notify_cq(link->recv_cq, 1), 0);
	post(link, &add);
	while (shared.completed[number] != goal)
		take_any_completion();
	assert_false(atomic_exchange(
		&shared.has_counted[*(uint64_t *)(link->buffer + offset + SLOT)], true));
}

/* The sides meet after each phase, so that no message lacks a receive. */
static void *share(void *unused)
{
	uint32_t number = shared.next_number++;

	for (uint32_t phase = 0; phase < PHASES; phase++) {
		for (uint32_t i = 0; i < BURST; i++)
			send_and_count(number, (phase * SHARERS + number) * BURST + i);
		assert_int_equal(state_of(shared.link.qp), IBV_QPS_RTS);
		assert_int_equal(ibv_modify_srq(shared.link.srq,
						&(struct ibv_srq_attr){ .srq_limit = 1 },
						IBV_SRQ_LIMIT),
				 0);
		while (shared.received < (phase + 1) * SHARERS * BURST)
			take_any_completion();
		if (pthread_barrier_wait(&shared.barrier))
			meet(shared.side);
		pthread_barrier_wait(&shared.barrier);
	}
	return unused;
}

PAIR_TEST(threads_share_one_queue_pair_cq_and_srq)
{
	struct link *link = &shared.link;
	pthread_t threads[SHARERS];

	*link = link_create((struct shape){ .bytes = slot_at(RECEIVES + 2 * SHARERS),
					    .depth = RECEIVES,
					    .srq = true,
					    .channel = true });
	link->send_cq = link->recv_cq;
	link_renew_qp(link);
	for (size_t i = 0; i < RECEIVES; i++)
		post_receive(link, i, slice(link, slot_at(i), SLOT));
	link_connect_sides(side, link);
	shared.side = side;
	pthread_barrier_init(&shared.barrier, NULL, SHARERS);
	for (size_t i = 0; i < SHARERS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, share, NULL), 0);
	for (size_t i = 0; i < SHARERS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(shared.received, SHARERS * PHASES * BURST);
}
