/*
 * Processes that only poll, however many there are. Prints "name value", one a line.
 *
 *   crowd mesh COUNT      all to all, with some rounds of messages on every connection
 *   crowd pairs COUNT     in pairs that play ping-pong for some seconds
 *   crowd idle COUNT CPU CPU
 *                         one pair, on a CQ with so many idle queue pairs and on one without
 */
#include "holdings.h"
#include "pin.h"
#include "queues.h"

#include "util/util.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MAX_PROCESSES 512
#define MAX_IDLE 60000
#define DEPTH 16
#define MESH_ROUNDS 100
#define PAIRS_SECONDS 3
#define TRIPS_IN_A_LOOK 16
#define IDLE_TURNS 100
#define TRIPS_IN_A_TURN 5000

static struct {
	pthread_barrier_t barrier;
	uint32_t qpns[MAX_PROCESSES][MAX_PROCESSES], idle_qpns[2][MAX_IDLE + 1];
	_Atomic long kib;
	struct score {
		uint64_t trips;
		double longest_gap_s;
	} scores[MAX_PROCESSES / 2];
} * shared;

static unsigned rank;
static struct ibv_pd *pd;
static struct ibv_mr *mr;

static void meet(void)
{
	pthread_barrier_wait(&shared->barrier);
}

static void start_processes(unsigned count)
{
	static uint64_t buffer;
	pthread_barrierattr_t attr;

	shared = map_memory(sizeof(*shared), MAP_SHARED);
	pthread_barrierattr_init(&attr);
	pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &attr, count);
	for (rank = 0; rank < count; rank++) {
		pid_t child = fork();

		MUST(child < 0);
		if (!child)
			break;
	}
	if (rank == count) {
		reap_children();
		exit(EXIT_SUCCESS);
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	pd = open_pd();
	mr = register_memory(pd, &buffer, sizeof(buffer));
}

static struct ibv_cq *make_cq(unsigned entries)
{
	return need(ibv_create_cq(pd->context, (int)entries, NULL, NULL, 0), "a CQ");
}

static struct ibv_qp *make_filled_qp(struct ibv_cq *cq, uint32_t *qpn)
{
	struct ibv_qp *qp = make_qp(pd, cq, DEPTH);

	for (int i = 0; i < DEPTH; i++)
		post_receive(qp, mr);
	*qpn = qp->qp_num;
	return qp;
}

static void mesh(unsigned count)
{
	struct ibv_qp *qps[MAX_PROCESSES];
	double start_s = seconds_now();

	start_processes(count);

	struct ibv_cq *cq = make_cq(2 * DEPTH * count);

	for (unsigned peer = 0; peer < count; peer++)
		qps[peer] = make_filled_qp(cq, &shared->qpns[rank][peer]);
	meet();
	for (unsigned peer = 0; peer < count; peer++)
		connect_qp(qps[peer], shared->qpns[peer][rank]);
	meet();
	for (int round = 0, sends = 0, receives = 0; round < MESH_ROUNDS; round++) {
		for (unsigned peer = 0; peer < count; peer++, sends++, receives++)
			post_send(qps[peer], mr);
		while (sends || receives > 0) {
			struct ibv_wc wc = await_completion(cq);

			if (wc.opcode == IBV_WC_RECV)
				post_receive(to_pointer(wc.wr_id), mr);
			--*(wc.opcode == IBV_WC_RECV ? &receives : &sends);
		}
	}
	meet();

	double seconds = seconds_now() - start_s;

	shared->kib += holdings_of(getpid()).resident_kib;
	meet();
	if (!rank)
		printf("seconds %f\nkib %ld\n", seconds, shared->kib);
}

/* The even rank serves. */
static void play(struct ibv_qp *qp, int trips)
{
	while (trips--) {
		if (rank % 2 == 0)
			post_send(qp, mr);
		await_message(qp->recv_cq);
		if (rank % 2)
			post_send(qp, mr);
		post_receive(qp, mr);
	}
}

static void print_pairs(unsigned count)
{
	double total = 0, least = (double)UINT64_MAX, gap_s = 0;

	for (const struct score *score = shared->scores; score < shared->scores + count; score++) {
		total += (double)score->trips;
		least = least < (double)score->trips ? least : (double)score->trips;
		gap_s = gap_s > score->longest_gap_s ? gap_s : score->longest_gap_s;
	}
	printf("trips_per_second %f\nleast_share %f\nlongest_gap_ms %f\n", total / PAIRS_SECONDS,
	       least * count / total, gap_s * 1e3);
}

static void pairs(unsigned count)
{
	start_processes(count);

	struct ibv_qp *qp = make_filled_qp(make_cq(2 * DEPTH), shared->qpns[rank]);
	struct score *score = &shared->scores[rank / 2];
	uint64_t *is_last = mr->addr;

	meet();
	connect_qp(qp, *shared->qpns[rank ^ 1]);
	meet();
	for (double last_s = seconds_now(), end_s = last_s + PAIRS_SECONDS; !*is_last;) {
		play(qp, TRIPS_IN_A_LOOK - 1);
		if (rank % 2 == 0) {
			double now_s = seconds_now();

			score->trips += TRIPS_IN_A_LOOK;
			if (now_s - last_s > score->longest_gap_s)
				score->longest_gap_s = now_s - last_s;
			last_s = now_s;
			*is_last = now_s > end_s;
		}
		play(qp, 1);
	}
	meet();
	if (!rank)
		print_pairs(count / 2);
}

/* The two take short turns, so that both meet the same placement of the CPUs. */
static void idle(unsigned count, char **cpus)
{
	double seconds[2] = { 0 };

	start_processes(2);
	pin(cpus[rank]);

	struct ibv_qp **qps = need(calloc(count + 1, sizeof(void *)), "a list");
	struct ibv_qp *alone = make_filled_qp(make_cq(2 * DEPTH), shared->qpns[rank]);
	struct ibv_cq *cq = make_cq(2 * DEPTH);

	for (unsigned i = 0; i <= count; i++)
		qps[i] = make_filled_qp(cq, &shared->idle_qpns[rank][i]);
	meet();
	connect_qp(alone, *shared->qpns[!rank]);
	for (unsigned i = 0; i <= count; i++)
		connect_qp(qps[i], shared->idle_qpns[!rank][i]);
	meet();
	for (unsigned i = 0; i <= count; i++)
		play(qps[i], 1);
	for (int turn = 0; turn < 2 * IDLE_TURNS; turn++) {
		double start_s = seconds_now();

		play(turn % 2 ? qps[count / 2] : alone, TRIPS_IN_A_TURN);
		seconds[turn % 2] += seconds_now() - start_s;
	}
	meet();
	for (int i = 0; i < 2 && !rank; i++)
		printf("%s %f\n", i ? "crowded_us" : "alone_us",
		       seconds[i] * 1e6 / (2 * IDLE_TURNS * TRIPS_IN_A_TURN));
	free(qps);
}

int main(int argc, char **argv)
{
	unsigned long count = argc >= 3 ? strtoul(argv[2], NULL, 10) : 0;

	if (count && count <= MAX_PROCESSES && !strcmp(argv[1], "mesh"))
		mesh((unsigned)count);
	else if (count && count <= MAX_PROCESSES && count % 2 == 0 && !strcmp(argv[1], "pairs"))
		pairs((unsigned)count);
	else if (argc == 5 && count <= MAX_IDLE && !strcmp(argv[1], "idle"))
		idle((unsigned)count, argv + 3);
	else
		errx(2, "usage: crowd mesh|pairs COUNT | crowd idle COUNT CPU CPU");
	return 0;
}
