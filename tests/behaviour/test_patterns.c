/* How NCCL, Valkey and SPDK use verbs. No package of theirs can run here with RDMA. */
#include "link.h"
#include "path.h"

#include <endian.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#define ROUNDS 100

static void *await_async_event(void *context)
{
	struct ibv_async_event event;

	ibv_get_async_event(context, &event);
	abort();
}

struct slot {
	struct target buffer;
	uint8_t padding[40];
	_Atomic uint64_t round;
};

/*
 * The receiver writes each buffer's address into the sender's memory, which the sender polls. Data
 * is an unsignalled write, and then an empty one with an immediate. A read through a queue pair
 * that is connected to itself flushes it.
 */
PAIR_TEST(pattern_of_nccl)
{
	needs_infiniband("a write with immediate");

	struct link link = link_up(side, (struct shape){ 0 }), flush = link;
	uint8_t *data = new_pages(MIB);
	pthread_t watcher;

	assert_int_equal(pthread_create(&watcher, NULL, await_async_event, link.context), 0);
	assert_int_equal(ibv_reg_dmabuf_mr(link.pd, 0, 0, 0, -1, 0) ? 0 : errno, EOPNOTSUPP);
	flush.qp = link_new_qp(&link);
	flush.own.qpn = flush.qp->qp_num;
	link_to_init(&flush);
	link_connect_to(&flush, &flush.own);

	struct ibv_mr *mr = ibv_reg_mr_iova2(link.pd, data, MIB, (uintptr_t)data,
					     ALL_RIGHTS | IBV_ACCESS_RELAXED_ORDERING);
	struct slot *slot = (struct slot *)link.buffer;

	for (uint32_t round = 1; round <= ROUNDS; round++) {
		struct ibv_sge sge = { (uintptr_t)data, round * 10007, mr->lkey };

		if (side->is_a) {
			for (uint64_t start = now_ms(); slot->round != round; sched_yield())
				assert_true(now_ms() - start < PATIENCE_MS);
			fill(data, sge.length, round);

			struct ibv_send_wr bulk =
				request(&link, IBV_WR_RDMA_WRITE, &sge, slot->buffer);
			struct ibv_send_wr last = { .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
						    .send_flags = IBV_SEND_SIGNALED,
						    .imm_data = sge.length };

			bulk.send_flags = 0;
			bulk.next = &last;
			post(&link, &bulk);
			expect_completion(link.send_cq, 0, IBV_WC_SUCCESS);
			continue;
		}

		struct slot offer = { { sge.addr, mr->rkey }, .round = round };
		struct ibv_sge inlined = { (uintptr_t)&offer, sizeof(offer) };
		struct ibv_send_wr wr =
			request(&link, IBV_WR_RDMA_WRITE, &inlined, link.peer.memory);
		struct ibv_recv_wr empty = { round }, *bad;

		assert_int_equal(ibv_post_recv(link.qp, &empty, &bad), 0);
		wr.send_flags = IBV_SEND_INLINE | (round % 32 ? 0 : IBV_SEND_SIGNALED);
		post(&link, &wr);
		assert_int_equal(expect_completion(link.recv_cq, round, 0).imm_data, sge.length);
		if (round % 32 == 0)
			assert_int_equal(next_completion(link.send_cq).status, 0);
		assert_int_equal(
			perform(&flush, IBV_WR_RDMA_READ, slice(&link, 0, 1), offer.buffer), 0);
		check_filled(data, sge.length, round);
	}
	meet(side);
}

static void save_snapshot(void *data)
{
	check_filled(data, 1000, ROUNDS / 2);
}

/*
 * A byte stream of writes with immediate, driven by an event loop on a channel that does not block.
 * Buffers are kept from core dumps, the server forks in the middle, and it acknowledges an event
 * for each completion, which is more than it got.
 */
