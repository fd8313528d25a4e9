/*
 * Checked traffic from any number of clients to one server, which has one CQ and one SRQ for all.
 *
 *   soak serve CLIENTS
 *   soak ADDRESS SECONDS [ACK_TIMEOUT_CODE]
 *
 * In each round a client writes a pattern, reads it back, adds to a counter, and sends another
 * pattern. With SOAK_PRIVATE set, no other process may reach this one's memory.
 */
#include <err.h>
#include <inttypes.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#define PORT "7471"
#define MAX_CLIENTS 16
#define WORDS 20000
#define CREDITS 8
#define MIN_ROUNDS 8 /* which have messages of one packet and of many */
#define RECEIVES (MAX_CLIENTS * CREDITS)
#define RETRIES 7

/* A message's first word is its client, and a message of that word alone is the last. */
static struct memory {
	struct share {
		uint64_t rounds, checked, words[WORDS];
	} shares[MAX_CLIENTS];
	uint64_t messages[RECEIVES][WORDS];
} memory;

struct welcome {
	uint64_t share;
	uint32_t rkey, client;
};

static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_srq *srq;

static void check(bool holds, const char *what)
{
	if (!holds)
		errx(EXIT_FAILURE, "%s failed", what);
}

static double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static uint64_t pattern(uint64_t client, uint64_t round, uint64_t at)
{
	uint64_t mixed = (client << 56 ^ round << 20 ^ at) * 0x9e3779b97f4a7c15ULL;

	return mixed ^ mixed >> 29;
}

static uint32_t words_in(uint64_t client, uint64_t round)
{
	return 2 + (uint32_t)(pattern(client, round, 0) % (round % 3 ? 600 : WORDS - 2));
}

static void post_receive(uint64_t number)
{
	struct ibv_sge sge = { (uintptr_t)memory.messages[number], sizeof(memory.messages[0]),
			       mr->lkey };
	struct ibv_recv_wr *bad, wr = { number, NULL, &sge, 1 };

	check(!ibv_post_srq_recv(srq, &wr, &bad), "ibv_post_srq_recv");
}

static void make_qp(struct rdma_cm_id *id)
{
	if (!pd) {
		pd = ibv_alloc_pd(id->verbs);
		mr = ibv_reg_mr(pd, &memory, sizeof(memory),
				IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
		cq = ibv_create_cq(id->verbs, RECEIVES, NULL, NULL, 0);
		srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { RECEIVES, 1 } });
		check(mr && cq && srq, "making the queues");
		for (unsigned i = 0; i < RECEIVES; i++)
			post_receive(i);
	}
	check(!rdma_create_qp(
		      id, pd,
		      &(struct ibv_qp_init_attr){ NULL, cq, cq, srq, { 8, 0, 1 }, IBV_QPT_RC }),
	      "rdma_create_qp");
}

static struct rdma_addrinfo *look_up(const char *address, int flags)
{
	struct rdma_addrinfo *found, hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };

	check(!rdma_getaddrinfo(address, PORT, &hints, &found), "rdma_getaddrinfo");
	return found;
}

static void take_event(struct rdma_event_channel *channel)
{
	static uint32_t clients;
	struct rdma_cm_event *event;

	check(!rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		make_qp(event->id);

		struct welcome welcome = { (uintptr_t)&memory.shares[clients], mr->rkey, clients };

		check(clients++ < MAX_CLIENTS &&
			      !rdma_accept(event->id,
					   &(struct rdma_conn_param){ &welcome, sizeof(welcome), 4,
								      4,
								      .rnr_retry_count = RETRIES }),
		      "rdma_accept");
	}
	rdma_ack_cm_event(event);
}

/* Returns whether it was a client's last. */
static bool take_message(const struct ibv_wc *wc)
{
	const uint64_t *message = memory.messages[wc->wr_id];

	check(!wc->status && message[0] < MAX_CLIENTS, "a receive");

	uint64_t client = message[0], round = memory.shares[client].checked;
	bool is_last = wc->byte_len == sizeof(*message);

	check(is_last || wc->byte_len == words_in(client, round) * sizeof(*message),
	      "a message's length");
	for (uint32_t at = 1; at < wc->byte_len / sizeof(*message); at++)
		check(message[at] == pattern(client, round, at), "a message's bytes");
	post_receive(wc->wr_id);
	__atomic_store_n(&memory.shares[client].checked, round + 1, __ATOMIC_RELEASE);
	if (is_last)
		printf("checked %" PRIu64 " messages\n", round);
	return is_last;
}

