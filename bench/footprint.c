/* What a program pays for having an adapter: prints "name value", one a line. */
#include "base/os.h"

#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define QP_COUNT 2000

static long descriptor_count(void)
{
	DIR *directory = opendir("/proc/self/fd");
	long count = 0;

	if (!directory)
		err(EXIT_FAILURE, "/proc/self/fd");
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static long resident_bytes(void)
{
	char text[4096];

	os_read_text(AT_FDCWD, "/proc/self/smaps_rollup", text, sizeof(text));

	const char *field = strstr(text, "Rss:");

	if (!field)
		errx(EXIT_FAILURE, "cannot read the resident size");
	return strtol(field + strlen("Rss:"), NULL, 10) * 1024;
}

static double cpu_us(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return (double)used.tv_sec * 1e6 + (double)used.tv_nsec / 1e3;
}

/* With every receive posted, so that the whole queue is resident. */
static void create_full_qp(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t depth)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { depth, depth, 1, 1 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_recv_wr receive = { 0 }, *bad;
	struct ibv_qp *qp = ibv_create_qp(pd, &init);

	if (!qp ||
	    ibv_modify_qp(qp, &attr,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS))
		err(EXIT_FAILURE, "cannot make a queue pair");
	for (uint32_t i = 0; i < depth; i++)
		if (ibv_post_recv(qp, &receive, &bad))
			err(EXIT_FAILURE, "ibv_post_recv");
}

static double registration_us(struct ibv_pd *pd, void *buffer, int count)
{
	uint64_t start_ns = os_now_ns();

	for (int i = 0; i < count; i++) {
		struct ibv_mr *mr = ibv_reg_mr(pd, buffer, MIB,
					       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

		if (!mr || ibv_dereg_mr(mr))
			err(EXIT_FAILURE, "cannot register");
	}
	return (double)(os_now_ns() - start_ns) / 1e3 / count;
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_cq *cq = pd ? ibv_create_cq(context, 16, NULL, NULL, 0) : NULL;

	if (!cq)
		errx(EXIT_FAILURE, "cannot open an adapter");

	long descriptors = descriptor_count();

	for (uint32_t depth = 16; depth <= 1024; depth *= 8) {
		long before = resident_bytes();

		for (int i = 0; i < QP_COUNT; i++)
			create_full_qp(pd, cq, depth);
		printf("qp_bytes_%u %ld\n", depth, (resident_bytes() - before) / QP_COUNT);
	}
	printf("qp_descriptors %ld\n", descriptor_count() - descriptors);

	char *buffer = malloc(MIB);

	if (!buffer)
		err(EXIT_FAILURE, "malloc");
	memset(buffer, 1, MIB);
	printf("first_registration_us %.1f\n", registration_us(pd, buffer, 1));
	printf("next_registration_us %.1f\n", registration_us(pd, buffer, 1000));
	free(buffer);

	double before_us = cpu_us();

	os_sleep_ns(NS_PER_S);
	printf("idle_cpu_us %.0f\n", cpu_us() - before_us);
	return 0;
}
