/* A key names pages, and not addresses. A completed send has arrived. */
#include "memory.h"

#include <malloc.h>
#include <sys/shm.h>

#define BYTES (256 * KIB)

enum { OLD = 0x11, NEW = 0x22, SENT = 0x33 };

static void *map_at(void *address, size_t bytes, int flags)
{
	assert_ptr_equal(mmap(address, bytes, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0),
			 address);
	return memset(address, NEW, bytes);
}

static struct ibv_sge start_of(const struct ibv_mr *mr, size_t bytes)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr, (uint32_t)bytes, mr->lkey };
}

/* B reads and writes with A's key, and both are refused. */
static void expect_refusals(struct side *side, struct link *link, struct target target)
{
	for (int writes = 0; writes < 2; writes++) {
		memset(link->buffer, SENT, PAGE);
		meet(side);
		if (!side->is_a) {
			assert_int_equal(perform(link,
						 writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
						 slice(link, 0, PAGE), target),
					 IBV_WC_REM_ACCESS_ERR);
			check_all(link->buffer, PAGE, SENT);
		}
		link_reconnect(side, link);
	}
}

enum loss {
	BY_MUNMAP,
	BY_SYSCALL,
	BY_MMAP,
	BY_MREMAP,
	BY_SHMDT,
	BY_SBRK,
	BY_FREE,
	BY_REALLOC,
	LOSSES
};

/* So that malloc has no need of sbrk while the test's own pages are at the top. */
static void make_room_in_heap(void)
{
	static void *volatile blocks[8];

	for (size_t i = 0; i < COUNT(blocks); i++)
		blocks[i] = malloc(60 * KIB);
	for (size_t i = 0; i < COUNT(blocks); i += 2)
		free(blocks[i]);
}

static uint8_t *allocate(enum loss loss)
{
	if (loss == BY_SHMDT) {
		int id = shmget(IPC_PRIVATE, BYTES, 0600);
		void *memory = shmat(id, NULL, 0);

		assert_int_equal(shmctl(id, IPC_RMID, NULL), 0);
		return memory;
	}
	if (loss == BY_SBRK) {
		make_room_in_heap();
		sbrk((intptr_t)(PAGE - (uintptr_t)sbrk(0) % PAGE));
		return sbrk(BYTES);
	}
	return loss >= BY_FREE ? malloc(BYTES) : new_pages(BYTES);
}

/* Leaves other pages at the address. */
static void replace(uint8_t *memory, enum loss loss)
{
	void *page = memory - (uintptr_t)memory % PAGE;

	if (loss == BY_SBRK) {
		assert_ptr_equal(sbrk(0), memory + BYTES);
		sbrk(-(intptr_t)BYTES);
		memset(sbrk(BYTES), NEW, BYTES);
		return;
	}
	if (loss == BY_MUNMAP)
		munmap(memory, BYTES);
	else if (loss == BY_SYSCALL)
		syscall(SYS_munmap, memory, BYTES);
	else if (loss == BY_MREMAP)
		mremap(memory, BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, new_pages(BYTES));
	else if (loss == BY_SHMDT)
		shmdt(memory);
	else if (loss == BY_FREE)
		free(memory);
	else if (loss == BY_REALLOC)
		free(realloc(memory, 1024 * MIB));
	map_at(page, BYTES, loss == BY_MMAP ? MAP_FIXED : MAP_FIXED_NOREPLACE);
}

/* The last three need glibc's allocator, of which a sanitizer takes the place. */
PAIR_TEST(pinning_keeps_an_old_key_from_new_memory)
{
	struct link link = roomy_link(side);
	bool has_glibcs =
		mallopt(M_MMAP_THRESHOLD, 64 * KIB) && mallopt(M_TOP_PAD, 0) && mallinfo2().arena;

	malloc_trim(0);
	start_idle_thread();
	for (enum loss loss = 0; loss < (has_glibcs ? LOSSES : BY_SBRK); loss++) {
		uint8_t *memory = memset(allocate(loss), OLD, BYTES);
		struct ibv_mr *mr = register_all(&link, memory, BYTES);
		struct target target = share_region(side, mr);

		assert_int_equal(perform(&link, IBV_WR_RDMA_READ, slice(&link, 0, PAGE), target),
				 IBV_WC_SUCCESS);
		meet(side);
		replace(memory, loss);
		expect_refusals(side, &link, target);
		exercise(side, &link, register_all(&link, (char *)mr->addr + 2 * PAGE, PAGE), 1);
		memory = mr->addr;
		deregister(mr);
		check_all(memory, PAGE, NEW);
		check_filled(memory + 2 * PAGE, PAGE, 2);
	}
}

