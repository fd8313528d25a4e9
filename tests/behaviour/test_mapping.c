/* Registering memory is invisible to the program: one test for each hazard of moving its pages. */
#include "link.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

static bool is_shared(const void *address)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *rest;
	bool shared = false;

	while (fgets(line, sizeof(line), maps)) {
		uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

		if (start <= (uintptr_t)address && (uintptr_t)address < end)
			shared = rest[4] == 's';
	}
	fclose(maps);
	return shared;
}

static void expect_moved(const void *address)
{
	assert_int_equal(is_shared(address), !memory_is_copied());
}

/* Each side reads, then overwrites, the whole of the other's region. */
static void exercise(struct side *side, const struct link *link, const struct ibv_mr *mr,
		     uint32_t seed)
{
	fill(mr->addr, mr->length, seed);

	struct target target = share_region(side, mr);
	struct ibv_sge sge = slice(link, 0, mr->length);

	assert_int_equal(perform(link, IBV_WR_RDMA_READ, sge, target), IBV_WC_SUCCESS);
	check_filled(link->buffer, mr->length, seed);
	fill(link->buffer, mr->length, seed + 1);
	assert_int_equal(perform(link, IBV_WR_RDMA_WRITE, sge, target), IBV_WC_SUCCESS);
	meet(side);
	check_filled(mr->addr, mr->length, seed + 1);
}

static struct ibv_mr *register_all(const struct link *link, void *memory, size_t bytes)
{
	return register_memory(link, memory, bytes, ALL_RIGHTS);
}

static void deregister(struct ibv_mr *mr)
{
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

static struct link roomy_link(struct side *side)
{
	return link_up(side, (struct shape){ .bytes = MIB });
}

PAIR_TEST(mapping_leaves_alone_a_page_shared_with_other_data)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(4 * PAGE);

	fill(memory, 4 * PAGE, 1);

	struct ibv_mr *mr = register_all(&link, memory + 100, 4 * PAGE - 200);

	check_filled(memory, 4 * PAGE, 1);
	assert_false(is_shared(memory) || is_shared(memory + 3 * PAGE));
	expect_moved(memory + PAGE);
	memset(memory, 0x55, 4 * PAGE);
	exercise(side, &link, mr, 2);
	deregister(mr);
	assert_false(is_shared(memory + PAGE));
	check_all(memory, 100, 0x55);
	check_filled(memory + 100, 4 * PAGE - 200, 3);
	check_all(memory + 4 * PAGE - 100, 100, 0x55);
}

#define BUSY_PAGES 512

static struct {
	volatile uint8_t *memory;
	_Atomic bool stop;
	_Atomic uint32_t laps;
} busy;

static void count_in_every_page(void)
{
	for (size_t page = 0; page < BUSY_PAGES; page++)
		++*(volatile uint32_t *)(busy.memory + page * PAGE);
	busy.laps++;
}

static void check_counts(void)
{
	for (size_t page = 0; page < BUSY_PAGES; page++)
		assert_int_equal(*(volatile uint32_t *)(busy.memory + page * PAGE), busy.laps);
}

static void *keep_counting(void *unused)
{
	while (!busy.stop)
		count_in_every_page();
	return unused;
}

PAIR_TEST(mapping_loses_no_write_of_another_thread)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(BUSY_PAGES * PAGE);
	struct ibv_mr *early = register_all(&link, memory, BUSY_PAGES * PAGE);
	pthread_t thread;

	expect_moved(memory);
	busy.memory = memory;
	assert_int_equal(pthread_create(&thread, NULL, keep_counting, NULL), 0);
	while (busy.laps < 10)
		usleep(100);
	deregister(early);
	for (int i = 0; i < 20; i++) {
		struct ibv_mr *mr = register_all(&link, memory, BUSY_PAGES * PAGE);

		assert_false(is_shared(memory));
		deregister(mr);
	}
	exercise(side, &link, register_all(&link, new_pages(8 * PAGE), 8 * PAGE), 1);
	busy.stop = true;
	pthread_join(thread, NULL);
	check_counts();

	/* The pages that came back among threads act as anonymous memory still. */
	assert_int_equal(syscall(SYS_madvise, memory, PAGE, MADV_DONTNEED), 0);
	check_all(memory, PAGE, 0);
	assert_int_equal(madvise(memory + PAGE, PAGE, MADV_FREE), 0);
	exercise(side, &link, register_all(&link, memory + 2 * PAGE, 8 * PAGE), 5);
	memory = mremap(memory, BUSY_PAGES * PAGE, 2 * PAGE * BUSY_PAGES, MREMAP_MAYMOVE);
	assert_ptr_not_equal(memory, MAP_FAILED);
	check_filled(memory + 2 * PAGE, 8 * PAGE, 6);
}

