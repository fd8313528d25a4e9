/* Sends and receives on connected queue pairs. */
#include "link.h"
#include "path.h"

#include <pthread.h>

static const size_t sizes[] = { 0,   1,	  7,   8,    17,   40,	  41,
				104, 256, 257, 4096, 4097, 65536, 3 * MIB + 5 };

static void send_every_size(struct side *side, struct shape shape)
{
	shape.bytes = 4 * MIB;

	struct link link = link_up(side, shape);

	/* Nothing holds UC's packets back, so a long message may overflow the socket. */
	size_t count = COUNT(sizes) - (shape.type == IBV_QPT_UC && by_packets());

	for (uint32_t i = 0; i < count; i++) {
		if (side->is_a) {
			fill(link.buffer + 3, sizes[i], i);
			meet(side);
			assert_int_equal(send_slice(&link, 3, sizes[i]), IBV_WC_SUCCESS);
			continue;
		}
		memset(link.buffer, 0xee, sizes[i] + 200);
		post_receive(&link, i, slice(&link, 9, sizes[i] + 100));
		meet(side);

		struct ibv_wc wc = expect_completion(link.recv_cq, i, IBV_WC_SUCCESS);

		assert_int_equal(wc.opcode, IBV_WC_RECV);
		assert_int_equal(wc.byte_len, sizes[i]);
		assert_int_equal(wc.qp_num, link.qp->qp_num);
		assert_int_equal(wc.wc_flags, 0);
		check_all(link.buffer, 9, 0xee);
		check_filled(link.buffer + 9, sizes[i], i);
		check_all(link.buffer + 9 + sizes[i], 100, 0xee);
	}
	meet(side);
	link_destroy(&link);
}

PAIR_TEST(send_rc_of_every_size)
{
	send_every_size(side, (struct shape){ 0 });
}

PAIR_TEST(send_uc_of_every_size)
{
	send_every_size(side, (struct shape){ .type = IBV_QPT_UC });
}

PAIR_TEST(send_to_srq_of_every_size)
{
	send_every_size(side, (struct shape){ .srq = true });
}

PAIR_TEST(send_gathers_and_scatters)
{
	struct link link = link_up(side, (struct shape){ 0 });

	for (size_t unit = 5; unit <= 5000; unit *= 10) {
		struct ibv_sge gather[] = { slice(&link, 0, unit), slice(&link, 7, 0),
					    slice(&link, unit, 2 * unit) };
		struct ibv_sge scatter[] = { slice(&link, 30000, 2 * unit), slice(&link, 0, 1),
					     slice(&link, 1, 2 * unit) };
		struct ibv_send_wr wr =
			request(&link, is_iwarp() ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM, gather,
				link.peer.memory);
		struct ibv_recv_wr receive = { .sg_list = scatter, .num_sge = 3 }, *bad;

		wr.num_sge = 3;
		wr.imm_data = htobe32(0xfeedface);
		if (side->is_a) {
			fill(link.buffer, 3 * unit, 1);
			pace(side);
			post(&link, &wr);
			assert_int_equal(expect_completion(link.send_cq, 0, IBV_WC_SUCCESS).opcode,
					 IBV_WC_SEND);
			continue;
		}
		assert_int_equal(ibv_post_recv(link.qp, &receive, &bad), 0);
		pace(side);

		struct ibv_wc wc = expect_completion(link.recv_cq, 0, IBV_WC_SUCCESS);

		assert_int_equal(wc.wc_flags, is_iwarp() ? 0 : IBV_WC_WITH_IMM);
		assert_int_equal(be32toh(wc.imm_data), is_iwarp() ? 0 : 0xfeedface);
		memcpy(link.buffer + 30000 + 2 * unit, link.buffer, unit);
		check_filled(link.buffer + 30000, 3 * unit, 1);
	}
}

PAIR_TEST(send_inline_data_is_taken_when_posted)
{
	needs_infiniband("RNR retry");

	struct link link = link_up(side, (struct shape){ 0 });
	uint8_t data[200];
	struct ibv_sge sge = { (uintptr_t)data, sizeof(data), 0xbad };
	struct ibv_send_wr wr = request(&link, IBV_WR_SEND, &sge, link.peer.memory);

	wr.send_flags |= IBV_SEND_INLINE;
	for (uint32_t i = 0; side->is_a && i < 3; i++) {
		fill(data, sizeof(data), i);
		post(&link, &wr);
		memset(data, 0, sizeof(data));
	}
	meet(side); /* the sends have had to wait */
	for (uint32_t i = 0; !side->is_a && i < 3; i++) {
		post_receive(&link, i, slice(&link, 0, 256));
		expect_completion(link.recv_cq, i, IBV_WC_SUCCESS);
		check_filled(link.buffer, sizeof(data), i);
	}
}

