/* What --check must see beyond the examples, and what it must let pass. The argument names a case.
 */
#include "../../examples/bugs/bug.h"
#include "cases.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BIG (1 << 20)

static struct self self;

static struct ibv_mr *map_and_register(void)
{
	struct ibv_mr *mr = ibv_reg_mr(
		self.pd,
		mmap(NULL, BIG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), BIG,
		ALL_ACCESS);

	must(mr, "ibv_reg_mr");
	return mr;
}

static void write_from(const struct ibv_mr *mr)
{
	post_write(&self, (struct ibv_sge){ (uintptr_t)mr->addr, 64, mr->lkey }, self.memory,
		   self.mr->rkey);
}

static void unmap_under_write(void)
{
	struct ibv_mr *mr = map_and_register();

	write_from(mr);
	munmap(mr->addr, BIG);
	self_await(&self);
	ibv_dereg_mr(mr);
}

/* Built for a fixed address, a program that takes that of free() gets libc's calls of it too. */
static void (*volatile release)(void *);

static void free_under_write(void)
{
	struct ibv_mr *mr = ibv_reg_mr(self.pd, calloc(1, BIG), BIG, 0);

	write_from(mr);
	release = free;
	release(mr->addr);
	self_await(&self);
	ibv_dereg_mr(mr);
}

static void write_from_unmapped(void)
{
	struct ibv_mr *mr = map_and_register();

	syscall(SYS_munmap, mr->addr, BIG);
	write_from(mr);
	self_await(&self);
}

static void deregister_under_receive(void)
{
	struct ibv_mr *mr = map_and_register();

	post_receive(&self, (struct ibv_sge){ (uintptr_t)mr->addr, 64, mr->lkey });
	ibv_dereg_mr(mr);
}

static void write_from_deregistered(void)
{
	struct ibv_mr *mr = map_and_register(), copy = *mr;

	ibv_dereg_mr(mr);
	write_from(&copy);
	self_await(&self);
}

static void change_after_it_has_left(void)
{
	self.memory[0] = 1;
	post_write(&self, self_slice(&self, 0, 1), self.memory + 64, self.mr->rkey);
	while (!((volatile char *)self.memory)[64])
		usleep(100);
	self.memory[0] = 2;
	self_await(&self);
}

static void owe_too_many(void)
{
	struct ibv_qp_init_attr attr = {
		NULL, self.cq, self.cq, NULL, { 32, 1, 1, 1 }, IBV_QPT_RC
	};
	struct ibv_qp *qp = ibv_create_qp(self.pd, &attr);
	struct ibv_send_wr *bad;

	self_connect(qp, self_attributes(qp));
	for (int i = 0; i < 32; i++)
		ibv_post_send(qp,
			      &(struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE,
						     .send_flags = IBV_SEND_SIGNALED },
			      &bad);
	ibv_destroy_qp(qp);
}

static void destroy_twice(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(self.pd->context);

	ibv_dealloc_pd(pd);
	printf("%d\n", ibv_dealloc_pd(pd));
}

static void leave_cq_event(void)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(self.pd->context);
	struct ibv_cq *cq = ibv_create_cq(self.pd->context, 8, NULL, channel, 0);
	struct ibv_qp_init_attr attr = { NULL, cq, cq, NULL, { 1, 1, 1, 1 }, IBV_QPT_RC, 1 };
	struct ibv_qp *qp = ibv_create_qp(self.pd, &attr);
	struct ibv_send_wr *bad;
	void *context;

	self_connect(qp, self_attributes(qp));
	ibv_req_notify_cq(cq, 0);
	ibv_post_send(qp, &(struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE }, &bad);
	ibv_get_cq_event(channel, &cq, &context);
	ibv_destroy_qp(qp);
	ibv_destroy_cq(cq);
	ibv_destroy_comp_channel(channel);
}

static void leak_in_a_child(void)
{
	if (!fork()) {
		ibv_alloc_pd(self.pd->context);
		exit(EXIT_SUCCESS);
	}
	wait(NULL);
}

static void read_receive_early(void)
{
	snprintf(self.memory, 2048, "hello");
	snprintf(self.memory + 2048, 2048, "-------------------");
	post_receive(&self, self_slice(&self, 2048, 19));
	post_send(&self, self_slice(&self, 0, 5), 0);
	printf("%s\n", self.memory + 2048 + 8);
	self_await(&self);
	self_await(&self);
	printf("%s\n", self.memory + 2048);
}