static void count_on_signal(int number)
{
	(void)number;
	count_in_every_page();
}

SOLO_TEST(mapping_loses_no_write_of_a_signal_handler)
{
	struct link link = link_create((struct shape){ 0 });
	struct itimerval often = { { 0, 2000 }, { 0, 100 } }, never = { 0 };
	uint8_t *memory = new_pages(BUSY_PAGES * PAGE);

	busy.memory = memory;
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_on_signal }, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	while (busy.laps < 100)
		deregister(register_all(&link, memory, BUSY_PAGES * PAGE));
	setitimer(ITIMER_REAL, &never, NULL);
	check_counts();
}

/* B adds through a small region, by system call, while A moves the page in and out. */
PAIR_TEST(mapping_loses_no_write_of_a_peer)
{
	enum { ADDS = 5000 };
	struct link link = roomy_link(side);
	uint64_t *counter = new_pages(64 * PAGE);
	struct target target = share_region(side, register_all(&link, counter, 8));

	for (int i = 0; !side->is_a && i < ADDS; i++)
		assert_int_equal(
			perform(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, slice(&link, 0, 8), target),
			IBV_WC_SUCCESS);
	while (side->is_a && !other_side_waits(side)) {
		deregister(register_all(&link, counter, 64 * PAGE));
		usleep(100);
	}
	meet(side);
	assert_int_equal(*counter, side->is_a ? ADDS : 0);
}

PAIR_TEST(mapping_keeps_off_pages_that_the_kernel_may_write)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(8 * PAGE);
	aio_context_t ring = 0;

	if (side->is_a ? syscall(SYS_io_setup, 1, &ring) : syscall(SYS_mlock, memory, PAGE))
		skip_because("this host forbids asynchronous I/O or mlock");
	exercise(side, &link, register_all(&link, memory, 8 * PAGE), 1);
	assert_false(is_shared(memory + 4 * PAGE));
}

/* As UCX does, so that the region holds the allocator's own data and the library's. */
PAIR_TEST(mapping_of_whole_pages_around_a_heap_block)
{
	struct link link = roomy_link(side);
	uint8_t *blocks[200];

	for (uint32_t i = 0; i < COUNT(blocks); i++)
		fill(blocks[i] = malloc(300), 300, i);

	uint8_t *first = blocks[100] - (uintptr_t)blocks[100] % PAGE;
	struct ibv_mr *mr = register_all(&link, first, 2 * PAGE);

	expect_moved(first);
	exercise(side, &link, register_all(&link, blocks[100], 300), 99);
	in_child(free, blocks[101]);
	deregister(mr);
	for (uint32_t i = 0; i < COUNT(blocks); i++) {
		check_filled(blocks[i], 300, i);
		free(blocks[i]);
	}
}

PAIR_TEST(mapping_leaves_the_stack_where_it_is)
{
	struct link link = roomy_link(side);
	uint8_t memory[256 * KIB];
	struct ibv_mr *mr = register_all(&link, memory, sizeof(memory));

	exercise(side, &link, mr, 1);
	assert_false(is_shared(memory + sizeof(memory) / 2));
	deregister(mr);
}

