#include "adapter.h"

#include "hca/hooks.h"
#include "manager/settings.h"
#include "util/os.h"

#include <stdlib.h>
#include <sys/eventfd.h>

static struct context *context;
static struct pd *pd;

static void require(bool condition)
{
	if (!condition)
		abort();
}

static uint64_t serve_nothing(int *network_fd)
{
	*network_fd = -1;
	return NEVER;
}

static int keep_path(struct qp *qp, const struct ibv_qp_attr *attr, const struct address *address)
{
	(void)qp, (void)attr, (void)address;
	return 0;
}

static void start(void)
{
	static struct fabric fabric;
	static struct ibv_device device;

	settings_build_fabric(&(struct fabric_settings){ "simulation", 1, 1, MEMORY_COPY },
			      &fabric);
	hooks = (struct hooks){ .serve = serve_nothing, .choose_path = keep_path };
	session.fabric = &fabric;
	session.id = MAX_MEMBERS;
	session.member = fabric.members;
	session.doorbell = eventfd(0, EFD_NONBLOCK);
	require(!arena_create(&session.arena) && !context_open(&device, 0, -1, &context) &&
		!pd_create(context, &pd));
}

static int create_nothing(struct qp *qp)
{
	(void)qp;
	return 0;
}

static void do_nothing(struct qp *qp)
{
	(void)qp;
}

static struct transport transport = { create_nothing, do_nothing, do_nothing, .wake = do_nothing };

void node_set_wake(void (*wake)(struct qp *qp))
{
	transport.wake = wake;
}

void node_init(struct node *node, enum ibv_qp_type type, size_t bytes, void (*run)(struct qp *qp))
{
	struct ibv_cq_init_attr_ex cq = { .cqe = 2 * NODE_RECEIVES };
	uint8_t *whole = calloc(1, bytes + 2UL * GUARD_BYTES);

	adapter_lock();
	if (!context)
		start();
	transport.run = run;
	*node = (struct node){ .memory = whole + GUARD_BYTES, .bytes = bytes };
	require(whole && !cq_create(context, &cq, &node->send_cq) &&
		!cq_create(context, &cq, &node->recv_cq));
	memset(whole, GUARD_VALUE, GUARD_BYTES);
	memset(node->memory + bytes, GUARD_VALUE, GUARD_BYTES);

	struct ibv_qp_init_attr_ex init = { .send_cq = &node->send_cq->ibv,
					    .recv_cq = &node->recv_cq->ibv,
					    .cap = { NODE_DEPTH, NODE_RECEIVES, 2, 2 },
					    .qp_type = type,
					    .sq_sig_all = 1,
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = &pd->ibv };
	struct ibv_qp_attr attr = { IBV_QPS_INIT, .qp_access_flags = REMOTE_ACCESS, .port_num = 1 };

	require(!mr_create(pd, node->memory, bytes, 0, IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
			   &node->mr) &&
		!qp_create(context, &init, &transport, &node->qp) &&
		!qp_modify(node->qp, &attr,
			   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	adapter_unlock();
}

void node_fini(struct node *node)
{
	uint8_t *whole = node->memory - GUARD_BYTES;

	adapter_lock();
	require(!qp_destroy(node->qp) && !cq_destroy(node->send_cq) && !cq_destroy(node->recv_cq) &&
		!mr_destroy(node->mr));
	adapter_unlock();
	qp_free(node->qp, false);
	cq_free(node->send_cq, false);
	cq_free(node->recv_cq, false);
	for (size_t i = 0; i < GUARD_BYTES; i++)
		require(whole[i] == GUARD_VALUE && node->memory[node->bytes + i] == GUARD_VALUE);
	free(whole);
}

void node_connect(struct node *node, struct ibv_qp_attr attr)
{
	bool is_reliable = node->qp->ibv.qp_type == IBV_QPT_RC;
	int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	int requester =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	attr.qp_state = IBV_QPS_RTR;
	attr.ah_attr =
		(struct ibv_ah_attr){ .grh.dgid = gid_from_ipv4(1), .is_global = 1, .port_num = 1 };
	adapter_lock();
	require(!qp_modify(node->qp, &attr,
			   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				   IBV_QP_RQ_PSN | (is_reliable ? responder : 0)));
	attr.qp_state = IBV_QPS_RTS;
	require(!qp_modify(node->qp, &attr,
			   IBV_QP_STATE | IBV_QP_SQ_PSN | (is_reliable ? requester : 0)));
	adapter_unlock();
}

/* Regions start at address 0. */
struct ibv_sge node_slice(const struct node *node, size_t offset, size_t length)
{
	return (struct ibv_sge){ offset, (uint32_t)length, node->mr->key };
}

void node_post_receive(struct node *node, uint64_t wr_id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { wr_id, NULL, &sge, 1 }, *bad;

	require(!qp_post_recv(node->qp, &wr, &bad));
}

uint32_t random_below(uint64_t *state, uint32_t bound)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (uint32_t)(*state >> 33) % bound;
}
