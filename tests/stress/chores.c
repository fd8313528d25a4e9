#include "worker.h"

#include <sys/wait.h>
#include <unistd.h>

static struct connection *any_established(void)
{
	struct connection *connection = &worker.connections[random_below(CONNECTIONS)];

	return connection->stage == STAGE_ESTABLISHED ? connection : NULL;
}

/* Over memory that is in use, so that its pages may move under the peer's requests. */
static void register_again(void)
{
	struct connection *connection = any_established();

	if (!connection)
		return;

	struct region *region = one_in(2) ? &connection->window : &connection->buffers;
	uint32_t start = random_below((uint32_t)region->length);
	struct ibv_mr *mr =
		VERB(ibv_reg_mr(worker.pd, region->bytes + start,
				1 + random_below((uint32_t)region->length - start), ALL_RIGHTS));

	require(mr, "ibv_reg_mr: %m");
	if (one_in(2))
		MUST(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				  IBV_ACCESS_LOCAL_WRITE));
	MUST(ibv_dereg_mr(mr));
}

static void resize_queues(void)
{
	struct ibv_srq_attr attr = { .max_wr = (uint32_t)SRQ_DEPTH << random_below(4),
				     .srq_limit = random_below(SRQ_DEPTH) };

	MUST(ibv_resize_cq(worker.cq, (4 * SRQ_DEPTH) << random_below(4)));
	MUST(ibv_modify_srq(worker.srq, &attr, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT));
}

static void make_and_destroy(void)
{
	struct ibv_pd *pd = VERB(ibv_alloc_pd(worker.context));
	struct ibv_cq *cq =
		VERB(ibv_create_cq(worker.context, 1 + (int)random_below(5000), NULL, NULL, 0));
	struct ibv_qp_init_attr attr = {
		NULL,	   cq, worker.cq, NULL, { random_below(500), random_below(500), 1, 1 },
		IBV_QPT_RC
	};

	require(pd && cq, "making a PD and a CQ: %m");

	struct ibv_qp *qp = VERB(ibv_create_qp(pd, &attr));
	struct ibv_mw *mw = VERB(ibv_alloc_mw(pd, IBV_MW_TYPE_2));

	require(qp && mw, "making a queue pair and a window: %m");
	MUST(ibv_dealloc_mw(mw));
	MUST(ibv_destroy_qp(qp));
	MUST(ibv_destroy_cq(cq));
	MUST(ibv_dealloc_pd(pd));
}

static void query_state(void)
{
	struct connection *connection = any_established();
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	if (!connection)
		return;
	MUST(ibv_query_qp(connection->id->qp, &attr, IBV_QP_STATE, &init));
	require(attr.qp_state == IBV_QPS_RTS || connection_is_doomed(connection),
		"a queue pair is in state %d for no cause", attr.qp_state);
}

/* What the child does to its copy of a window must not show in the parent's. */
static void fork_and_scribble(void)
{
	struct connection *connection = any_established();
	pid_t child = connection && connection->window.is_on_heap ? VERB(fork()) : -1;

	if (!child) {
		pattern_fill(connection->window.bytes, connection->window.length, 0);
		_exit(0);
	}
	if (child > 0)
		waitpid(child, NULL, 0);
}

void chore(void)
{
	static void (*const chores[])(
		void) = { register_again,   register_again, resize_queues,
			  make_and_destroy, query_state,    fork_and_scribble };

	chores[random_below(sizeof(chores) / sizeof(*chores))]();
}