/* In either order, since a reply can come only after the request has left. */
static void send_and_receive_in_one_buffer(void)
{
	for (int receives_first = 0; receives_first < 2; receives_first++) {
		snprintf(self.memory, 2048, "hello");
		if (!receives_first)
			ibv_modify_qp(self.qp, &(struct ibv_qp_attr){ IBV_QPS_SQD }, IBV_QP_STATE);
		if (receives_first)
			post_receive(&self, self_slice(&self, 0, 6));
		post_send(&self, self_slice(&self, 0, 6), 0);
		if (!receives_first)
			post_receive(&self, self_slice(&self, 0, 6));
		ibv_modify_qp(self.qp, &(struct ibv_qp_attr){ IBV_QPS_RTS }, IBV_QP_STATE);
		self_await(&self);
		self_await(&self);
		printf("%s\n", self.memory);
	}
}

static void post_datagram(const struct self *end, struct ibv_ah *ah, size_t offset)
{
	ibv_wr_start(end->qpx);
	ibv_wr_send(end->qpx);
	ibv_wr_set_ud_addr(end->qpx, ah, end->qp->qp_num, QKEY);
	ibv_wr_set_sge(end->qpx, end->mr->lkey, (uintptr_t)end->memory + offset, 8);
	must(!ibv_wr_complete(end->qpx), "ibv_wr_complete");
}

/* The first datagram stands for the peer's, which has come and is not yet polled. */
static void reuse_after_a_crossing_datagram(void)
{
	struct self end = self_open(IBV_QPT_UD, 4096);
	struct ibv_qp_attr attr = self_attributes(end.qp);
	struct ibv_ah *ah = ibv_create_ah(end.pd, &attr.ah_attr);
	struct ibv_recv_wr *bad;

	for (size_t i = 1; i <= 2; i++) {
		struct ibv_sge room = self_slice(&end, 1024 * i, 64);

		must(!ibv_post_recv(end.qp, &(struct ibv_recv_wr){ i, NULL, &room, 1 }, &bad),
		     "receive");
	}
	memcpy(end.memory, "crosses\0request", 16);
	post_datagram(&end, ah, 0);
	usleep(5000);
	post_datagram(&end, ah, 8);
	for (int polled = 0; polled < 4;) {
		struct ibv_wc wc = { 0 };

		polled += ibv_poll_cq(end.cq, 1, &wc);
		if (wc.opcode == IBV_WC_RECV)
			snprintf(end.memory + 8, 8, "reply");
	}
	printf("%s\n", end.memory + 2048 + sizeof(struct ibv_grh));
	ibv_destroy_ah(ah);
	self_close(&end);
}

/* A digit for each write: how many polls found nothing. A thread that was held up gives a dot. */
static void count_polls(void)
{
	for (int i = 0; i < 64; i++) {
		struct timespec start, end;
		struct ibv_wc wc;
		int polls = 0;

		clock_gettime(CLOCK_MONOTONIC, &start);
		post_write(&self, self_slice(&self, 0, 8), self.memory + 8, self.mr->rkey);
		while (!ibv_poll_cq(self.cq, 1, &wc))
			polls++;
		clock_gettime(CLOCK_MONOTONIC, &end);
		putchar(polls > 9 || end.tv_sec != start.tv_sec ||
					end.tv_nsec - start.tv_nsec > 900000
				? '.'
				: '0' + polls);
	}
}

/* ---- The heap ---- */

static void write_to(const struct ibv_mr *mr, const char *address, uint32_t length)
{
	post_write(&self, self_slice(&self, 0, length), address, mr->rkey);
	self_await(&self);
}

static struct ibv_mr *register_at(void *address, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(self.pd, address, length, ALL_ACCESS);

	must(mr, "ibv_reg_mr");
	return mr;
}

/* The allocator would give the same block again. */
static void write_after_its_free_and_reuse(void)
{
	struct ibv_mr *mr = register_at(malloc(64), 64);

	write_to(mr, mr->addr, 64);
	free(mr->addr);

	char *next = strdup("this is not overwritten, though it is as long as the block was.");

	write_to(mr, mr->addr, 64); /* NOLINT(clang-analyzer-unix.Malloc): the mistake */
	puts(next);
	free(next);
	ibv_dereg_mr(mr);
}

static void register_what_is_freed(void)
{
	char *volatile block = malloc(900);

	free(block);

	struct ibv_mr *mr = register_at(block, 900); /* NOLINT(clang-analyzer-unix.Malloc) */

	write_to(mr, block + 100, 8);
	ibv_dereg_mr(mr);
}

static void write_into_the_next_block(void)
{
	char *block = malloc(9000), *next = malloc(9000);
	struct ibv_mr *mr = register_at(block, 18000);

	write_to(mr, block + 9100, 8);
	ibv_dereg_mr(mr);
	free(next);
	free(block);
}

static void receive_past_the_block(void)
{
	struct ibv_mr *mr = register_at(malloc(20), 4000);
	char *block = mr->addr;

	/* Only the second is too long. */
	for (uint32_t length = 20; length <= 21; length++) {
		post_receive(&self, (struct ibv_sge){ (uintptr_t)block, 4000, mr->lkey });
		post_send(&self, self_slice(&self, 0, length), 0);
		self_await(&self);
		self_await(&self);
	}
	ibv_dereg_mr(mr);
	free(block);
}