/* A is blocked in a socket read, so only the library's own thread can send it. */
PAIR_TEST(send_that_waits_goes_when_a_receive_is_posted)
{
	needs_infiniband("RNR retry");

	for (int srq = 0; srq < 2; srq++) {
		struct link link = link_up(side, (struct shape){ .srq = srq });
		struct ibv_sge sge = slice(&link, 0, 5000);
		struct ibv_send_wr wr = request(&link, IBV_WR_SEND, &sge, link.peer.memory);

		if (side->is_a) {
			fill(link.buffer, 5000, 2);
			post(&link, &wr);
			expect_empty(link.send_cq);
		}
		meet(side);
		if (!side->is_a) {
			post_receive(&link, 1, sge);
			expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
			check_filled(link.buffer, 5000, 2);
		}
		meet(side);
		if (side->is_a)
			expect_completion(link.send_cq, 0, IBV_WC_SUCCESS);
	}
}

PAIR_TEST(send_holds_back_the_requests_behind_it)
{
	needs_infiniband("RNR retry");

	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_sge sge = slice(&link, 0, 8);
	struct ibv_send_wr write =
		request(&link, IBV_WR_RDMA_WRITE, &sge, offset_by(link.peer.memory, 64));
	struct ibv_send_wr wr = request(&link, IBV_WR_SEND, &sge, link.peer.memory);

	write.wr_id = 2;
	write.send_flags |= IBV_SEND_FENCE;
	wr.next = &write;
	if (side->is_a) {
		fill(link.buffer, 8, 3);
		post(&link, &wr);
	}
	meet(side);
	if (side->is_a) {
		expect_completion(link.send_cq, 0, IBV_WC_SUCCESS);
		expect_completion(link.send_cq, 2, IBV_WC_SUCCESS);
	} else {
		check_all(link.buffer + 64, 8, 0);
		post_receive(&link, 1, sge);
	}
	meet(side);
	if (!side->is_a)
		check_filled(link.buffer + 64, 8, 3);
}

#define STREAM_MESSAGES 20000
#define STREAM_DEPTH 32
#define STREAM_SLOT (6 * KIB)

static size_t stream_size(uint64_t *random)
{
	uint32_t choice = next_random(random);

	return (choice >> 8) % (choice % 8 ? 300 : STREAM_SLOT);
}

static void stream_out(struct side *side, const struct link *link, uint64_t random)
{
	for (uint32_t i = 0; i < STREAM_MESSAGES + STREAM_DEPTH; i++) {
		size_t offset = i % STREAM_DEPTH * STREAM_SLOT;
		struct ibv_sge sge = slice(link, offset, stream_size(&random));
		struct ibv_send_wr wr = request(link, IBV_WR_SEND, &sge, link->peer.memory);

		if (i >= STREAM_DEPTH)
			expect_completion(link->send_cq, i - STREAM_DEPTH, IBV_WC_SUCCESS);
		wr.wr_id = i;
		fill(link->buffer + offset, sge.length, i);
		if (i < STREAM_MESSAGES && i % STREAM_DEPTH == 0)
			pace(side);
		if (i < STREAM_MESSAGES)
			post(link, &wr);
	}
}

static void stream_in(struct side *side, const struct link *link, uint64_t random)
{
	for (uint32_t i = 0; i < STREAM_DEPTH; i++)
		post_receive(link, i, slice(link, i * STREAM_SLOT, STREAM_SLOT));
	for (uint32_t i = 0; i < STREAM_MESSAGES; i++) {
		size_t offset = i % STREAM_DEPTH * STREAM_SLOT, size = stream_size(&random);

		if (i % STREAM_DEPTH == 0)
			pace(side);
		assert_int_equal(expect_completion(link->recv_cq, i, IBV_WC_SUCCESS).byte_len,
				 size);
		check_filled(link->buffer + offset, size, i);
		post_receive(link, i + STREAM_DEPTH, slice(link, offset, STREAM_SLOT));
	}
}

