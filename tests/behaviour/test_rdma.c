/* One-sided operations. The target side only ever waits on a socket. */
#include "link.h"
#include "path.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>

#include <sched.h>
#include <stdatomic.h>

PAIR_TEST(rdma_write_and_read_of_every_size_and_alignment)
{
	static const size_t sizes[] = {
		1, 7, 8, 9, 16, 31, 1023, 1032, 4096, 8191, MIB, 2 * MIB + 9
	};
	struct link link = link_up(side, (struct shape){ .bytes = 6 * MIB });

	for (uint32_t i = 0; i < 3 * COUNT(sizes); i++) {
		size_t size = sizes[i / 3], offset = PAGE - i % 3 * 4UL;
		struct target target = offset_by(link.peer.memory, offset);

		memset(link.buffer, 0xee, size + 2 * PAGE);
		meet(side);
		if (side->is_a) {
			fill(link.buffer + 1, size, i);
			assert_int_equal(
				perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 1, size), target),
				IBV_WC_SUCCESS);
			assert_int_equal(perform(&link, IBV_WR_RDMA_READ,
						 slice(&link, 3 * MIB, size), target),
					 IBV_WC_SUCCESS);
			check_filled(link.buffer + 3 * MIB, size, i);
		}
		meet(side);
		if (!side->is_a) {
			check_all(link.buffer, offset, 0xee);
			check_filled(link.buffer + offset, size, i);
			check_all(link.buffer + offset + size, PAGE, 0xee);
		}
	}
}

PAIR_TEST(rdma_read_scatters_and_reports_its_length)
{
	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_sge sges[] = { slice(&link, 20000, 3), slice(&link, 20003, 5000) };
	struct ibv_send_wr wr = request(&link, IBV_WR_RDMA_READ, sges, link.peer.memory);

	fill(link.buffer, 5003, side->is_a);
	meet(side);
	wr.num_sge = is_iwarp() ? 1 : 2;
	sges[0].length += is_iwarp() ? sges[1].length : 0;
	post(&link, &wr);

	struct ibv_wc wc = expect_completion(link.send_cq, 0, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, IBV_WC_RDMA_READ);
	assert_int_equal(wc.byte_len, 5003);
	check_filled(link.buffer + 20000, 5003, !side->is_a);
}

PAIR_TEST(rdma_write_with_immediate_takes_a_receive_and_leaves_it_alone)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= (is_iwarp() ? IBV_QPT_RC : IBV_QPT_UC);
	     type++) {
		struct link link = link_up(side, (struct shape){ .type = type });
		struct ibv_sge sge = slice(&link, 0, 300);
		struct ibv_send_wr wr = request(&link, IBV_WR_RDMA_WRITE_WITH_IMM, &sge,
						offset_by(link.peer.memory, 1000));

		post_receive(&link, 5, slice(&link, 2000, 8));
		fill(link.buffer, 300, side->is_a);
		meet(side);
		wr.imm_data = 77;
		post(&link, &wr);

		struct ibv_wc wc = expect_completion(link.recv_cq, 5, IBV_WC_SUCCESS);

		assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
		assert_int_equal(wc.byte_len, 300);
		assert_int_equal(wc.imm_data, 77);
		check_filled(link.buffer + 1000, 300, !side->is_a);
		check_all(link.buffer + 2000, 8, 0);
	}
}

PAIR_TEST(rdma_fence_holds_a_write_until_the_reads_before_it_are_done)
{
	enum { READS = 40, BYTES = 50000 };
	struct link link = link_up(side, (struct shape){ .bytes = 4 * MIB });
	struct ibv_send_wr wrs[READS + 1];
	struct ibv_sge sges[READS + 1];

	fill(link.buffer, BYTES, side->is_a);
	for (size_t i = 0; i <= READS; i++) {
		sges[i] = slice(&link, i < READS ? (i + 1) * BYTES : 0, BYTES);
		wrs[i] = request(&link, i < READS ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, &sges[i],
				 link.peer.memory);
		wrs[i].wr_id = i;
		wrs[i].next = i < READS ? &wrs[i + 1] : NULL;
	}
	wrs[READS].send_flags |= IBV_SEND_FENCE;
	meet(side);
	if (side->is_a) {
		post(&link, wrs);
		for (size_t i = 0; i <= READS; i++) {
			expect_completion(link.send_cq, i, IBV_WC_SUCCESS);
			check_filled((void *)(uintptr_t)sges[i].addr, BYTES, i == READS);
		}
		await_delivery(&link);
	}
	meet(side);
	check_filled(link.buffer, BYTES, 1);
}