/* The allocator keeps the addresses, and has the kernel zero the pages. */
SOLO_TEST(pinning_sends_no_zeros_from_a_heap_that_has_been_trimmed)
{
	struct link link = link_create((struct shape){ 0 });

	link_connect_to(&link, &link.own);
	if (!mallopt(M_MMAP_THRESHOLD, 2 * BYTES) || !mallinfo2().arena)
		skip_because("it needs glibc's allocator");

	uint8_t *memory = memset(malloc(BYTES), OLD, BYTES);
	void *volatile above = malloc(BYTES);
	struct ibv_sge sge = start_of(register_all(&link, memory + BYTES / 2, PAGE), 8);

	free(memory);
	malloc_trim(0);
	assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, sge, link.own.memory),
			 IBV_WC_LOC_PROT_ERR);
	free(above);
}

static uint32_t bind_window(const struct link *link, struct ibv_mr *mr)
{
	struct ibv_mw *mw = ibv_alloc_mw(link->pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = { mr, (uintptr_t)mr->addr, mr->length,
						   REMOTE_RIGHTS } };

	assert_int_equal(ibv_bind_mw(link->qp, mw, &bind), 0);
	expect_completion(link->send_cq, 0, IBV_WC_SUCCESS);
	return mw->rkey;
}

/* UCX joins neighbouring buffers in one region, and frees one while it sends another. */
PAIR_TEST(pinning_keeps_what_is_left_of_a_region_and_of_its_windows)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(5 * PAGE);
	struct ibv_mr *mr = register_all(&link, memory, 5 * PAGE);
	uint32_t keys[] = { mr->rkey, bind_window(&link, mr) };

	map_at(memory + PAGE, PAGE, MAP_FIXED);
	map_at(memory + 3 * PAGE, PAGE, MAP_FIXED);
	for (size_t i = 0; i < COUNT(keys); i++) {
		for (size_t page = 0; page < 5; page++) {
			struct ibv_mr part = { .addr = memory + page * PAGE,
					       .length = PAGE,
					       .rkey = keys[i] };

			if (page % 2 == 0)
				exercise(side, &link, &part, (uint32_t)page);
			else
				expect_refusals(side, &link,
						offset_by(share_region(side, &part), -8ULL));
		}
	}
	check_all(memory + PAGE, PAGE, NEW);
	check_all(memory + 3 * PAGE, PAGE, NEW);
}

PAIR_TEST(pinning_ends_a_request_on_unmapped_memory_with_an_error)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct link link = roomy_link(side);

	for (size_t i = 0; i < 2 * COUNT(opcodes) - 1; i++) {
		struct ibv_mr *mr = register_all(&link, new_pages(BYTES), BYTES);
		struct ibv_sge sge = start_of(mr, i % 2 ? BYTES : 8);

		post_receive(&link, 0, slice(&link, 0, BYTES));
		meet(side);
		if (side->is_a) {
			assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, sge, link.peer.memory),
					 IBV_WC_SUCCESS);
			assert_int_equal(munmap(mr->addr, BYTES), 0);
			assert_int_equal(perform(&link, opcodes[i / 2], sge, link.peer.memory),
					 IBV_WC_LOC_PROT_ERR);
		}
		link_reconnect(side, &link);
	}
}

static void receive_into_unmapped(struct side *side, enum ibv_qp_type type)
{
	struct link link = link_up(side, (struct shape){ .type = type });
	struct ibv_mr *mr = register_all(&link, new_pages(PAGE), PAGE);

	post_receive(&link, 1, start_of(mr, PAGE));
	assert_int_equal(munmap(mr->addr, PAGE), 0);
	map_at(mr->addr, PAGE, MAP_FIXED_NOREPLACE);
	meet(side);
	if (side->is_a)
		send_slice(&link, 0, 8);
	else
		expect_completion(link.recv_cq, 1, IBV_WC_LOC_PROT_ERR);
	check_all(mr->addr, PAGE, NEW);
}

PAIR_TEST(pinning_ends_a_receive_into_unmapped_memory_with_an_error)
{
	receive_into_unmapped(side, IBV_QPT_RC);
}

PAIR_TEST(pinning_ends_a_datagram_into_unmapped_memory_with_an_error)
{
	receive_into_unmapped(side, IBV_QPT_UD);
}

