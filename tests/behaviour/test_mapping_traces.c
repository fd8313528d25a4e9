/* Registration breaks nobody else's hold on a page, and leaves nothing behind. */
#include "memory.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <linux/mempolicy.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define BYTES (64 * KIB)

/* ---- Other holders ---- */

struct ring {
	int fd;
	struct io_uring_params params;
};

static struct ring ring_with_fixed_buffer(void *buffer)
{
	struct ring ring = { 0 };

	ring.fd = (int)syscall(SYS_io_uring_setup, 1, &ring.params);
	if (ring.fd < 0 || !(ring.params.features & IORING_FEAT_SINGLE_MMAP))
		skip_because("this host has no io_uring");
	assert_int_equal(syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_BUFFERS,
				 &(struct iovec){ buffer, BYTES }, 1),
			 0);
	return ring;
}

/* The ring's only request. */
static void expect_fixed_read_to_land(const struct ring *ring, uint8_t *buffer)
{
	uint8_t *queues = mmap(NULL, ring->params.sq_off.array + sizeof(uint32_t),
			       PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, IORING_OFF_SQ_RING);
	struct io_uring_sqe *entry = mmap(NULL, sizeof(*entry), PROT_READ | PROT_WRITE, MAP_SHARED,
					  ring->fd, IORING_OFF_SQES);
	uint8_t *content = new_pages(BYTES);
	int file = memfd_create("content", 0);

	fill(content, BYTES, 77);
	assert_int_equal(write(file, content, BYTES), BYTES);
	*entry = (struct io_uring_sqe){
		.opcode = IORING_OP_READ_FIXED, .fd = file, .addr = (uintptr_t)buffer, .len = BYTES
	};
	*(volatile uint32_t *)(queues + ring->params.sq_off.tail) = 1;
	assert_int_equal(
		syscall(SYS_io_uring_enter, ring->fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1);
	check_filled(buffer, BYTES, 77);
}

/* On A the ring takes the buffer before the registration, and on B after it. */
PAIR_TEST(mapping_breaks_no_fixed_buffer_of_an_io_uring)
{
	struct link link = roomy_link(side);
	uint8_t *buffer = new_pages(BYTES);
	struct ibv_mr *mr = side->is_a ? NULL : register_all(&link, buffer, BYTES);
	struct ring ring = ring_with_fixed_buffer(buffer);

	mr = mr ? mr : register_all(&link, buffer, BYTES);
	exercise(side, &link, mr, 1);
	deregister(mr);
	exercise(side, &link, register_all(&link, buffer + PAGE, PAGE), 3);
	expect_fixed_read_to_land(&ring, buffer);
}

/* Direct I/O holds its pages until it ends, and nothing shows which. */
PAIR_TEST(mapping_leaves_pages_where_they_are_while_there_is_an_aio_ring)
{
	struct link link = roomy_link(side);
	uint8_t *before = new_pages(BYTES), *after = new_pages(BYTES);
	struct ibv_mr *mr = register_all(&link, before, BYTES);
	aio_context_t ring = 0;

	if (syscall(SYS_io_setup, 1, &ring))
		skip_because("this host forbids asynchronous I/O");
	deregister(mr);
	exercise(side, &link, mr = register_all(&link, after, BYTES), 1);
	assert_int_equal(is_shared(before), !memory_is_copied());
	assert_false(is_shared(after));
	deregister(mr);
	assert_int_equal(syscall(SYS_io_destroy, ring), 0);
	move_in_and_out(&link, after, BYTES);
	expect_private(before);
}

/* As MPI's ranks on one host do. B counts in A's page, which A keeps moving. */
PAIR_TEST(mapping_loses_no_write_of_a_programs_own_process_vm_writev)
{
	enum { ADDS = 20000 };
	struct link link = link_create((struct shape){ 0 });
	uint64_t *counter = new_pages(BYTES), value = 0;
	struct iovec local = { &value, sizeof(value) };
	struct iovec remote = { (void *)exchange_number(side, (uintptr_t)counter), sizeof(value) };

	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

	pid_t other = (pid_t)exchange_number(side, (uint64_t)getpid());

	if (getenv("SOFTHCA_TEST_PID_NAMESPACE"))
		skip_because("the other side's process has no number here");
	for (uint64_t i = 0; !side->is_a && i < ADDS; i++) {
		assert_int_equal(process_vm_readv(other, &local, 1, &remote, 1, 0), sizeof(value));
		assert_int_equal(value++, i);
		assert_int_equal(process_vm_writev(other, &local, 1, &remote, 1, 0), sizeof(value));
	}
	while (side->is_a && !other_side_waits(side))
		move_in_and_out(&link, counter, BYTES);
	meet(side);
	assert_int_equal(*counter, side->is_a ? ADDS : 0);
}

/* The library's own thread may unmap something meanwhile. */
static __thread void *volatile unmapped;

static int note_munmap(void *address, size_t length)
{
	unmapped = address;
	return (int)syscall(SYS_munmap, address, length);
}

/* As UCX does for its cache of registrations, which would otherwise keep a freed buffer's key. */
SOLO_TEST(mapping_hides_no_call_of_libcs_from_a_library_that_patches_munmap)
{
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
	struct __attribute__((packed)) {
		uint16_t load;
		void *target;
		uint16_t jump;
	} patch = { 0xb848, (void *)note_munmap, 0xe0ff };
	char *found = dlsym(RTLD_DEFAULT, "munmap"), *page = found - (uintptr_t)found % PAGE;

	assert_int_equal(mprotect(page, 2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC), 0);
	memcpy(found, &patch, sizeof(patch));
	for (int has_device = 0; has_device < 2; has_device++) {
		void *volatile block = malloc(64 * MIB);
		uintptr_t start = (uintptr_t)block - (uintptr_t)block % PAGE;

		if (has_device)
			ibv_reg_mr(ibv_alloc_pd(open_device(0)), block, PAGE, ALL_RIGHTS);
		unmapped = NULL;
		free(block);
		assert_int_equal((uintptr_t)unmapped, start);
	}
#else
	(void)note_munmap;
	skip_because("it needs x86-64 and glibc's allocator");
#endif
}

/* Whether smaps shows a flag, such as " lo", for the mapping that has the address. */
static bool has_flag(const void *address, const char *flag)
{
	FILE *smaps = fopen("/proc/self/smaps", "r");
	bool is_inside = false, found = false;
	char line[512], *rest;

	while (fgets(line, sizeof(line), smaps)) {
		uintptr_t start = strtoull(line, &rest, 16);

		if (*rest == '-')
			is_inside = start <= (uintptr_t)address &&
				    (uintptr_t)address < strtoull(rest + 1, NULL, 16);
		else if (is_inside && !strncmp(line, "VmFlags:", 8))
			found = strstr(line, flag);
	}
	fclose(smaps);
	return found;
}

/* As libfabric's monitor has one. Nobody reads its events here, so one would never end. */
SOLO_TEST(mapping_takes_no_range_from_a_userfaultfd)
{
	struct link link = link_create((struct shape){ 0 });
	uint8_t *memory = memset(new_pages(BYTES), 1, BYTES);
	struct uffdio_api api = { UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP };
	struct uffdio_register range = { { (uintptr_t)memory, BYTES },
					 UFFDIO_REGISTER_MODE_MISSING };
	int fd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

	if (fd < 0 || ioctl(fd, UFFDIO_API, &api) || ioctl(fd, UFFDIO_REGISTER, &range))
		skip_because("this host forbids userfaultfd");
	deregister(register_all(&link, memory, BYTES));
	assert_true(has_flag(memory, " um"));
}

/* ---- What a mapping has beside its pages ---- */

enum attribute { HUGE_PAGES, NO_DUMP, LOCK, POLICY, ATTRIBUTES };

/* The sanitizers make mlock do nothing. */
static bool set_attribute(void *memory, enum attribute attribute)
{
	return !(attribute == HUGE_PAGES ? madvise(memory, BYTES, MADV_HUGEPAGE)
		 : attribute == NO_DUMP	 ? madvise(memory, BYTES, MADV_DONTDUMP)
		 : attribute == LOCK
			 ? syscall(SYS_mlock, memory, BYTES)
			 : syscall(SYS_mbind, memory, BYTES, MPOL_INTERLEAVE, &(long){ 1 }, 64, 0));
}

static bool has_attribute(void *memory, enum attribute attribute)
{
	static const char *const flags[] = { " hg", " dd", " lo" };
	int policy = -1;

	if (attribute != POLICY)
		return has_flag(memory, flags[attribute]);
	syscall(SYS_get_mempolicy, &policy, NULL, 0, memory, MPOL_F_ADDR);
	return policy == MPOL_INTERLEAVE;
}

/* Each case has the same address, so that none may inherit from the one before. */
SOLO_TEST(mapping_keeps_locks_policy_and_advice_given_before_or_after)
{
	struct link link = link_create((struct shape){ 0 });
	uint8_t *memory = new_pages(BYTES);

	for (int round = 2 * ATTRIBUTES; round--;) {
		enum attribute attribute = (enum attribute)(round / 2);
		bool is_set = round % 2 && set_attribute(memory, attribute);
		struct ibv_mr *mr = register_all(&link, memory, BYTES);

		expect_moved(memory);
		is_set |= round % 2 == 0 && set_attribute(memory, attribute);
		for (enum attribute each = 0; each < ATTRIBUTES; each++)
			assert_int_equal(has_attribute(memory, each), is_set && each == attribute);
		deregister(mr);
		expect_private(memory);
		assert_int_equal(has_attribute(memory, attribute), is_set);
		assert_ptr_equal(mmap(memory, BYTES, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
				 memory);
	}
}

/* ---- What stays ---- */

/* Its private pages, and what its memfds hold. */
static size_t memory_in_use_kib(void)
{
	DIR *descriptors = opendir("/proc/self/fd");
	size_t kib = status_kib("RssAnon:");

	for (struct dirent *entry; (entry = readdir(descriptors));) {
		char link[8] = "";
		struct stat file;

		if (readlinkat(dirfd(descriptors), entry->d_name, link, sizeof(link) - 1) > 0 &&
		    !strcmp(link, "/memfd:") &&
		    !fstatat(dirfd(descriptors), entry->d_name, &file, 0))
			kib += (size_t)file.st_blocks / 2;
	}
	closedir(descriptors);
	return kib;
}

SOLO_TEST(mapping_gives_memory_back_in_any_order)
{
	enum { DEREGISTER_FIRST, UNMAP_FIRST, BESIDE_A_RING, ORDERS };
	struct link link = link_create((struct shape){ 0 });
	size_t bytes = 64 * MIB, before_kib = memory_in_use_kib();
	aio_context_t ring = 0;

	start_idle_thread();
	for (int order = 0; order < ORDERS; order++) {
		void *memory = new_pages(bytes);
		struct ibv_mr *mr = register_all(&link, memory, bytes);

		if (order == BESIDE_A_RING)
			syscall(SYS_io_setup, 1, &ring);
		if (order != UNMAP_FIRST)
			deregister(mr);
		memset(memory, 1, bytes);
		assert_int_equal(munmap(memory, bytes), 0);
		assert_in_range(memory_in_use_kib(), 0, before_kib + 16 * KIB);
		if (order == UNMAP_FIRST)
			deregister(mr);
	}
}

SOLO_TEST(mapping_keeps_the_count_of_mappings_level)
{
	enum { REGIONS = 200 };
	struct link link = link_create((struct shape){ 0 });
	size_t bytes = 3 * PAGE * REGIONS;
	struct ibv_mr *mrs[REGIONS];

	for (int kind = 0; kind < 3; kind++) {
		uint8_t *pool =
			mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | (kind == 1 ? MAP_NORESERVE : 0), -1, 0);

		if (kind == 2)
			madvise(pool, bytes, MADV_HUGEPAGE);

		size_t before = count_mappings();

		for (size_t i = 0; i < REGIONS; i++)
			mrs[i] = register_all(&link, pool + 3 * PAGE * i, (1 + i % 2) * PAGE);
		expect_moved(mrs[REGIONS - 1]->addr);
		for (size_t i = 0; i < REGIONS; i++)
			deregister(mrs[i]);
		expect_private(pool + 3 * PAGE * (REGIONS - 1));
		assert_in_range(count_mappings(), 0, before + 20);
	}
}

SOLO_TEST(mapping_costs_little_under_mlockall_before_the_device_is_opened)
{
#if defined(__SANITIZE_ADDRESS__)
	skip_because("a sanitizer's own mappings cannot be locked");
#endif
	size_t before_kib = status_kib("VmRSS:");

	if (mlockall(MCL_FUTURE))
		skip_because("this host forbids mlockall");

	struct link link = link_create((struct shape){ 0 });

	expect_moved(link.buffer);
	assert_true(has_flag(link.buffer, " lo"));
	assert_in_range(status_kib("VmRSS:"), 0, before_kib + 8 * KIB);
}

SOLO_TEST(mapping_costs_little_under_mlockall_afterwards)
{
#if defined(__SANITIZE_ADDRESS__)
	skip_because("a sanitizer's own mappings cannot be locked");
#endif
	struct link link = link_create((struct shape){ 0 });
	size_t before_kib = status_kib("RssShmem:");

	if (mlockall(MCL_CURRENT | MCL_FUTURE))
		skip_because("ulimit -l is too low for mlockall");
	assert_true(has_flag(link.buffer, " lo") && !has_flag(link.buffer, " lf"));
	assert_false(has_flag(new_pages(PAGE), " lf"));
	assert_in_range(status_kib("RssShmem:"), 0, before_kib + KIB);
}

PAIR_TEST(mapping_of_a_peer_takes_little_address_space)
{
	needs_shared_memory();
	/* glibc would reserve 64 MiB whenever the progress thread first allocates. */
	mallopt(M_ARENA_MAX, 1);

	struct link link = link_up(side, (struct shape){ 0 });
	size_t before_kib = status_kib("VmSize:") - status_kib("VmData:");

	post_receive(&link, 0, slice(&link, 0, 8));
	meet(side);
	assert_int_equal(send_slice(&link, 8, 8), IBV_WC_SUCCESS);
	assert_in_range(status_kib("VmSize:") - status_kib("VmData:"), 0, before_kib + 16 * KIB);
}