static void serve(long clients)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_addrinfo *any = look_up("::", RAI_PASSIVE);
	struct rdma_cm_id *listener;
	struct ibv_wc wc;

	check(channel && !rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) &&
		      !rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &(int){ 0 },
				       sizeof(int)) &&
		      !rdma_bind_addr(listener, any->ai_src_addr) &&
		      !rdma_listen(listener, MAX_CLIENTS),
	      "listening");
	rdma_freeaddrinfo(any);
	/* It stays a while after the last message, whose acknowledgement may have to be repeated.
	 */
	for (double end_s = 0; clients || now_s() < end_s;) {
		if (cq && ibv_poll_cq(cq, 1, &wc) == 1) {
			clients -= take_message(&wc);
			end_s = now_s() + 0.3;
		} else if (poll(&(struct pollfd){ channel->fd, POLLIN }, 1, 1) == 1) {
			take_event(channel);
		}
	}
}

static void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, void *local, size_t length,
		 uint64_t remote, uint32_t rkey)
{
	struct ibv_sge sge = { (uintptr_t)local, (uint32_t)length, mr->lkey };
	struct ibv_send_wr *bad,
		wr = { 0, NULL, &sge, 1, opcode, IBV_SEND_SIGNALED, .wr.rdma = { remote, rkey } };

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = rkey;
	}
	check(!ibv_post_send(qp, &wr, &bad), "ibv_post_send");
}

static void await(int count)
{
	double since_s = now_s();
	struct ibv_wc wc;

	while (count) {
		if (ibv_poll_cq(cq, 1, &wc) != 1) {
			sched_yield();
			continue;
		}
		if (wc.status)
			errx(EXIT_FAILURE, "%s after %.0f ms", ibv_wc_status_str(wc.status),
			     (now_s() - since_s) * 1e3);
		count--;
	}
}

static size_t run_round(struct ibv_qp *qp, struct welcome to, uint64_t round)
{
	uint64_t *written = memory.messages[0], *sent = memory.messages[1],
		 *added = memory.messages[2];
	uint32_t words = words_in(to.client, round);
	size_t bytes = words * sizeof(uint64_t), head = offsetof(struct share, words);
	struct share *seen = &memory.shares[0];

	for (uint32_t at = 0; at < words; at++)
		written[at] = ~(sent[at] = at ? pattern(to.client, round, at) : to.client) + round;
	post(qp, IBV_WR_RDMA_WRITE, written, bytes, to.share + head, to.rkey);
	post(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, added, sizeof(*added), to.share, to.rkey);
	post(qp, IBV_WR_SEND, sent, bytes, 0, 0);
	post(qp, IBV_WR_RDMA_READ, seen, head + bytes, to.share, to.rkey);
	await(4);
	check(*added == round && seen->rounds == round + 1, "the counter");
	check(!memcmp(seen->words, written, bytes), "reading back a write");
	while (round + 1 - seen->checked >= CREDITS) {
		post(qp, IBV_WR_RDMA_READ, seen, head, to.share, to.rkey);
		await(1);
	}
	return 3 * bytes;
}

static void call(const char *address, double seconds, uint8_t timeout_code)
{
	struct rdma_addrinfo *server = look_up(address, 0);
	uint64_t round = 0, bytes = 0;
	struct welcome welcome;
	struct rdma_cm_id *id;

	if (rdma_create_ep(&id, server, NULL, NULL))
		err(EXIT_FAILURE, "resolving");
	rdma_freeaddrinfo(server);
	make_qp(id);
	check(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout_code, 1),
	      "rdma_set_option");
	if (rdma_connect(id, &(struct rdma_conn_param){ NULL, 0, 4, 4, 0, RETRIES, RETRIES }))
		err(EXIT_FAILURE, "connecting");
	memcpy(&welcome, id->event->param.conn.private_data, sizeof(welcome));
	for (double end_s = now_s() + seconds; round < MIN_ROUNDS || now_s() < end_s;) {
		bytes += run_round(id->qp, welcome, round++);
		if (round == 1 && puts("running"))
			fflush(stdout);
	}
	post(id->qp, IBV_WR_SEND, memory.messages[1], sizeof(uint64_t), 0, 0);
	await(1);
	printf("checked %" PRIu64 " rounds, %" PRIu64 " bytes\n", round, bytes);
}

int main(int argc, char **argv)
{
	check(argc >= 3, "reading the arguments");
	if (getenv("SOAK_PRIVATE"))
		prctl(PR_SET_DUMPABLE, 0);
	if (!strcmp(argv[1], "serve"))
		serve(strtol(argv[2], NULL, 10));
	else
		call(argv[1], strtod(argv[2], NULL),
		     (uint8_t)(argc > 3 ? strtol(argv[3], NULL, 10) : 17));
	return 0;
}
