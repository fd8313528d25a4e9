/* Registering memory is invisible to the program: one test for each hazard of moving its pages. */
#include "memory.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

PAIR_TEST(mapping_takes_whole_pages_and_keeps_the_other_data_in_them)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(4 * PAGE);

	fill(memory, 4 * PAGE, 1);

	struct ibv_mr *mr = register_all(&link, memory + 100, 4 * PAGE - 200);

	check_filled(memory, 4 * PAGE, 1);
	expect_moved(memory);
	expect_moved(memory + 3 * PAGE);
	memset(memory, 0x55, 4 * PAGE);
	exercise(side, &link, mr, 2);
	deregister(mr);
	expect_private(memory + PAGE);
	check_all(memory, 100, 0x55);
	check_filled(memory + 100, 4 * PAGE - 200, 3);
	check_all(memory + 4 * PAGE - 100, 100, 0x55);
}

#define BUSY_PAGES 512

static struct counters busy = { .pages = BUSY_PAGES };

static void count_on_signal(int number)
{
	(void)number;
	counters_add(&busy);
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
		move_in_and_out(&link, memory, BUSY_PAGES * PAGE);
	setitimer(ITIMER_REAL, &never, NULL);
	counters_check(&busy);
}

/* B adds through a region that is paged on demand, by system call, while A moves the page. */
PAIR_TEST(mapping_loses_no_write_of_a_peer)
{
	enum { ADDS = 5000 };
	struct link link = roomy_link(side);
	uint64_t *counter = new_pages(64 * PAGE);
	struct target target = share_region(
		side, register_memory(&link, counter, 8, ALL_RIGHTS | IBV_ACCESS_ON_DEMAND));

	for (int i = 0; !side->is_a && i < ADDS; i++)
		assert_int_equal(
			perform(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, slice(&link, 0, 8), target),
			IBV_WC_SUCCESS);
	while (side->is_a && !other_side_waits(side))
		move_in_and_out(&link, counter, 64 * PAGE);
	meet(side);
	assert_int_equal(*counter, side->is_a ? ADDS : 0);
}

/* Its first page is one of the program's file. */
PAIR_TEST(mapping_of_a_static_buffer)
{
	static uint8_t memory[16 * KIB] = { 1 };
	static uint8_t zeroed[256 * KIB];
	struct link link = roomy_link(side);

	exercise(side, &link, register_all(&link, zeroed, sizeof(zeroed)), 1);
	expect_moved(zeroed);
	exercise(side, &link, register_all(&link, memory, sizeof(memory)), 2);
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
	enum { DISK_SHARED, DISK_PRIVATE, NAMED_MEMORY, MEMFD, SEALED, NO_FILE, KINDS };
	struct link link = roomy_link(side);
	struct flock whole = { .l_type = F_WRLCK };
	size_t bytes = 8 * PAGE;

	for (uint32_t kind = 0; kind < KINDS; kind++) {
		char path[64] = "";
		int fd = kind >= MEMFD ? memfd_create("test", MFD_ALLOW_SEALING)
				       : temporary_file(kind == NAMED_MEMORY ? "/dev/shm" : "/tmp",
							bytes, path);
		int flags = kind == DISK_PRIVATE
				    ? MAP_PRIVATE
				    : MAP_SHARED | (kind == NO_FILE ? MAP_ANONYMOUS : 0);

		assert_int_equal(ftruncate(fd, (off_t)bytes), 0);
		assert_true(kind != SEALED || !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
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
	int fd = memfd_create("short-lived", MFD_ALLOW_SEALING);

	assert_int_equal(ftruncate(fd, (off_t)PAGE), 0);
	assert_int_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);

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
		expect_private(memory + page * PAGE);
}

PAIR_TEST(mapping_follows_mremap)
{
	enum { WHILE_REGISTERED, AFTERWARDS, BY_SYSCALL, WAYS };
	struct link link = roomy_link(side);

	for (uint32_t way = 0; way < WAYS; way++) {
		uint8_t *memory = new_pages(8 * PAGE), *moved, *place = new_pages(64 * PAGE);
		size_t margin = 100;
		struct ibv_mr *mr = register_all(&link, memory + margin, 8 * PAGE - 2 * margin);

		exercise(side, &link, mr, way);
		if (way == AFTERWARDS)
			deregister(mr);
		if (way == BY_SYSCALL)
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

PAIR_TEST(mapping_keeps_its_key_when_mremap_grows_it_in_place)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(16 * PAGE);
	struct ibv_mr *mr = register_all(&link, memory + PAGE, 6 * PAGE);

	exercise(side, &link, mr, 1);
	assert_int_equal(munmap(memory + 8 * PAGE, 8 * PAGE), 0);
	assert_ptr_equal(mremap(memory, 8 * PAGE, 16 * PAGE, MREMAP_MAYMOVE), memory);
	check_filled(mr->addr, mr->length, 2);
	check_all(memory + 8 * PAGE, 8 * PAGE, 0);
	exercise(side, &link, mr, 3);
	expect_moved(memory + PAGE);
}

/* Once a mapping has been to another address, pages that come back no longer merge with it. */
SOLO_TEST(mapping_can_be_remapped_again_and_again)
{
	struct link link = link_create((struct shape){ 0 });
	size_t bytes = 8 * PAGE;
	uint8_t *memory = new_pages(bytes);

	for (uint32_t round = 0; round < 4; round++, bytes *= 2) {
		fill(memory, bytes, round);
		move_in_and_out(&link, memory + 2 * PAGE, 2 * PAGE);
		memory = mremap(memory, bytes, 2 * bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
				new_pages(2 * bytes));
		assert_ptr_not_equal(memory, MAP_FAILED);
		check_filled(memory, bytes, round);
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
	assert_int_equal(madvise(memory, PAGE, MADV_FREE), 0);
	expect_moved(memory);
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

/* A region that moves at once overtakes those that wait, so any of them may be left behind. */
PAIR_TEST(mapping_gives_way_to_copying_before_the_program_runs_out_of_mappings)
{
	enum { REGIONS = 4200, MOST_RUNS = 4096 };
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(2 * PAGE * REGIONS);
	static struct ibv_mr *mrs[REGIONS];
	uint32_t moved = 0, left = 0;

	for (uint32_t i = 0; i < REGIONS; i++) {
		mrs[i] = register_all(&link, memory + 2 * PAGE * i, PAGE);
		if (i % 1000 == 0)
			exercise(side, &link, mrs[i], i);
	}
	expect_moved(memory);
	usleep(200000); /* for those that wait to have their turn */

	FILE *maps = fopen("/proc/self/maps", "r");

	for (char line[512], *rest; fgets(line, sizeof(line), maps);) {
		size_t page = (strtoul(line, &rest, 16) - (uintptr_t)memory) / PAGE;

		if (page < (size_t)2 * REGIONS && strchr(rest, ' ')[4] == 's') {
			moved++;
			left += left == page / 2;
		}
	}
	fclose(maps);
	assert_in_range(moved, !memory_is_copied(), MOST_RUNS);
	exercise(side, &link, mrs[left], 1);
}

/* Moves that do not pay are soon given up, and the region that then lasts is moved all the same. */
PAIR_TEST(mapping_comes_later_after_many_brief_regions)
{
	struct link link = roomy_link(side);
	uint8_t *memory = memset(new_pages(MIB), 1, MIB);

	for (int i = 0; i < 1000; i++)
		deregister(register_all(&link, memory, MIB));

	struct ibv_mr *mr = register_all(&link, memory, MIB);

	exercise(side, &link, mr, 1);
	expect_moved(memory);
	exercise(side, &link, mr, 3);
}