PAIR_TEST(rdma_of_no_bytes_needs_no_key)
{
	struct link link = link_up(side, (struct shape){ 0 });

	assert_int_equal(
		perform(&link, IBV_WR_RDMA_WRITE, (struct ibv_sge){ 0 }, (struct target){ 0 }),
		IBV_WC_SUCCESS);
	assert_int_equal(
		perform(&link, IBV_WR_RDMA_READ, (struct ibv_sge){ 0 }, (struct target){ 0 }),
		IBV_WC_SUCCESS);
}

PAIR_TEST(rdma_goes_by_iova)
{
	struct link link = link_up(side, (struct shape){ 0 });
	uint8_t *memory = new_pages(4 * PAGE);
	struct ibv_mr *at_iova = ibv_reg_mr_iova(link.pd, memory, 2 * PAGE, 0x700000, ALL_RIGHTS);
	struct ibv_mr *at_zero = register_memory(&link, memory + 2 * PAGE, 2 * PAGE,
						 ALL_RIGHTS | IBV_ACCESS_ZERO_BASED);
	struct target first = { 0x700010, share_region(side, at_iova).rkey };
	struct target second = { 0x20, share_region(side, at_zero).rkey };

	fill(link.buffer, 100, 1);
	assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 100), first),
			 IBV_WC_SUCCESS);
	assert_int_equal(perform(&link, IBV_WR_RDMA_READ,
				 (struct ibv_sge){ 0x200, 100, at_zero->lkey }, first),
			 IBV_WC_SUCCESS);
	assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 100), second),
			 IBV_WC_SUCCESS);
	meet(side);
	check_filled(memory + 0x10, 100, 1);
	check_filled(memory + 2 * PAGE + 0x20, 100, 1);
	check_filled(memory + 2 * PAGE + 0x200, 100, 1);
}

PAIR_TEST(rdma_message_of_2_gib)
{
	size_t bytes = (on_mlx5() ? 1024 : 2048) * MIB;
	struct ibv_port_attr port;

	if (exchange_number(side, (size_t)sysconf(_SC_AVPHYS_PAGES) * PAGE < 4 * bytes) &&
	    side->is_a)
		skip_because("it needs 8 GiB of free memory");

	struct link link = link_up(side, (struct shape){ .bytes = bytes + PAGE });

	assert_true(!ibv_query_port(link.context, 1, &port) && port.max_msg_sz == bytes);
	for (size_t at = 0; side->is_a && at < bytes; at += 64 * MIB)
		fill(link.buffer + at + 64 * MIB - 5000, 5000, (uint32_t)(at / MIB));
	if (side->is_a) {
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, bytes), link.peer.memory),
			IBV_WC_SUCCESS);
		if (!on_mlx5())
			assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE,
						 slice(&link, 0, bytes + 1), link.peer.memory),
					 IBV_WC_LOC_LEN_ERR);
	}
	meet(side);
	for (size_t at = 0; at < bytes; at += 64 * MIB)
		check_filled(link.buffer + at + 64 * MIB - 5000, 5000, (uint32_t)(at / MIB));
}

PAIR_TEST(rdma_write_lands_its_last_byte_last)
{
	struct link link = link_up(side, (struct shape){ .bytes = 256 * KIB });
	uint64_t random = 1;

	for (uint32_t turn = 1; turn < 2000; turn++) {
		size_t size = 2 + next_random(&random) % (turn % 2 ? 2000 : 100000);
		uint8_t value = (uint8_t)(turn % 255 + 1), *in = link.buffer + 128 * KIB;

		if (side->is_a == (turn % 4 < 2)) {
			memset(link.buffer, value, size);
			meet(side);
			assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, size),
						 offset_by(link.peer.memory, 128 * KIB)),
					 IBV_WC_SUCCESS);
			continue;
		}
		memset(in, 0, size);
		meet(side);
		while (!atomic_load_explicit((_Atomic uint8_t *)&in[size - 1],
					     memory_order_acquire))
			sched_yield();
		for (size_t at = size; at--;)
			assert_true(in[at] == value);
	}
}

static uint64_t atomic(const struct link *link, enum ibv_wr_opcode opcode, struct target target,
		       uint64_t compare_add, uint64_t swap)
{
	struct ibv_sge sge = slice(link, 512, 8);
	struct ibv_send_wr wr = request(link, opcode, &sge, target);

	wr.wr.atomic.compare_add = compare_add;
	wr.wr.atomic.swap = swap;
	post(link, &wr);
	assert_int_equal(expect_completion(link->send_cq, 0, IBV_WC_SUCCESS).byte_len, 8);
	return *(uint64_t *)(link->buffer + 512);
}