static int temporary_file(const char *directory, size_t bytes, char path[64])
{
	snprintf(path, 64, "%s/softhca-test-XXXXXX", directory);

	int fd = mkstemp(path);

	assert_int_equal(ftruncate(fd, (off_t)bytes), 0);
	return fd;
}

PAIR_TEST(mapping_keeps_files_as_they_were_mapped)
{
	enum { DISK_SHARED, DISK_PRIVATE, NAMED_MEMORY, MEMFD, NO_FILE, KINDS };
	struct link link = roomy_link(side);
	struct flock whole = { .l_type = F_WRLCK };
	size_t bytes = 8 * PAGE;

	for (uint32_t kind = 0; kind < KINDS; kind++) {
		char path[64] = "";
		int fd = kind >= MEMFD ? memfd_create("test", 0)
				       : temporary_file(kind == NAMED_MEMORY ? "/dev/shm" : "/tmp",
							bytes, path);
		int flags = kind == DISK_PRIVATE
				    ? MAP_PRIVATE
				    : MAP_SHARED | (kind == NO_FILE ? MAP_ANONYMOUS : 0);

		assert_int_equal(ftruncate(fd, (off_t)bytes), 0);
		assert_int_equal(fcntl(fd, F_SETLK, &whole), 0);

		uint8_t *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
		struct ibv_mr *mr = register_all(&link, memory + 8, bytes - 8);
		struct flock found = whole;

		unlink(path);
		exercise(side, &link, mr, kind);
		deregister(mr);
		check_filled(memory + 8, bytes - 8, kind + 1);
		assert_int_equal(pread(fd, link.buffer, bytes - 8, 8), bytes - 8);
		if (kind == DISK_PRIVATE || kind == NO_FILE)
			check_all(link.buffer, bytes - 8, 0);
		else
			check_filled(link.buffer, bytes - 8, kind + 1);
		assert_int_equal(fcntl(fd, F_OFD_GETLK, &found), 0);
		assert_int_equal(found.l_type, F_WRLCK);
	}
}

PAIR_TEST(mapping_of_a_file_that_is_cut_short_is_no_sigbus)
{
	struct link link = roomy_link(side);
	int fd = memfd_create("test", 0);

	assert_int_equal(ftruncate(fd, (off_t)PAGE), 0);

	struct ibv_mr *mr = register_all(
		&link, mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), PAGE);

	exercise(side, &link, mr, 1);
	assert_int_equal(ftruncate(fd, 0), 0);

	struct target target = share_region(side, mr);

	if (side->is_a)
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 8), target),
				 IBV_WC_REM_ACCESS_ERR);
}

static bool maps_file(const char *name)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	bool found = false;

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps))
		found |= strstr(line, name) != NULL;
	fclose(maps);
	return found;
}

PAIR_TEST(mapping_of_a_file_ends_with_its_region)
{
	struct link link = roomy_link(side);
	int fd = memfd_create("short-lived", 0);

	assert_int_equal(ftruncate(fd, (off_t)PAGE), 0);

	void *memory = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	struct ibv_mr *mr = register_all(&link, memory, PAGE);

	exercise(side, &link, mr, 1);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	munmap(memory, PAGE);
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; maps_file("short-lived"); usleep(1000))
		assert_true(now_ms() < deadline_ms);
	meet(side);
}

static size_t resident_pages(void *memory, size_t bytes)
{
	uint8_t *flags = new_pages(bytes / PAGE);
	size_t count = 0;

	assert_int_equal(mincore(memory, bytes, flags), 0);
	for (size_t i = 0; i < bytes / PAGE; i++)
		count += flags[i] & 1;
	munmap(flags, bytes / PAGE);
	return count;
}