static void write_past_a_large_block(void)
{
	char *block = malloc(100 * (size_t)BIG);
	struct ibv_mr *mr = register_at(block + 100 * (size_t)BIG - 100, 108);

	write_to(mr, (char *)mr->addr + 99, 2);
	ibv_dereg_mr(mr);
	free(block);
}

static void free_and_then_deregister(void)
{
	for (int i = 0; i < 2000; i++) {
		struct ibv_mr *mr = register_at(malloc(3000), 3000);

		write_to(mr, mr->addr, 3000);
		free(mr->addr);
		ibv_dereg_mr(mr);
	}
}

/* As UCX does: the region is rounded to pages, and stays while blocks come and go under it. */
static void use_blocks_through_one_cached_region(void)
{
	static char *blocks[600];
	const size_t count = sizeof(blocks) / sizeof(*blocks);
	int used = 0;

	for (size_t i = 0; i < count; i++)
		blocks[i] = malloc(200);

	struct ibv_mr *mr =
		register_at(blocks[count / 4] - (uintptr_t)blocks[count / 4] % 4096, 81920);

	for (size_t i = 0; i < 10 * count; i++) {
		char **block = &blocks[i % count];
		uint32_t size = 150 + (uint32_t)i % 7 * 16;

		free(*block);
		*block = malloc(size);
		if ((uintptr_t)*block - (uintptr_t)mr->addr < mr->length - size) {
			write_to(mr, *block, size);
			used++;
		}
	}
	printf("%s\n", used > 100 ? "reused" : "not reused");
	ibv_dereg_mr(mr);
}

static void use_all_that_is_usable(void)
{
	char *block = malloc(9);
	uint32_t usable = (uint32_t)malloc_usable_size(block);
	struct ibv_mr *mr = register_at(block, usable);

	write_to(mr, block, usable);
	ibv_dereg_mr(mr);
	free(block);
}

/* ---- Order ---- */

/* Each step uses the bytes of the one before, on the other queue pair or on the same. */
static void order_by_completions(void)
{
	struct self other = with_new_qp(self, self.cq, true);
	char *target = self.memory + 2048;

	self_connect(other.qp, self_attributes(other.qp));
	for (int round = 0; round < 4; round++) {
		post_write(&self, self_slice(&self, 0, 8), target, self.mr->rkey);
		post_write(&self, self_slice(&self, 8, 8), target, self.mr->rkey);
		post_read(&self, self_slice(&self, 16, 8), target, self.mr->rkey);
		for (int completions = 0; completions < 3; completions++)
			self_await(&self);
		post_write(&other, self_slice(&self, 16, 8), target, self.mr->rkey);
		/* This is about something else, and the next tells of the write. */
		for (int messages = 0; messages < 2; messages++) {
			post_receive(&self, self_slice(&self, 1024, 8));
			post_send(&self, self_slice(&self, 24, 8), 0);
			for (int completions = messages; completions < 3; completions++)
				self_await(&self);
		}
	}
	ibv_destroy_qp(other.qp);
}

__attribute__((noinline)) static void change_under_write(void)
{
	post_write(&self, self_slice(&self, 0, 8), self.memory + 8, self.mr->rkey);
	self.memory[0]++;
	self_await(&self);
}

/* The two stacks are of one depth, and differ only in their outer frames. */
static void from_two_callers(void)
{
	for (volatile int round = 0; round < 3; round++) {
		change_under_write();
		change_under_write();
	}
}

int main(int argc, char **argv)
{
	static const struct named_case cases[] = { CASE(unmap_under_write),
						   CASE(free_under_write),
						   CASE(write_from_unmapped),
						   CASE(deregister_under_receive),
						   CASE(write_from_deregistered),
						   CASE(change_after_it_has_left),
						   CASE(owe_too_many),
						   CASE(destroy_twice),
						   CASE(leave_cq_event),
						   CASE(leak_in_a_child),
						   CASE(read_receive_early),
						   CASE(send_and_receive_in_one_buffer),
						   CASE(reuse_after_a_crossing_datagram),
						   CASE(count_polls),
						   CASE(write_after_its_free_and_reuse),
						   CASE(register_what_is_freed),
						   CASE(write_into_the_next_block),
						   CASE(receive_past_the_block),
						   CASE(write_past_a_large_block),
						   CASE(free_and_then_deregister),
						   CASE(use_blocks_through_one_cached_region),
						   CASE(use_all_that_is_usable),
						   CASE(order_by_completions),
						   CASE(from_two_callers),
						   { 0 } };
	test_case *run = case_named(cases, argc, argv);

	self = self_open(IBV_QPT_RC, 4096);
	run();
	return self_close(&self);
}