PAIR_TEST(pinning_outlasts_mprotect)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(2 * BYTES);
	struct ibv_mr *mr = register_all(&link, memory, 2 * BYTES);
	struct target target = share_region(side, mr);

	for (uint32_t bytes = 8; bytes <= BYTES; bytes *= 32) {
		struct ibv_sge first = start_of(mr, bytes), second = first;

		second.addr += BYTES;
		fill(memory, bytes, bytes);
		assert_int_equal(mprotect(memory, 2 * BYTES, PROT_NONE), 0);
		post_receive(&link, 1, second);
		meet(side);
		assert_int_equal(perform(&link, IBV_WR_SEND, first, target), IBV_WC_SUCCESS);
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
		meet(side);
		assert_int_equal(perform(&link, IBV_WR_RDMA_READ, slice(&link, 0, bytes),
					 offset_by(target, BYTES)),
				 IBV_WC_SUCCESS);
		check_filled(link.buffer, bytes, bytes);
		meet(side);
		assert_int_equal(perform(&link, IBV_WR_ATOMIC_FETCH_AND_ADD,
					 (struct ibv_sge){ second.addr, 8, mr->lkey }, target),
				 IBV_WC_SUCCESS);
		meet(side);
		assert_int_equal(mprotect(memory, 2 * BYTES, PROT_READ | PROT_WRITE), 0);
		check_filled(memory + BYTES, bytes, bytes);
		assert_int_equal(*(uint64_t *)memory, *(uint64_t *)(memory + BYTES) + 1);
	}
	exercise(side, &link, mr, 1);
}

static void cut_short(void *fd)
{
	assert_int_equal(ftruncate(*(int *)fd, 0), 0);
}

PAIR_TEST(pinning_lets_no_file_that_is_cut_short_kill_anyone)
{
	struct link link = roomy_link(side);
	int fd = memfd_create("test", 0);

	assert_int_equal(ftruncate(fd, (off_t)PAGE), 0);

	struct ibv_mr *mr = register_all(
		&link, mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), PAGE);

	exercise(side, &link, mr, 1);
	in_child(cut_short, &fd);
	expect_refusals(side, &link, share_region(side, mr));
	if (side->is_a)
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_WRITE, start_of(mr, 8), link.peer.memory),
			IBV_WC_LOC_PROT_ERR);
}

/* ---- Sends that have not been polled ---- */

static void send_before_polling(struct side *side, struct shape shape)
{
	struct link link = link_up(side, shape);

	for (uint32_t bytes = 1; bytes <= 4096; bytes *= 4) {
		if (!side->is_a)
			post_receive(&link, bytes, slice(&link, 0, bytes));
		meet(side);
		if (side->is_a) {
			fill(link.buffer, bytes, bytes);
			assert_int_equal(send_slice(&link, 0, bytes), IBV_WC_SUCCESS);
			assert_int_equal(perform(&link, IBV_WR_RDMA_READ, slice(&link, 8192, bytes),
						 link.peer.memory),
					 IBV_WC_SUCCESS);
			check_filled(link.buffer + 8192, bytes, bytes);
			memset(link.buffer, NEW, bytes);
			assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, bytes),
						 link.peer.memory),
					 IBV_WC_SUCCESS);
		}
		meet(side);
		if (!side->is_a)
			expect_completion(link.recv_cq, bytes, IBV_WC_SUCCESS);
		check_all(link.buffer, bytes, NEW);
	}
}

PAIR_TEST(pinning_orders_reads_and_writes_after_a_send_that_nobody_has_polled)
{
	send_before_polling(side, (struct shape){ 0 });
	send_before_polling(side, (struct shape){ .srq = true });
}

/* A second queue pair of the same CQ goes first, which must not fill the buffer either. */
static void tear_down_after_reuse(struct side *side, enum ibv_qp_type type)
{
	for (int order = 0; order < 2; order++) {
		struct link link = link_up(side, (struct shape){ .type = type }), other = link;

		other.qp = link_new_qp(&link);
		link_to_init(&other);
		post_receive(&link, 0, slice(&link, 0, 512));
		memset(link.buffer + 512, SENT, 200);
		meet(side);
		assert_int_equal(send_slice(&link, 512, 200), IBV_WC_SUCCESS);
		meet(side);
		/* A packet takes its time, and then fills the buffer as on hardware. */
		if (by_packets())
			expect_completion(link.recv_cq, 0, IBV_WC_SUCCESS);
		meet(side);
		memset(link.buffer, NEW, 512);
		assert_int_equal(ibv_destroy_qp(other.qp), 0);
		if (order)
			deregister(link.mr);
		link_destroy_qp(&link);
		if (!order)
			deregister(link.mr);
		expect_empty(link.recv_cq);
		check_all(link.buffer, 512, NEW);
	}
}

PAIR_TEST(pinning_lets_no_teardown_write_a_send_into_a_freed_buffer)
{
	tear_down_after_reuse(side, IBV_QPT_RC);
}

PAIR_TEST(pinning_lets_no_teardown_write_a_datagram_into_a_freed_buffer)
{
	tear_down_after_reuse(side, IBV_QPT_UD);
}
