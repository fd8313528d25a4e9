#include "workload.h"

#include "../unit/unit.h"

enum area { SOURCE, WRITTEN, READ, RECEIVED };

static size_t slot(enum area area, uint32_t number)
{
	return 8 + ((size_t)area * REQUESTS + number) * SLOT_BYTES;
}

static bool takes_receive(const struct planned *planned)
{
	return opcodes[planned->opcode].takes_receive;
}

static void post_receives(struct workload *w, uint32_t count)
{
	for (; count && w->receive_posted < REQUESTS; w->receive_posted++) {
		if (!takes_receive(&w->plan[w->receive_posted]))
			continue;
		node_post_receive(
			w->peer, w->receive_posted,
			node_slice(w->peer, slot(RECEIVED, w->receive_posted), SLOT_BYTES));
		count--;
	}
}

void workload_init(struct workload *w, struct node *own, struct node *peer, bool is_iwarp,
		   uint64_t *random)
{
	static const enum ibv_wr_opcode kinds[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						    IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
						    IBV_WR_ATOMIC_FETCH_AND_ADD };

	*w = (struct workload){ own, peer, is_iwarp };
	for (uint32_t i = 0; i < REQUESTS; i++) {
		struct planned *planned = &w->plan[i];
		uint32_t shape = random_below(random, 16);

		planned->opcode = kinds[random_below(random, ARRAY_SIZE(kinds))];
		planned->length = planned->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8
				  : shape == 0 ? SLOT_BYTES - random_below(random, 8000)
				  : shape < 4  ? 256 * random_below(random, 17)
					       : random_below(random, 3000);

		uint8_t *source = planned->opcode == IBV_WR_RDMA_READ
					  ? peer->memory + slot(WRITTEN, i)
					  : own->memory + slot(SOURCE, i);

		for (uint32_t at = 0; at < planned->length; at++)
			source[at] = (uint8_t)(1 + random_below(random, 255));
	}
	if (is_iwarp)
		post_receives(w, REQUESTS);
}

static void post(struct workload *w, uint64_t *random)
{
	uint32_t number = w->posted++;
	const struct planned *planned = &w->plan[number];
	bool comes_back = opcodes[planned->opcode].fills_buffers;
	uint32_t first = comes_back && w->is_iwarp ? planned->length
						   : random_below(random, planned->length + 1);
	size_t local = slot(comes_back ? READ : SOURCE, number);
	struct ibv_sge sges[] = { node_slice(w->own, local, first),
				  node_slice(w->own, local + first, planned->length - first) };
	bool is_atomic = planned->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	struct request request = { number,
				   sges,
				   .opcode = (uint8_t)planned->opcode,
				   .flags = random_below(random, 10) ? 0 : IBV_SEND_FENCE,
				   .num_sge = first < planned->length ? 2 : 1,
				   .immediate = number,
				   .remote = { is_atomic ? 0 : slot(WRITTEN, number),
					       w->peer->mr->key, .compare_add = 1 } };

	assert_int_equal(front_post(w->own->qp, request), 0);
}

static void check_bytes(const uint8_t *found, const uint8_t *wanted, uint32_t length)
{
	assert_true(!memcmp(found, wanted, length) && !found[length]);
}

/* The target is then cleared, so that a packet which is placed a second time shows. */
static void check_written(const struct workload *w, uint32_t number)
{
	uint8_t *target = w->peer->memory + slot(WRITTEN, number);

	check_bytes(target, w->own->memory + slot(SOURCE, number), w->plan[number].length);
	memset(target, 0, w->plan[number].length);
}

static void check_completion(struct workload *w, const struct ibv_wc *wc)
{
	uint32_t number = w->completed++;
	const struct planned *planned = &w->plan[number];
	const uint8_t *result = w->own->memory + slot(READ, number);
	uint64_t original;

	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	assert_int_equal(wc->wr_id, number);
	assert_int_equal(wc->opcode, opcodes[planned->opcode].completion);
	memcpy(&original, result, sizeof(original));
	if (planned->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		assert_int_equal(original, w->adds++);
	else if (planned->opcode == IBV_WR_RDMA_READ)
		check_bytes(result, w->peer->memory + slot(WRITTEN, number), planned->length);
	else if (planned->opcode == IBV_WR_RDMA_WRITE && !w->is_iwarp)
		check_written(w, number);
}

static void skip_to_receive(struct workload *w)
{
	while (w->received < REQUESTS && !takes_receive(&w->plan[w->received]))
		w->received++;
}

static void check_arrival(struct workload *w, const struct ibv_wc *wc)
{
	uint32_t number = w->received++;

	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	assert_int_equal(wc->wr_id, number);
	assert_int_equal(wc->byte_len, w->plan[number].length);
	if (w->plan[number].opcode == IBV_WR_SEND) {
		check_bytes(w->peer->memory + slot(RECEIVED, number),
			    w->own->memory + slot(SOURCE, number), wc->byte_len);
		return;
	}
	assert_int_equal(wc->imm_data, number);
	check_written(w, number);
}

bool workload_step(struct workload *w, uint64_t *random)
{
	struct ibv_wc wc;

	for (uint32_t count = random_below(random, 4);
	     count && w->posted < REQUESTS && w->posted - w->completed < NODE_DEPTH; count--)
		post(w, random);
	if (!random_below(random, 16))
		post_receives(w, 1 + random_below(random, 8));
	while (cq_poll(w->own->send_cq, 1, &wc))
		check_completion(w, &wc);
	for (skip_to_receive(w); cq_poll(w->peer->recv_cq, 1, &wc); skip_to_receive(w))
		check_arrival(w, &wc);
	return w->completed == REQUESTS && w->received == REQUESTS;
}

void workload_check(const struct workload *w)
{
	static const uint8_t zeros[SLOT_BYTES];
	struct ibv_wc wc;

	assert_true(!cq_poll(w->own->send_cq, 1, &wc) && !cq_poll(w->peer->recv_cq, 1, &wc));
	assert_int_equal(*(const uint64_t *)w->peer->memory, w->adds);
	for (uint32_t i = 0; i < REQUESTS; i++) {
		if (w->plan[i].opcode == IBV_WR_RDMA_WRITE && w->is_iwarp)
			check_written(w, i);
		if (w->plan[i].opcode != IBV_WR_RDMA_READ)
			check_bytes(w->peer->memory + slot(WRITTEN, i), zeros, w->plan[i].length);
	}
}
