#include "queues.h"

#include "util/os.h"
#include "util/util.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define GID_INDEX 1
#define MESSAGE_BYTES 8

double seconds_now(void)
{
	return (double)os_now_ns() / NS_PER_S;
}

void *map_memory(size_t bytes, int sharing)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

	return need(memory == MAP_FAILED ? NULL : memory, "a mapping");
}

static void *sleep_for_ever(void *unused)
{
	pause();
	return unused;
}

void start_idle_thread(void)
{
	pthread_t thread;

	MUST(pthread_create(&thread, NULL, sleep_for_ever, NULL));
}

void reap_children(void)
{
	for (int status; wait(&status) > 0;)
		if (status)
			errx(EXIT_FAILURE, "a process has ended with status %#x", status);
}

struct ibv_pd *open_pd(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!devices || !*devices)
		errx(EXIT_FAILURE, "there is no adapter");
	return need(ibv_alloc_pd(need(ibv_open_device(*devices), "a context")), "a PD");
}

struct ibv_qp *make_qp(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t depth)
{
	struct ibv_qp_init_attr init = { NULL, cq, cq, NULL, { depth, depth, 1, 1 }, IBV_QPT_RC };
	struct ibv_qp_attr attr = { IBV_QPS_INIT, .qp_access_flags = ALL_RIGHTS, .port_num = 1 };
	struct ibv_qp *qp = need(ibv_create_qp(pd, &init), "a queue pair");

	MUST(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	return qp;
}

void connect_qp(struct ibv_qp *qp, uint32_t qpn)
{
	connect_qp_within(qp, qpn, 18);
}

void connect_qp_within(struct ibv_qp *qp, uint32_t qpn, uint8_t timeout)
{
	struct ibv_qp_attr attr = { IBV_QPS_RTR,
				    .path_mtu = IBV_MTU_4096,
				    .dest_qp_num = qpn,
				    .ah_attr = { .grh = { .sgid_index = GID_INDEX, .hop_limit = 1 },
						 .is_global = 1,
						 .port_num = 1 },
				    .max_rd_atomic = 1,
				    .max_dest_rd_atomic = 1,
				    .min_rnr_timer = 1,
				    .timeout = timeout,
				    .retry_cnt = 7,
				    .rnr_retry = 7 };

	MUST(ibv_query_gid(qp->context, 1, GID_INDEX, &attr.ah_attr.grh.dgid));
	MUST(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				   IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	MUST(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				   IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

struct ibv_mr *register_memory(struct ibv_pd *pd, void *memory, size_t bytes)
{
	return need(ibv_reg_mr(pd, memory, bytes, ALL_RIGHTS), "a region");
}

void post_receive_of(struct ibv_qp *qp, const struct ibv_mr *mr, size_t offset, uint32_t bytes)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr + offset, bytes, mr->lkey };
	struct ibv_recv_wr *bad, wr = { (uintptr_t)qp, NULL, &sge, 1 };

	MUST(ibv_post_recv(qp, &wr, &bad));
}

void post_send_of(struct ibv_qp *qp, const struct ibv_mr *mr, uint32_t bytes)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, bytes, mr->lkey };
	struct ibv_send_wr *bad,
		wr = { (uintptr_t)qp, NULL, &sge, 1, IBV_WR_SEND, IBV_SEND_SIGNALED };

	MUST(ibv_post_send(qp, &wr, &bad));
}

void post_receive(struct ibv_qp *qp, const struct ibv_mr *mr)
{
	post_receive_of(qp, mr, 0, MESSAGE_BYTES);
}

void post_send(struct ibv_qp *qp, const struct ibv_mr *mr)
{
	post_send_of(qp, mr, MESSAGE_BYTES);
}

struct ibv_wc await_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int got;

	while (!(got = ibv_poll_cq(cq, 1, &wc)))
		continue;
	if (got < 0 || wc.status)
		errx(EXIT_FAILURE, "%s",
		     got < 0 ? "ibv_poll_cq has failed" : ibv_wc_status_str(wc.status));
	return wc;
}

struct ibv_qp *await_message(struct ibv_cq *cq)
{
	for (;;) {
		struct ibv_wc wc = await_completion(cq);

		if (wc.opcode == IBV_WC_RECV)
			return to_pointer(wc.wr_id);
	}
}

struct target pair_exchange(const struct pair *pair, struct target own)
{
	MUST(write(pair->socket, &own, sizeof(own)) != sizeof(own) ||
	     read(pair->socket, &own, sizeof(own)) != sizeof(own));
	return own;
}

struct pair pair_fork(uint32_t depth)
{
	int sockets[2];

	MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));

	bool is_child = !fork();
	struct ibv_pd *pd = open_pd();
	struct ibv_cq *cq = need(ibv_create_cq(pd->context, (int)depth, NULL, NULL, 0), "a CQ");
	struct pair pair = { make_qp(pd, cq, depth), sockets[is_child], is_child };

	close(sockets[!is_child]);
	connect_qp(pair.qp, pair_exchange(&pair, (struct target){ .qpn = pair.qp->qp_num }).qpn);
	return pair;
}
