#include "memory.h"

#include <linux/seccomp.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/prctl.h>

struct link roomy_link(struct side *side)
{
	return link_up(side, (struct shape){ .bytes = MIB });
}

struct ibv_mr *register_all(const struct link *link, void *memory, size_t bytes)
{
	return register_memory(link, memory, bytes, ALL_RIGHTS);
}

void deregister(struct ibv_mr *mr)
{
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

void exercise(struct side *side, const struct link *link, const struct ibv_mr *mr, uint32_t seed)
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

bool is_shared(const void *address)
{
	FILE *maps = fopen("/proc/thread-self/maps", "r");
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

static void await_sharing(const void *address, bool shared)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; is_shared(address) != shared;
	     usleep(500))
		assert_true(now_ms() < deadline_ms);
}

void expect_moved(const void *address)
{
	await_sharing(address, !memory_is_copied());
}

void expect_private(const void *address)
{
	await_sharing(address, false);
}

void move_in_and_out(const struct link *link, void *memory, size_t bytes)
{
	struct ibv_mr *mr = register_all(link, memory, bytes);

	expect_moved(memory);
	deregister(mr);
	expect_private(memory);
}

size_t status_kib(const char *label)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];
	size_t kib = 0;

	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, label, strlen(label)))
			kib = strtoull(line + strlen(label), NULL, 10);
	fclose(status);
	return kib;
}

size_t count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	size_t count = 0;

	for (int c; (c = getc_unlocked(maps)) != EOF;)
		count += c == '\n';
	fclose(maps);
	return count;
}

pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, body, argument), 0);
	return thread;
}

static void *sleep_for_ever(void *started)
{
	sem_post(started);
	pause();
	fail_msg("%s", "pause has returned");
	return NULL;
}

/* ASan maps memory as a thread starts, and must not take a range that the test has just freed. */
void start_idle_thread(void)
{
	sem_t started;

	sem_init(&started, 0, 0);
	start_thread(sleep_for_ever, &started);
	assert_int_equal(sem_wait(&started), 0);
	sem_destroy(&started);
}

void install_filter(struct sock_filter *filter, unsigned short count)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ count, filter }))
		skip_because("this host has no seccomp");
}

void filter_call(long number, uint32_t action)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	install_filter(filter, COUNT(filter));
}

static volatile uint32_t *counter_in(const struct counters *counters, size_t page)
{
	return (volatile uint32_t *)(counters->memory + page * PAGE);
}

void counters_add(struct counters *counters)
{
	for (size_t page = 0; page < counters->pages; page++)
		++*counter_in(counters, page);
	counters->laps++;
}

void *counters_keep_adding(void *counters)
{
	while (!((struct counters *)counters)->stop)
		counters_add(counters);
	return NULL;
}

void counters_check(const struct counters *counters)
{
	for (size_t page = 0; page < counters->pages; page++)
		assert_int_equal(*counter_in(counters, page), counters->laps);
}