PAIR_TEST(mapping_leaves_a_huge_region_untouched)
{
	struct link link = roomy_link(side);
	size_t bytes = 16384 * MIB;
	uint8_t *memory = new_pages(bytes);

	madvise(memory, bytes, MADV_NOHUGEPAGE);
	fill(memory + bytes / 2, 100, 1);

	struct ibv_mr *mr = register_all(&link, memory, bytes);

	expect_moved(memory + bytes - 1);
	fill(link.buffer, 100, 2);
	assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 100),
				 offset_by(share_region(side, mr), bytes - 100)),
			 IBV_WC_SUCCESS);
	meet(side);
	assert_in_range(resident_pages(memory, bytes), 2, 2048);
	deregister(mr);
	assert_in_range(resident_pages(memory, bytes), 2, 2048);
	check_filled(memory + bytes / 2, 100, 1);
	check_filled(memory + bytes - 100, 100, 2);
}

PAIR_TEST(mapping_of_overlapping_regions_in_random_order)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(32 * PAGE);
	struct ibv_mr *mrs[5] = { NULL };
	uint64_t random = 7;

	for (uint32_t step = 0; step < 300; step++) {
		struct ibv_mr **mr = &mrs[next_random(&random) % COUNT(mrs)];
		size_t start = next_random(&random) % (16 * PAGE),
		       bytes = 1 + next_random(&random) % (16 * PAGE);

		fill(memory, 32 * PAGE, step);
		if (*mr)
			deregister(*mr);
		*mr = *mr ? NULL : register_all(&link, memory + start, bytes);
		check_filled(memory, 32 * PAGE, step);
		mr = &mrs[next_random(&random) % COUNT(mrs)];
		if (*mr)
			exercise(side, &link, *mr, step);
	}
	for (size_t i = 0; i < COUNT(mrs); i++)
		if (mrs[i])
			deregister(mrs[i]);
	for (size_t page = 0; page < 32; page++)
		assert_false(is_shared(memory + page * PAGE));
}

PAIR_TEST(mapping_gives_a_forked_child_its_own_copy)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(8 * PAGE);
	struct ibv_mr *mr = register_all(&link, memory, 8 * PAGE);
	int status, go[2];

	fill(memory, 8 * PAGE, 1);
	assert_int_equal(pipe(go), 0);

	pid_t child = fork();

	if (!child) {
		assert_int_equal(read(go[0], &status, 1), 1);
		check_filled(memory, 8 * PAGE, 1);
		memset(memory, 0, 8 * PAGE);
		_exit(0);
	}
	exercise(side, &link, mr, 2);
	assert_int_equal(write(go[1], "", 1), 1);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	check_filled(memory, 8 * PAGE, 3);
	exercise(side, &link, mr, 4);
}

static void use_verbs_in_child(void *argument)
{
	struct link *inherited = argument, own = link_create((struct shape){ 0 });
	struct ibv_send_wr wr = request(inherited, IBV_WR_SEND, NULL, inherited->peer.memory), *bad;

	link_connect_to(&own, &own.own);
	fill(own.buffer, 100, 1);
	assert_int_equal(perform(&own, IBV_WR_RDMA_WRITE, slice(&own, 0, 100),
				 offset_by(own.own.memory, 100)),
			 IBV_WC_SUCCESS);
	check_filled(own.buffer + 100, 100, 1);
	assert_int_equal(ibv_post_send(inherited->qp, &wr, &bad), EIO);
	deregister(register_all(inherited, own.buffer, PAGE));
	link_destroy(inherited);
}

PAIR_TEST(mapping_survives_a_child_that_uses_verbs_and_destroys_its_handles)
{
	struct link link = roomy_link(side);
	struct ibv_mr *mr = register_all(&link, new_pages(PAGE), PAGE);

	exercise(side, &link, mr, 1);
	in_child(use_verbs_in_child, &link);
	exercise(side, &link, mr, 2);
}