PAIR_TEST(send_stream_of_random_sizes_arrives_once_and_in_order)
{
	for (uint64_t seed = 1; seed <= 2; seed++) {
		struct link link =
			link_up(side, (struct shape){ .bytes = STREAM_DEPTH * STREAM_SLOT,
						      .depth = STREAM_DEPTH,
						      .srq = seed == 2 });

		(side->is_a ? stream_out : stream_in)(side, &link, seed);
		meet(side);
		link_destroy(&link);
	}
}

/* More messages than a ring holds, while the receiver makes no call. */
PAIR_TEST(send_is_acknowledged_without_the_receiver_polling)
{
	enum { DEPTH = 20000 };
	struct link link =
		link_up(side, (struct shape){ .depth = DEPTH, .bytes = DEPTH * sizeof(uint32_t) });
	uint32_t *words = (uint32_t *)link.buffer;

	for (uint32_t i = 0; !side->is_a && i < DEPTH; i++)
		post_receive(&link, i, slice(&link, i * sizeof(i), sizeof(i)));
	meet(side);
	for (uint32_t i = 0; side->is_a && i < DEPTH; i++) {
		words[0] = i;
		assert_int_equal(send_slice(&link, 0, sizeof(i)), IBV_WC_SUCCESS);
	}
	meet(side);
	for (uint32_t i = 0; !side->is_a && i < DEPTH; i++) {
		expect_completion(link.recv_cq, i, IBV_WC_SUCCESS);
		assert_int_equal(words[i], i);
	}
}

PAIR_TEST(send_is_in_place_once_its_region_is_deregistered)
{
	struct link link = link_up(side, (struct shape){ 0 });
	uint8_t *memory = new_pages(PAGE);
	struct ibv_mr *mr = register_memory(&link, memory, PAGE, IBV_ACCESS_LOCAL_WRITE);

	post_receive(&link, 1, (struct ibv_sge){ (uintptr_t)memory, 64, mr->lkey });
	pace(side);
	fill(link.buffer, 16, 4);
	assert_int_equal(send_slice(&link, 0, 16), IBV_WC_SUCCESS);
	meet(side);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	check_filled(memory, 16, 4);
	memset(memory, 0, 16);
	expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	check_all(memory, 16, 0);
}

PAIR_TEST(send_on_uc_without_a_receive_is_dropped)
{
	struct link link = link_up(side, (struct shape){ .type = IBV_QPT_UC });
	unsigned long long before = receive_drops();

	meet(side);
	assert_int_equal(send_slice(&link, 0, 10), IBV_WC_SUCCESS);
	meet(side);
	await_receive_drops(before + 2);
	post_receive(&link, 1, slice(&link, 100, 100));
	meet(side);
	assert_int_equal(send_slice(&link, 0, 20), IBV_WC_SUCCESS);
	assert_int_equal(expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS).byte_len, 20);
}

PAIR_TEST(send_queue_places_are_freed_by_polling)
{
	struct link link = link_up(side, (struct shape){ .depth = 4 });
	struct ibv_sge sge = slice(&link, 0, 8);
	struct ibv_send_wr wr = request(&link, IBV_WR_RDMA_WRITE, &sge, link.peer.memory),
			   *bad = NULL;

	for (wr.wr_id = 0; wr.wr_id < 4; wr.wr_id++) {
		wr.send_flags = wr.wr_id == 2 ? IBV_SEND_SIGNALED : 0;
		post(&link, &wr);
	}
	assert_int_equal(ibv_post_send(link.qp, &wr, &bad), ENOMEM);
	assert_ptr_equal(bad, &wr);
	expect_completion(link.send_cq, 2, IBV_WC_SUCCESS);
	expect_empty(link.send_cq);
	for (int i = 0; i < 3; i++)
		post(&link, &wr);
	assert_int_equal(ibv_post_send(link.qp, &wr, &bad), ENOMEM);
}

enum { THREADS = 4, THREAD_MESSAGES = 3000 };

struct sender {
	const struct link *link;
	uint32_t number;
};

