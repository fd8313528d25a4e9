/*
 * What two processes can do at best on this machine, which the benchmark prints beside its rows.
 *
 *   floors line CPU CPU       microseconds for a store on one CPU to be seen on the other
 *   floors wake CPU CPU       the same for an eventfd that a sleeping process reads
 *   floors memcpy CPU BYTES   messages a second that memcpy moves
 */
#include "pin.h"
#include "util/os.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUND_TRIPS 300000
#define WAKE_TRIPS 20000
#define COPY_NS (200 * NS_PER_MS)

static char *shared_memory(size_t bytes)
{
	char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	if (memory == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	return memory;
}

static void await(const _Atomic uint32_t *word, uint32_t value)
{
	while (load_acquire(word) != value)
		continue;
}

static double line_latency_us(const char *first_cpu, const char *second_cpu)
{
	_Atomic uint32_t *there = (void *)shared_memory(KIB), *back = (void *)shared_memory(KIB);

	pin(second_cpu);

	pid_t echo = fork();

	if (echo < 0)
		err(EXIT_FAILURE, "fork");
	if (!echo) {
		for (uint32_t turn = 1; turn <= ROUND_TRIPS; turn++) {
			await(there, turn);
			store_release(back, turn);
		}
		_exit(0);
	}
	pin(first_cpu);

	uint64_t start_ns = os_now_ns();

	for (uint32_t turn = 1; turn <= ROUND_TRIPS; turn++) {
		store_release(there, turn);
		await(back, turn);
	}

	uint64_t elapsed_ns = os_now_ns() - start_ns;

	waitpid(echo, NULL, 0);
	return (double)elapsed_ns / NS_PER_US / ROUND_TRIPS / 2;
}

static double wake_latency_us(const char *first_cpu, const char *second_cpu)
{
	int fds[] = { eventfd(0, 0), eventfd(0, 0) };
	pid_t echo = fork();
	eventfd_t count;

	if (echo < 0)
		err(EXIT_FAILURE, "fork");
	pin(echo ? first_cpu : second_cpu);

	uint64_t start_ns = os_now_ns();

	for (int step = !echo; step < 2 * WAKE_TRIPS + !echo; step++)
		if (step % 2 ? eventfd_read(fds[!echo], &count) : eventfd_write(fds[!!echo], 1))
			err(EXIT_FAILURE, "eventfd");
	if (!echo)
		_exit(0);
	waitpid(echo, NULL, 0);
	return (double)(os_now_ns() - start_ns) / NS_PER_US / WAKE_TRIPS / 2;
}

static double copies_per_second(const char *cpu, size_t bytes)
{
	void *(*volatile copy)(void *, const void *, size_t) = memcpy;
	uint64_t batch = max_u64(1, 4 * MIB / bytes), count = 0, elapsed_ns;

	pin(cpu);

	char *from = shared_memory(bytes), *to = shared_memory(bytes);
	uint64_t start_ns = os_now_ns();

	do {
		for (uint64_t i = 0; i < batch; i++)
			copy(to, from, bytes);
		count += batch;
		elapsed_ns = os_now_ns() - start_ns;
	} while (elapsed_ns < COPY_NS);
	return (double)count * NS_PER_S / (double)elapsed_ns;
}

int main(int argc, char **argv)
{
	size_t bytes = argc == 4 ? strtoull(argv[3], NULL, 10) : 0;

	if (argc == 4 && !strcmp(argv[1], "line"))
		printf("%f\n", line_latency_us(argv[2], argv[3]));
	else if (argc == 4 && !strcmp(argv[1], "wake"))
		printf("%f\n", wake_latency_us(argv[2], argv[3]));
	else if (bytes && !strcmp(argv[1], "memcpy"))
		printf("%f\n", copies_per_second(argv[2], bytes));
	else
		errx(2, "usage: floors line|wake CPU CPU | floors memcpy CPU BYTES");
	return 0;
}