PAIR_TEST(mapping_follows_mremap)
{
	enum { WHILE_REGISTERED, AFTERWARDS, BEHIND_OUR_BACK, WAYS };
	struct link link = roomy_link(side);

	for (uint32_t way = 0; way < WAYS; way++) {
		uint8_t *memory = new_pages(8 * PAGE), *moved, *place = new_pages(64 * PAGE);
		size_t margin = way == BEHIND_OUR_BACK ? 0 : 100;
		struct ibv_mr *mr = register_all(&link, memory + margin, 8 * PAGE - 2 * margin);

		exercise(side, &link, mr, way);
		if (way == AFTERWARDS)
			deregister(mr);
		/* glibc's realloc makes the system call itself. */
		if (way == BEHIND_OUR_BACK)
			moved = (uint8_t *)syscall(SYS_mremap, memory, 8 * PAGE, 64 * PAGE,
						   MREMAP_MAYMOVE | MREMAP_FIXED, place);
		else
			moved = mremap(memory, 8 * PAGE, 64 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
				       place);
		assert_ptr_equal(moved, place);
		check_all(moved + 8 * PAGE, 56 * PAGE, 0);
		fill(moved + 8 * PAGE, 56 * PAGE, 9);
		if (way != AFTERWARDS)
			deregister(mr);
		assert_false(is_shared(moved) || is_shared(moved + 63 * PAGE));
		check_filled(moved + margin, 8 * PAGE - 2 * margin, way + 1);
		check_filled(moved + 8 * PAGE, 56 * PAGE, 9);
	}
}

PAIR_TEST(mapping_lets_madvise_zero_the_pages)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(8 * PAGE);
	struct ibv_mr *mr = register_all(&link, memory, 8 * PAGE);

	exercise(side, &link, mr, 1);
	deregister(mr);
	assert_int_equal(syscall(SYS_madvise, memory, 8 * PAGE, MADV_DONTNEED), 0);
	check_all(memory, 8 * PAGE, 0);

	mr = register_all(&link, memory, 8 * PAGE);
	exercise(side, &link, mr, 3);
	assert_int_equal(madvise(memory + 7 * PAGE, PAGE, MADV_DONTNEED), 0);
	check_filled(memory, 7 * PAGE, 4);
	check_all(memory + 7 * PAGE, PAGE, 0);
	exercise(side, &link, mr, 5);
}

static void check_page_is_zero(void *memory)
{
	check_all(memory, PAGE, 0);
}

SOLO_TEST(mapping_keeps_advice_given_before_or_after)
{
	struct link link = link_create((struct shape){ 0 });

	for (int after = 0; after < 2; after++) {
		uint8_t *memory = new_pages(PAGE);

		fill(memory, PAGE, 1);
		if (after)
			register_all(&link, memory, PAGE);
		assert_int_equal(madvise(memory, PAGE, MADV_WIPEONFORK), 0);
		deregister(register_all(&link, memory, PAGE));
		in_child(check_page_is_zero, memory);
		check_filled(memory, PAGE, 1);
	}
}

PAIR_TEST(mapping_is_undone_only_where_it_still_is)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(4 * PAGE);
	struct ibv_mr *old = register_all(&link, memory, 4 * PAGE);

	exercise(side, &link, old, 1);
	assert_ptr_equal(mmap(memory + PAGE, 2 * PAGE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 memory + PAGE);
	check_all(memory + PAGE, 2 * PAGE, 0);

	struct ibv_mr *new = register_all(&link, memory + PAGE, 2 * PAGE);

	exercise(side, &link, new, 5);
	assert_int_equal(mprotect(memory, PAGE, PROT_READ), 0);
	deregister(old);
	check_filled(memory, PAGE, 2);
	assert_null(ibv_reg_mr(link.pd, memory, PAGE, IBV_ACCESS_LOCAL_WRITE));
	check_filled(memory + PAGE, 2 * PAGE, 6);
	exercise(side, &link, new, 7);
}

PAIR_TEST(mapping_gives_way_to_copying_past_its_limit)
{
	enum { REGIONS = 1100 };
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(REGIONS * PAGE);

	for (uint32_t i = 0; i < REGIONS; i++) {
		struct ibv_mr *mr = register_all(&link, memory + i * PAGE, PAGE);

		if (i % 100 == 99)
			exercise(side, &link, mr, i);
	}
	expect_moved(memory);
	assert_false(is_shared(memory + (REGIONS - 1) * PAGE));
}
