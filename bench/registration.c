/*
 * What registering costs a program with threads.
 *
 *   registration loop BYTES COUNT   registers, receives one message and deregisters, again and
 * again registration beside MAPPINGS    registers new buffers, beside so many other mappings
 *   registration first              registers 1 GiB that has been touched, and copies it
 *   registration peak               the most memory that this registration takes beside the GiB
 */
#include "holdings.h"
#include "queues.h"

#include "util/util.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define GIB (1024 * MIB)
#define NEW_BUFFERS 1000
#define FIRST_BUFFERS 11 /* of which each is moved at once */
#define NEW_BUFFER_BYTES (64 * KIB)

static void *touched(size_t bytes)
{
	return memset(map_memory(bytes, MAP_PRIVATE), 1, bytes);
}

static void loop(uint32_t bytes, long count)
{
	struct pair pair = pair_fork(4);
	void *buffer = touched(bytes);

	start_idle_thread();

	struct ibv_mr *source = pair.is_child ? register_memory(pair.qp->pd, buffer, bytes) : NULL;

	pair_exchange(&pair, (struct target){ 0 });

	double start_s = seconds_now();

	for (long i = 0; i < count; i++) {
		struct ibv_mr *mr = source ? NULL : register_memory(pair.qp->pd, buffer, bytes);

		if (mr)
			post_receive_of(pair.qp, mr, 0, bytes);
		else
			post_send_of(pair.qp, source, bytes);
		await_completion(pair.qp->recv_cq);
		MUST(mr && ibv_dereg_mr(mr));
	}
	if (!pair.is_child)
		printf("us %f\n", (seconds_now() - start_s) * 1e6 / (double)count);
	reap_children();
}

static int compare(const void *first, const void *second)
{
	return (*(const double *)first > *(const double *)second) -
	       (*(const double *)first < *(const double *)second);
}

/* Half of the others lie below the buffers, and half above. */
static void beside(long mappings)
{
	struct ibv_pd *pd = open_pd();
	double times_us[NEW_BUFFERS];
	char *buffers = NULL;

	start_idle_thread();
	for (long i = 0; i <= mappings; i++) {
		if (i == mappings / 2)
			buffers = touched(2 * NEW_BUFFER_BYTES * NEW_BUFFERS);
		else
			MUST(mprotect(touched(4 * KIB), 4 * KIB, i % 2 ? PROT_READ : PROT_NONE));
	}

	double begin_s = seconds_now();

	for (size_t i = 0; i < NEW_BUFFERS; i++) {
		double start_s = seconds_now();

		register_memory(pd, buffers + 2 * i * NEW_BUFFER_BYTES, NEW_BUFFER_BYTES);
		times_us[i] = (seconds_now() - start_s) * 1e6;
	}
	printf("mean_us %f\n", (seconds_now() - begin_s) * 1e6 / NEW_BUFFERS);
	qsort(times_us, FIRST_BUFFERS, sizeof(*times_us), compare);
	printf("first_us %f\n", times_us[FIRST_BUFFERS / 2]);
}

static void first(void)
{
	struct ibv_pd *pd = open_pd();
	void *memory = touched(GIB), *fresh = map_memory(GIB, MAP_PRIVATE);

	start_idle_thread();
	/* A virtual machine's first use of a page costs far more, and would favour whoever came
	 * second. */
	munmap(touched(GIB), GIB);

	double start_s = seconds_now();

	memcpy(fresh, memory, GIB);
	printf("copy_ms %f\n", (seconds_now() - start_s) * 1e3);
	munmap(fresh, GIB);
	start_s = seconds_now();
	register_memory(pd, memory, GIB);
	printf("ms %f\n", (seconds_now() - start_s) * 1e3);
}

/* A thread would be stopped meanwhile, so a process watches. */
static void peak(void)
{
	enum { STARTING, READY, WATCHED, DONE };
	_Atomic int *stage = map_memory(sizeof(*stage), MAP_SHARED);
	pid_t child = fork();

	if (!child) {
		struct ibv_pd *pd = open_pd();
		void *memory = touched(GIB);

		start_idle_thread();
		for (*stage = READY; *stage == READY;)
			continue;
		register_memory(pd, memory, GIB);
		for (*stage = DONE; *stage == DONE;)
			continue;
		return;
	}
	while (*stage == STARTING)
		continue;

	long before_kib = holdings_kib(child), most_kib = before_kib;

	for (*stage = WATCHED; *stage == WATCHED;) {
		long kib = holdings_kib(child);

		most_kib = kib > most_kib ? kib : most_kib;
	}
	*stage = STARTING;
	printf("mib %f\n", (double)(most_kib - before_kib) / KIB);
	reap_children();
}

int main(int argc, char **argv)
{
	if (argc == 4 && !strcmp(argv[1], "loop"))
		loop((uint32_t)strtoul(argv[2], NULL, 10), strtol(argv[3], NULL, 10));
	else if (argc == 3 && !strcmp(argv[1], "beside"))
		beside(strtol(argv[2], NULL, 10));
	else if (argc == 2 && !strcmp(argv[1], "first"))
		first();
	else if (argc == 2 && !strcmp(argv[1], "peak"))
		peak();
	else
		return EXIT_FAILURE;
	return 0;
}