PAIR_TEST(pattern_of_valkey)
{
	needs_infiniband("a write with immediate");

	struct link link = link_up(side, (struct shape){ .channel = true });
	uint8_t *stream = new_pages(MIB);

	assert_int_equal(madvise(stream, MIB, MADV_DONTDUMP), 0);
	assert_int_equal(fcntl(link.channel->fd, F_SETFL, O_NONBLOCK), 0);
	assert_int_equal(ibv_req_notify_cq(link.recv_cq, 0), 0);

	struct ibv_mr *mr = register_memory(&link, stream, MIB, ALL_RIGHTS);

	post_receive(&link, 1, slice(&link, 2000, 32));

	struct target theirs = share_region(side, mr);

	for (size_t turn = 0; turn < 2 * (size_t)ROUNDS; turn++) {
		uint32_t round = (uint32_t)turn / 2;
		size_t at = turn / 2 * 1000;
		struct ibv_cq *cq;
		void *context;

		if (turn % 2 == side->is_a) {
			struct ibv_sge sge = slice(&link, 0, 1000);
			struct ibv_send_wr wr = request(&link, IBV_WR_RDMA_WRITE_WITH_IMM, &sge,
							offset_by(theirs, at));

			fill(link.buffer, 1000, round);
			wr.imm_data = htobe32(1000);
			post(&link, &wr);
			assert_int_equal(next_completion(link.send_cq).status, 0);
			continue;
		}
		assert_true(becomes_readable(link.channel->fd, PATIENCE_MS));
		assert_int_equal(ibv_get_cq_event(link.channel, &cq, &context), 0);
		assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
		assert_int_equal(expect_completion(cq, 1, 0).imm_data, htobe32(1000));
		/* It acknowledges too many, after which the stock libibverbs never destroys the CQ.
		 */
		ibv_ack_cq_events(cq, on_mlx5() ? 1 : 2);
		check_filled(stream + at, 1000, round);
		post_receive(&link, 1, slice(&link, 2000, 32));
		if (side->is_a && round == ROUNDS / 2)
			in_child(save_snapshot, stream + at);
	}
	meet(side);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	link_destroy(&link);
}

/*
 * An NVMe-oF target takes commands from an SRQ, and fetches a write's data into a list of buffers.
 * It answers a read with an unsignalled write and a send. It frees a queue pair only after the
 * event that says that no receive is left with it.
 */
PAIR_TEST(pattern_of_spdk)
{
	struct link link = link_up(side, (struct shape){ .srq = side->is_a });
	struct ibv_sge pool[] = { slice(&link, 40 * KIB, 8 * KIB), slice(&link, 8 * KIB, 4 * KIB) };
	struct ibv_sge capsule = slice(&link, 0, 64), response = slice(&link, 64, 16);
	struct target *named = (struct target *)link.buffer;
	size_t bytes = is_iwarp() ? 8 * KIB : 12 * KIB; /* a read has one buffer there */

	assert_int_equal(ibv_resize_cq(link.recv_cq, 2 * link.recv_cq->cqe), 0);
	post_receive(&link, 1, side->is_a ? capsule : response);
	meet(side);
	for (uint32_t command = 0; command < ROUNDS; command++) {
		bool is_read = command % 2;
		size_t at = is_read ? 32 * KIB : 16 * KIB;

		if (!side->is_a) {
			fill(link.buffer + at, bytes, command);
			*named = offset_by(link.own.memory, at);
			assert_int_equal(send_slice(&link, 0, 64), 0);
			expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
			post_receive(&link, 1, response);
			check_filled(link.buffer + at, bytes, command - is_read);
			continue;
		}
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);

		struct ibv_send_wr answer = request(&link, IBV_WR_SEND, &response, *named);
		struct ibv_send_wr data = request(
			&link, is_read ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, pool, *named);

		post_receive(&link, 1, capsule);
		data.num_sge = is_iwarp() ? 1 : 2;
		data.send_flags = is_read ? 0 : IBV_SEND_SIGNALED;
		data.next = is_read ? &answer : NULL;
		post(&link, &data);
		assert_int_equal(next_completion(link.send_cq).status, 0);
		if (!is_read)
			assert_int_equal(send_slice(&link, 64, 16), 0);
	}
	meet(side);
	if (side->is_a) {
		assert_int_equal(move_to(link.qp, IBV_QPS_ERR), 0);
		expect_event(&link, IBV_EVENT_QP_LAST_WQE_REACHED);
		link_destroy(&link);
	}
	meet(side);
}
