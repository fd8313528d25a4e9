/* For `softhca doctor`: one process sends to another, which checks the bytes. */
#include "tools/nic/commands.h"
#include "tools/nic/place.h"
#include "tools/nic/session.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define BYTES (256 * KIB)
#define PATIENCE_S 20
#define FILLING 0x5a

static bool swap_numbers(int line, uint32_t own, uint32_t *other)
{
	return send(line, &own, sizeof(own), MSG_NOSIGNAL) == sizeof(own) &&
	       read(line, other, sizeof(*other)) == sizeof(*other);
}

static bool connect_sides(struct ibv_qp *qp, int line)
{
	static const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = { IBV_QPS_INIT,
				    .path_mtu = IBV_MTU_1024,
				    .ah_attr = { .is_global = 1, .port_num = 1 },
				    .min_rnr_timer = 12,
				    .port_num = 1,
				    .timeout = 16,
				    .retry_cnt = 7,
				    .rnr_retry = 7 };

	if (ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) ||
	    !swap_numbers(line, qp->qp_num, &attr.dest_qp_num))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(masks); i++, attr.qp_state++)
		if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[i]))
			return false;
	return true;
}

static bool transfer(struct ibv_qp *qp, const struct ibv_mr *mr, bool sends)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, BYTES, mr->lkey };
	struct ibv_send_wr *bad_send, send = { 0, NULL, &sge, 1, IBV_WR_SEND, IBV_SEND_SIGNALED };
	struct ibv_recv_wr *bad_receive, receive = { 0, NULL, &sge, 1 };
	struct ibv_wc wc;
	int got = 0;

	memset(mr->addr, sends ? FILLING : 0, BYTES);
	if (sends ? ibv_post_send(qp, &send, &bad_send) : ibv_post_recv(qp, &receive, &bad_receive))
		return false;
	while (!got)
		got = ibv_poll_cq(qp->send_cq, 1, &wc);

	const uint8_t *bytes = mr->addr;

	return got > 0 && !wc.status && bytes[0] == FILLING && !memcmp(bytes, bytes + 1, BYTES - 1);
}

static bool take_part(int line, bool sends)
{
	static uint8_t *buffer;
	struct place place;
	uint32_t done;

	alarm(PATIENCE_S);
	if (session_connect(&nic_session) || place_open(&place, NULL) || !(buffer = malloc(BYTES)))
		return false;

	struct ibv_cq *cq = ibv_create_cq(place.context, 2, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(place.pd, buffer, BYTES, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp_init_attr attr = { NULL, cq, cq, NULL, { 1, 1, 1, 1 }, IBV_QPT_RC };
	struct ibv_qp *qp = cq && mr ? ibv_create_qp(place.pd, &attr) : NULL;

	return qp && connect_sides(qp, line) && transfer(qp, mr, sends) &&
	       swap_numbers(line, 0, &done);
}

int command_trial(void)
{
	int line[2];

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, line))
		return EXIT_FAILURE;

	pid_t child = fork();

	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	close(line[!child]);

	/* The last exchange tells each side that the other has done well too. */
	return child >= 0 && take_part(line[!!child], child) ? EXIT_SUCCESS : EXIT_FAILURE;
}
