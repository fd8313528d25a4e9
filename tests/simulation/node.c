#include "node.h"

#include "hca/cq_setup.h"
#include "hca/qp_state.h"

#include <stdlib.h>

static void require(bool condition)
{
	if (!condition)
		abort();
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
	static struct adapter *adapter;
	struct cq_spec cq = { 2L * NODE_RECEIVES };
	uint8_t *whole = calloc(1, bytes + 2UL * GUARD_BYTES);

	if (!adapter)
		adapter = front_add_adapter();
	transport.run = run;
	*node = (struct node){ calloc(1, sizeof(struct qp)), calloc(1, sizeof(struct cq)),
			       calloc(1, sizeof(struct cq)), calloc(1, sizeof(struct mr)),
			       whole + GUARD_BYTES,	     bytes };
	require(whole && node->qp && node->send_cq && node->recv_cq && node->mr);
	memset(whole, GUARD_VALUE, GUARD_BYTES);
	memset(node->memory + bytes, GUARD_VALUE, GUARD_BYTES);

	struct qp_spec spec = { type,
				&transport,
				&adapter->pd,
				node->send_cq,
				node->recv_cq,
				.cap = { NODE_DEPTH, NODE_RECEIVES, 2, 2 },
				.signals_all = true };

	hca_lock(&adapter->hca);
	require(!cq_init(node->send_cq, &adapter->context, &cq) &&
		!cq_init(node->recv_cq, &adapter->context, &cq) &&
		!mr_init(node->mr, &adapter->pd, (uintptr_t)node->memory, bytes, 0,
			 IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS) &&
		!qp_init(node->qp, &adapter->context, &spec));
	hca_unlock(&adapter->hca);
	front_open_qp(node->qp);
}

void node_fini(struct node *node)
{
	struct hca *hca = node->qp->object.hca;
	uint8_t *whole = node->memory - GUARD_BYTES;

	hca_lock(hca);
	qp_fini(node->qp);
	cq_fini(node->send_cq);
	cq_fini(node->recv_cq);
	require(!mr_fini(node->mr));
	hca_unlock(hca);
	free(node->qp);
	free(node->send_cq);
	free(node->recv_cq);
	free(node->mr);
	for (size_t i = 0; i < GUARD_BYTES; i++)
		require(whole[i] == GUARD_VALUE && node->memory[node->bytes + i] == GUARD_VALUE);
	free(whole);
}

void node_connect(struct node *node, struct ibv_qp_attr attr)
{
	attr.ah_attr.grh.dgid = gid_from_ipv4(1);
	front_connect_qp(node->qp, attr);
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
