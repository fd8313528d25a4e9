/* Threads that register, unmap and fork, while others keep writing to the pages concerned. */
#include "threads.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
#define POOL_BYTES (POOL_PAGES * sizeof(*pool))
#define MAX_THREADS 32

/* Mostly long enough for a move to pay, so that the library does not put them off. */
#define MAX_LIFE_US 80000

struct pool_page *pool;

static struct ibv_pd *pd;
static struct repeater {
	pthread_t thread;
	void (*step)(void *argument);
	void *argument;
	uint64_t seed;
} repeaters[MAX_THREADS];
static size_t repeater_count;

void *pool_take(size_t bytes)
{
	static size_t taken;

	require(bytes <= sizeof(pool->rest) && taken < POOL_PAGES, "the pool is too small");
	return pool[taken++ * 37 % POOL_PAGES].rest;
}

static void *repeat(void *argument)
{
	const struct repeater *repeater = argument;

	random_seed(repeater->seed);
	while (!board->threads_must_end)
		repeater->step(repeater->argument);
	return NULL;
}

void threads_repeat(void (*step)(void *argument), void *argument)
{
	struct repeater *repeater = &repeaters[repeater_count++];

	*repeater = (struct repeater){ .step = step, .argument = argument, .seed = random_word() };
	require(!pthread_create(&repeater->thread, NULL, repeat, repeater), "pthread_create");
}

static void nap(uint32_t most_us)
{
	require(!usleep(random_below(most_us)), "usleep: %m");
}

static void count_in_every_page(void *argument)
{
	size_t writer = (size_t)argument;
	uint64_t expected = pool->counts[writer];

	for (size_t page = 0; page < POOL_PAGES; page++)
		require(pool[page].counts[writer]++ == expected, "a write to page %zu is lost",
			page);
	if (one_in(64))
		nap(1000);
}

static struct ibv_mr *register_part(uint8_t *memory, size_t bytes)
{
	uint32_t start = random_below((uint32_t)bytes);
	struct ibv_mr *mr =
		ibv_reg_mr(pd, memory + start, 1 + random_below((uint32_t)bytes - start), RIGHTS);

	require(mr, "ibv_reg_mr: %m");
	board->regions++;
	return mr;
}

static void note_if_moved(const struct ibv_mr *mr)
{
	uintptr_t page = (uintptr_t)mr->addr;
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *rest;

	while (maps && fgets(line, sizeof(line), maps))
		if (strtoull(line, &rest, 16) <= page && page < strtoull(rest + 1, &rest, 16))
			board->moves += rest[4] == 's';
	require(maps && !fclose(maps), "/proc/self/maps: %m");
}

static void register_in_pool(void *unused)
{
	size_t bytes = one_in(8) ? POOL_BYTES : POOL_BYTES / 8;
	struct ibv_mr *mr = register_part(
		(uint8_t *)pool + random_below((uint32_t)(POOL_BYTES - bytes + 1)), bytes);

	(void)unused;
	nap(MAX_LIFE_US);
	note_if_moved(mr);
	require(!ibv_dereg_mr(mr), "ibv_dereg_mr: %m");
}

static uint8_t *resize(uint8_t *memory, size_t bytes, bool is_on_heap)
{
	memory = is_on_heap ? realloc(memory, 2 * bytes)
			    : mremap(memory, bytes, 2 * bytes, MREMAP_MAYMOVE);
	require(memory && memory != MAP_FAILED, "growing memory: %m");
	return memory;
}

/* The heap's pages also hold the other threads' blocks, and the allocator's own data. */
static void register_and_give_up(void *unused)
{
	size_t bytes = 1 + random_below(one_in(4) ? 1 << 20 : 1 << 13), mapped = bytes;
	bool is_on_heap = one_in(2), deregisters_first = one_in(2);
	uint8_t *memory = is_on_heap ? malloc(bytes)
				     : mmap(NULL, bytes, PROT_READ | PROT_WRITE,
					    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint64_t seed = random_word();

	(void)unused;
	require(memory && memory != MAP_FAILED, "no memory");
	pattern_fill(memory, bytes, seed);

	struct ibv_mr *mr = register_part(memory, bytes);

	nap(MAX_LIFE_US);
	note_if_moved(mr);
	pattern_require(memory, bytes, seed, "a region");
	pattern_fill(memory, bytes, ++seed);
	require(!deregisters_first || !ibv_dereg_mr(mr), "ibv_dereg_mr: %m");
	if (one_in(3)) {
		memory = resize(memory, bytes, is_on_heap);
		mapped *= 2;
	}
	pattern_require(memory, bytes, seed, "memory after its region");
	if (is_on_heap)
		free(memory);
	else
		require(!munmap(memory, mapped), "munmap: %m");
	require(deregisters_first || !ibv_dereg_mr(mr), "ibv_dereg_mr: %m");
}

static void fork_and_scribble(void *unused)
{
	bool has_handlers = one_in(2);
	pid_t child = has_handlers ? fork() : _Fork();
	int status;

	(void)unused;
	if (!child) {
		uint64_t before = digest((uint8_t *)pool, POOL_BYTES);

		/* A sanitizer's allocator may have stayed locked. */
		for (int i = 0; has_handlers && !SANITIZED && i < 100; i++)
			free(memset(malloc(5000), 1, 5000));
		usleep(random_below(2000));

		bool stood_still = digest((uint8_t *)pool, POOL_BYTES) == before;

		explicit_bzero(pool, POOL_BYTES);
		_exit(!stood_still);
	}
	require(child > 0 && waitpid(child, &status, 0) == child, "fork: %m");
	require(!status, "the child of a fork has ended with status %#x", status);
	board->forks++;
	nap(MAX_LIFE_US);
}

static void *add_one(void *counter)
{
	++*(volatile uint64_t *)counter;
	return NULL;
}

static void count_in_a_new_thread(void *counter)
{
	uint64_t before = *(uint64_t *)counter;
	pthread_t thread;

	require(!pthread_create(&thread, NULL, add_one, counter) && !pthread_join(thread, NULL) &&
			*(uint64_t *)counter == before + 1,
		"a new thread's write is lost");
	nap(2000);
}

void threads_run(uint64_t seed)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;

	random_seed(seed);
	pd = context ? ibv_alloc_pd(context) : NULL;
	pool = mmap(NULL, POOL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(pd && pool != MAP_FAILED, "making a PD and the pool: %m");
	ibv_free_device_list(devices);
	calls_start();
	for (size_t twice = 0; twice < 2; twice++) {
		threads_repeat(count_in_every_page, (void *)twice);
		threads_repeat(register_in_pool, NULL);
		threads_repeat(register_and_give_up, NULL);
	}
	threads_repeat(fork_and_scribble, NULL);
	threads_repeat(count_in_a_new_thread, pool_take(sizeof(uint64_t)));
	while (repeater_count)
		pthread_join(repeaters[--repeater_count].thread, NULL);
	require(!ibv_dealloc_pd(pd) && !ibv_close_device(context), "closing the device: %m");
}
