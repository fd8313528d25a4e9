/* What a program pays for having an adapter: prints "name value", one a line. */
#include "holdings.h"
#include "queues.h"

#include "util/os.h"
#include "util/util.h"

#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define QP_COUNT 2000
#define REPEATS 50000

static double cpu_us(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return (double)used.tv_sec * 1e6 + (double)used.tv_nsec / 1e3;
}

static double registration_us(struct ibv_pd *pd, void *buffer, size_t bytes, int count)
{
	double start_s = seconds_now();

	for (int i = 0; i < count; i++)
		MUST(ibv_dereg_mr(register_memory(pd, buffer, bytes)));
	return (seconds_now() - start_s) * 1e6 / count;
}

static double queue_pair_us(struct ibv_pd *pd, struct ibv_cq *cq)
{
	double start_s = seconds_now();

	for (int i = 0; i < REPEATS; i++) {
		struct ibv_qp *qp = make_qp(pd, cq, 128);

		connect_qp(qp, qp->qp_num);
		MUST(ibv_destroy_qp(qp));
	}
	return (seconds_now() - start_s) * 1e6 / REPEATS;
}

/* With every receive posted, so that the whole queue is resident. */
static void print_sizes(struct ibv_pd *pd, struct ibv_cq *cq, const struct ibv_mr *mr)
{
	long descriptors = holdings_of(getpid()).descriptors;

	for (uint32_t depth = 16; depth <= 1024; depth *= 8) {
		long before = holdings_of(getpid()).resident_kib;

		for (int i = 0; i < QP_COUNT; i++) {
			struct ibv_qp *qp = make_qp(pd, cq, depth);

			for (uint32_t posted = 0; posted < depth; posted++)
				post_receive(qp, mr);
		}
		printf("qp_bytes_%u %ld\n", depth,
		       (holdings_of(getpid()).resident_kib - before) * 1024 / QP_COUNT);
	}
	printf("qp_descriptors %ld\n", holdings_of(getpid()).descriptors - descriptors);
}

int main(void)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_cq *cq = need(ibv_create_cq(pd->context, 16, NULL, NULL, 0), "a CQ");
	char *buffer = memset(need(malloc(MIB), "a buffer"), 1, MIB);

	printf("first_registration_us %f\n", registration_us(pd, buffer, MIB, 1));
	printf("next_registration_us %f\n", registration_us(pd, buffer, MIB, 1000));
	printf("small_registration_us %f\n", registration_us(pd, buffer, 4 * KIB, REPEATS));
	printf("queue_pair_us %f\n", queue_pair_us(pd, cq));
	print_sizes(pd, cq, register_memory(pd, buffer, KIB));

	double before_us = cpu_us();

	os_sleep_ns(NS_PER_S);
	printf("idle_cpu_us %.0f\n", cpu_us() - before_us);
	return 0;
}