static void *send_numbers(void *argument)
{
	const struct sender *sender = argument;

	for (uint32_t i = 0; i < THREAD_MESSAGES; i++) {
		uint32_t message[] = { sender->number, i };
		struct ibv_sge sge = { (uintptr_t)message, sizeof(message), 0 };
		struct ibv_send_wr wr =
			request(sender->link, IBV_WR_SEND, &sge, sender->link->peer.memory);

		wr.send_flags |= IBV_SEND_INLINE;
		post(sender->link, &wr);
		expect_completion(sender->link->send_cq, 0, IBV_WC_SUCCESS);
	}
	return NULL;
}

PAIR_TEST(send_from_many_threads_on_one_queue_pair)
{
	enum { MESSAGES = THREADS * THREAD_MESSAGES };
	struct link link =
		link_up(side, (struct shape){ .depth = MESSAGES, .bytes = 8UL * MESSAGES });
	uint32_t posted = 0;
	struct sender senders[THREADS];
	pthread_t threads[THREADS];
	uint32_t expected[THREADS] = { 0 };

	for (; is_iwarp() && posted < MESSAGES; posted++)
		post_receive(&link, posted, slice(&link, 8UL * posted, 8));
	pace(side);
	for (uint32_t i = 0; side->is_a && i < THREADS; i++) {
		senders[i] = (struct sender){ &link, i };
		assert_int_equal(pthread_create(&threads[i], NULL, send_numbers, &senders[i]), 0);
	}
	for (uint32_t i = 0; side->is_a && i < THREADS; i++)
		pthread_join(threads[i], NULL);
	for (uint32_t i = 0; !side->is_a && i < MESSAGES; i++) {
		const uint32_t *message = (const uint32_t *)(link.buffer + 8UL * i);

		if (i >= posted)
			post_receive(&link, i, slice(&link, 8UL * i, 8));
		expect_completion(link.recv_cq, i, IBV_WC_SUCCESS);
		assert_int_equal(message[1], expected[message[0] % THREADS]++);
	}
}

PAIR_TEST(send_batch_by_the_wr_calls)
{
	struct link link = link_up(side, (struct shape){ .extended = true });
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(link.qp);
	uint8_t data[30];
	uint64_t word = 0x1122334455667788;

	post_receive(&link, 7, slice(&link, 1000, 100));
	fill(data, sizeof(data), 5);
	fill(link.buffer, 500, 6);
	meet(side);

	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_abort(qp);

	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, link.buffer, on_mlx5() ? 1024 : 257);
	assert_int_equal(ibv_wr_complete(qp), on_mlx5() ? ENOMEM : EINVAL);

	ibv_wr_start(qp);
	qp->wr_flags = 0;
	ibv_wr_rdma_write(qp, link.peer.memory.rkey, link.peer.memory.address + 2000);
	ibv_wr_set_sge(qp, link.mr->lkey, (uintptr_t)link.buffer, 500);
	ibv_wr_rdma_write(qp, link.peer.memory.rkey, link.peer.memory.address + 3000);
	ibv_wr_set_inline_data(qp, &word, sizeof(word));
	qp->wr_id = 9;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (is_iwarp())
		ibv_wr_rdma_write_imm(qp, link.peer.memory.rkey, link.peer.memory.address + 1000,
				      42);
	else
		ibv_wr_send_imm(qp, 42);
	ibv_wr_set_inline_data_list(qp, 2,
				    (struct ibv_data_buf[]){ { data, 10 }, { data + 10, 20 } });
	assert_int_equal(ibv_wr_complete(qp), 0);

	expect_completion(link.send_cq, 9, IBV_WC_SUCCESS);
	expect_empty(link.send_cq);
	assert_int_equal(expect_completion(link.recv_cq, 7, IBV_WC_SUCCESS).imm_data, 42);
	check_filled(link.buffer + 1000, sizeof(data), 5);
	check_filled(link.buffer + 2000, 500, 6);
	assert_memory_equal(link.buffer + 3000, &word, sizeof(word));
}

SOLO_TEST(send_between_two_queue_pairs_of_one_process)
{
	struct link first = link_create((struct shape){ 0 }),
		    second = link_create((struct shape){ 0 });

	link_connect_both(&first, &second);
	fill(first.buffer, 9000, 7);
	post_receive(&second, 1, slice(&second, 0, 9000));
	assert_int_equal(send_slice(&first, 0, 9000), IBV_WC_SUCCESS);
	expect_completion(second.recv_cq, 1, IBV_WC_SUCCESS);
	check_filled(second.buffer, 9000, 7);
}
