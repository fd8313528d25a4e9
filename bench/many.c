/*
 * One process with very many objects, or one very large. Prints the seconds that it takes to make,
 * use and destroy them, and the KiB that they take beside the program's own buffers.
 *
 *   many qps COUNT       connected in pairs on one CQ, each with a message each way
 *   many cqs COUNT       the same, with a CQ and a region for each queue pair
 *   many regions COUNT   of 64 bytes each
 *   many bytes COUNT     in one region, all touched, which another process reads; here the KiB
 *                        are the peak of the whole process
 */
#include "holdings.h"
#include "queues.h"

#include "util/util.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define QP_DEPTH 16
#define REGION_BYTES 64
#define READ_BYTES (4 * MIB)
#define PAGE_BYTES 4096

static double start_s;
static long start_kib, peak_kib;

static void begin(void)
{
	start_kib = holdings_of(getpid()).resident_kib;
	start_s = seconds_now();
}

static void note_peak(void)
{
	double before_s = seconds_now();

	peak_kib = holdings_of(getpid()).resident_kib - start_kib;
	start_s += seconds_now() - before_s;
}

static void *touched(size_t bytes)
{
	return memset(map_memory(bytes, MAP_PRIVATE), 1, bytes);
}

static void many_qps(size_t count, bool has_own_cq)
{
	struct end {
		struct ibv_qp *qp;
		struct ibv_mr *mr;
		uint64_t buffer;
	} *ends = touched(count * sizeof(*ends));
	struct ibv_pd *pd = open_pd();
	struct ibv_cq *cq = NULL;
	struct ibv_mr *mr = NULL;

	begin();
	for (size_t i = 0; i < count; i++) {
		if (has_own_cq || !i) {
			cq = need(ibv_create_cq(pd->context, QP_DEPTH, NULL, NULL, 0), "a CQ");
			mr = register_memory(pd, &ends[i].buffer, sizeof(uint64_t));
		}
		ends[i] = (struct end){ make_qp(pd, cq, QP_DEPTH), mr };
		post_receive(ends[i].qp, mr);
	}
	for (size_t i = 0; i < count; i++)
		connect_qp(ends[i].qp, ends[i ^ 1].qp->qp_num);
	for (size_t i = 0; i < count; i++) {
		post_send(ends[i].qp, ends[i].mr);
		MUST(await_message(ends[i ^ 1].qp->recv_cq) != ends[i ^ 1].qp);
	}
	note_peak();
	for (size_t i = count; i--;) {
		cq = ends[i].qp->recv_cq;
		MUST(ibv_destroy_qp(ends[i].qp));
		MUST((has_own_cq || !i) && (ibv_dereg_mr(ends[i].mr) || ibv_destroy_cq(cq)));
	}
}

static void many_regions(size_t count)
{
	struct ibv_mr **regions = touched(count * sizeof(void *));
	char *memory = touched(count * REGION_BYTES);
	struct ibv_pd *pd = open_pd();

	begin();
	for (size_t i = 0; i < count; i++)
		regions[i] = register_memory(pd, memory + i * REGION_BYTES, REGION_BYTES);
	note_peak();
	for (size_t i = 0; i < count; i++)
		MUST(ibv_dereg_mr(regions[i]));
}

static void read_all(struct ibv_qp *qp, struct target from, size_t bytes)
{
	uint64_t *buffer = touched(READ_BYTES);
	struct ibv_mr *mr = register_memory(qp->pd, buffer, READ_BYTES);

	for (size_t at = 0; at < bytes; at += READ_BYTES) {
		struct ibv_sge sge = { (uintptr_t)buffer, (uint32_t)min_u64(READ_BYTES, bytes - at),
				       mr->lkey };
		struct ibv_send_wr *bad, wr = { 0,
						NULL,
						&sge,
						1,
						IBV_WR_RDMA_READ,
						IBV_SEND_SIGNALED,
						.wr.rdma = { from.address + at, from.rkey } };

		MUST(ibv_post_send(qp, &wr, &bad));
		await_completion(qp->send_cq);
		for (size_t page = 0; page < sge.length; page += PAGE_BYTES)
			MUST(buffer[page / sizeof(*buffer)] != at + page);
	}
}

static void many_bytes(size_t bytes)
{
	struct pair pair = pair_fork(1);
	struct rusage usage;

	if (pair.is_child) {
		read_all(pair.qp, pair_exchange(&pair, (struct target){ 0 }), bytes);
		exit(EXIT_SUCCESS);
	}

	uint64_t *memory = map_memory(bytes, MAP_PRIVATE);

	for (size_t at = 0; at < bytes; at += PAGE_BYTES)
		memory[at / sizeof(*memory)] = at;
	begin();

	struct ibv_mr *mr = register_memory(pair.qp->pd, memory, bytes);

	pair_exchange(&pair, (struct target){ (uintptr_t)memory, .rkey = mr->rkey });
	reap_children();
	MUST(ibv_dereg_mr(mr));
	for (size_t at = 0; at < bytes; at += PAGE_BYTES)
		MUST(memory[at / sizeof(*memory)] != at);
	getrusage(RUSAGE_SELF, &usage);
	peak_kib = usage.ru_maxrss;
}

int main(int argc, char **argv)
{
	size_t count = argc == 3 ? strtoull(argv[2], NULL, 10) / 2 * 2 : 0;

	if (count && (!strcmp(argv[1], "qps") || !strcmp(argv[1], "cqs")))
		many_qps(count, *argv[1] == 'c');
	else if (count && !strcmp(argv[1], "regions"))
		many_regions(count);
	else if (count && !strcmp(argv[1], "bytes"))
		many_bytes(align_up(count, PAGE_BYTES));
	else
		errx(2, "usage: many qps|cqs|regions|bytes COUNT");
	printf("seconds %f\nkib %ld\n", seconds_now() - start_s, peak_kib);
	return 0;
}