PAIR_TEST(atomics_return_the_old_value)
{
	struct link link = link_up(side, (struct shape){ 0 });
	struct target word = link.peer.memory;

	assert_int_equal(atomic(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, word, 5, 0), 0);
	assert_int_equal(atomic(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, word, UINT64_MAX, 0), 5);
	assert_int_equal(atomic(&link, IBV_WR_ATOMIC_CMP_AND_SWP, word, 3, 100), 4);
	assert_int_equal(atomic(&link, IBV_WR_ATOMIC_CMP_AND_SWP, word, 4, 1ULL << 40), 4);
	assert_int_equal(perform(&link,
				 is_iwarp() || on_mlx5() ? IBV_WR_RDMA_WRITE : IBV_WR_ATOMIC_WRITE,
				 slice(&link, 512, 8), offset_by(word, 8)),
			 IBV_WC_SUCCESS);
	meet(side);
	assert_int_equal(((uint64_t *)link.buffer)[0], 1ULL << 40);
	assert_int_equal(((uint64_t *)link.buffer)[1], 4);
}

/* B goes through the kernel, by a region too small to map, while A uses the CPU's own atomics. */
PAIR_TEST(atomics_stay_atomic_when_peers_use_different_ways)
{
	enum { ADDS = 20000 };
	struct link link = link_up(side, (struct shape){ 0 });
	struct link loop = link_create((struct shape){ 0 });
	uint64_t *counter = new_pages(PAGE);
	struct target small = share_region(side, register_memory(&link, counter, 8, ALL_RIGHTS));
	struct target own = { (uintptr_t)counter,
			      register_memory(&loop, counter, PAGE, ALL_RIGHTS)->rkey };
	uint64_t done = 0;

	link_connect_to(&loop, &loop.own);
	meet(side);
	for (; side->is_a ? !other_side_waits(side) : done < ADDS; done++)
		atomic(side->is_a ? &loop : &link, IBV_WR_ATOMIC_FETCH_AND_ADD,
		       side->is_a ? own : small, 1, 0);
	done += exchange_number(side, done);
	if (side->is_a)
		assert_int_equal(*counter, done);
}

PAIR_TEST(rdma_of_memory_that_keeps_changing_succeeds)
{
	struct link link = link_up(side, (struct shape){ 0 });

	while (!side->is_a && !other_side_waits(side))
		for (size_t at = 0; at < link.shape.bytes; at += 64)
			((volatile uint8_t *)link.buffer)[at]++;
	for (int turn = 0; side->is_a && turn < 300; turn++)
		assert_int_equal(perform(&link, IBV_WR_RDMA_READ,
					 slice(&link, 0, turn % 2 ? 200 : 60000), link.peer.memory),
				 IBV_WC_SUCCESS);
	meet(side);
}

static void doze(int signal)
{
	(void)signal;
	poll(NULL, 0, 3);
}

/* A target that polls an idle CQ does part of each long copy, and may be held up in the middle. */
PAIR_TEST(rdma_of_unmapped_memory_is_whole_while_the_target_polls)
{
	struct link link = link_up(side, (struct shape){ .bytes = 4 * MIB });
	uint8_t *memory = new_pages(2 * MIB);
	uint64_t seed = 4;

	assert_int_equal(madvise(memory, 2 * MIB, MADV_DONTDUMP), 0);

	struct target target =
		share_region(side, register_memory(&link, memory, 2 * MIB, ALL_RIGHTS));

	if (!side->is_a && signal(SIGPROF, doze) != SIG_ERR)
		setitimer(ITIMER_PROF, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL);
	while (!side->is_a && !other_side_waits(side))
		for (int polls = 0; polls < 1000; polls++)
			expect_empty(link.recv_cq);
	signal(SIGPROF, SIG_IGN);
	for (uint32_t round = 0; side->is_a && round < 40; round++) {
		size_t length = 100 * KIB + next_random(&seed) % (1500 * KIB);
		struct target at = offset_by(target, next_random(&seed) % 5000);
		struct ibv_sge sge = slice(&link, round, length);

		fill(link.buffer + round, length, round);
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, sge, at), 0);
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_READ, slice(&link, 2 * MIB, length), at), 0);
		check_filled(link.buffer + 2 * MIB, length, round);
	}
	meet(side);
}
