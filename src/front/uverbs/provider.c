#include "front/uverbs/provider.h"

#include "diag/receives.h"
#include "front/interpose/symbols.h"
#include "front/uar/uar.h"
#include "hca/cq_poll.h"
#include "hca/idle.h"
#include "hca/qp_state.h"

static struct ibv_context_ops stock;

/* --check sees a receive's completion only through ibv_poll_cq. */
static bool has_extended_cq;

/* Gives what libmlx5 has, as a negative errno. */
static int explained(int error)
{
	if (likely(!error))
		return 0;
	return refuse(error > 0 ? -error : -EINVAL, "libmlx5 has refused it%s",
		      error == ENOMEM ? ": the queue is full, or the request is too large for a WQE"
				      : "");
}

/* ---- Polling ---- */

static ALWAYS_INLINE void note_found(struct cq *core)
{
	waiter_note_poll(&core->poller, true);
	idle_polls = 0;
}

static ALWAYS_INLINE int poll_stock(struct cq *core, struct ibv_cq *cq, int max, struct ibv_wc *wc)
{
	int got = stock.poll_cq(cq, max, wc);

	if (!got && cq_poll_in_vain(core))
		got = stock.poll_cq(cq, max, wc);
	if (got)
		note_found(core);
	return likely(got >= 0) ? got
				: refuse(-EIO, "libmlx5 has found a CQE that it cannot place");
}

/* Every CQE has its time, but libmlx5 shows that only where it was asked for, and a clock is slow.
 */
static ALWAYS_INLINE struct cq *polled_cq(struct uobject *object)
{
	struct cq *core = to_cq(object->ibv);

	if (unlikely(load_relaxed(&object->may_lack_times)) &&
	    !object_is_inherited(&core->object)) {
		store_relaxed(&object->may_lack_times, false);
		__atomic_store_n(&core->record->wants_times, false, __ATOMIC_RELAXED);
	}
	return core;
}

static int poll_cq(struct ibv_cq *cq, int max, struct ibv_wc *wc)
{
	struct cq *core = polled_cq(uobject_at(cq->handle));
	int got = CALL(ibv_poll_cq, core, poll_stock(core, cq, max, wc));

	if (debugging(process_session))
		receives_note_polled(&process_hca, wc, got);
	return got;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	struct uobject *object = uobject_at(cq->handle);
	__typeof__(&start_poll) start = (__typeof__(start))object->stock_call;
	int ret = start(cq, attr);

	if (ret == ENOENT && cq_poll_in_vain(polled_cq(object)))
		ret = start(cq, attr);
	if (!ret)
		note_found(to_cq(object->ibv));
	return ret;
}

void provider_follow_cq(struct uobject *object)
{
	struct ibv_cq_ex *cq = to_pointer(object->user_handle);

	if (!stock.poll_cq || !cq->start_poll)
		return;
	object->stock_call = (void *)cq->start_poll;
	cq->start_poll = start_poll;
	has_extended_cq = true;
}

/* ---- Sending ---- */

static ALWAYS_INLINE int post_stock(struct qp *core, struct ibv_qp *qp, struct ibv_send_wr *wr,
				    struct ibv_send_wr **bad)
{
	int ret = object_check_own(&core->object);

	if (unlikely(ret)) {
		*bad = wr;
		return ret;
	}
	uar_hold_doorbell();
	ret = stock.post_send(qp, wr, bad);
	uar_release_doorbell(core);
	return explained(ret);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *core = to_qp(uobject_at(qp->handle)->ibv);

	return as_errno(CALL_ELSE(ibv_post_send, core, post_stock(core, qp, wr, bad), *bad = wr));
}

static int complete_batch(struct ibv_qp_ex *qp)
{
	const struct uobject *object = uobject_at(qp->qp_base.handle);

	uar_hold_doorbell();

	int ret = ((__typeof__(&complete_batch))object->stock_call)(qp);

	uar_release_doorbell(to_qp(object->ibv));
	return ret;
}

/* libmlx5 changes that call with the state, so it cannot be replaced once and for all. */
void provider_follow_qp(const struct fw_object *fw)
{
	struct uobject *object = fw->handle;
	struct ibv_qp_ex *qp =
		object && object->kind == U_QP ? to_pointer(object->user_handle) : NULL;

	if (!qp || !qp->wr_complete || qp->wr_complete == complete_batch)
		return;
	object->stock_call = (void *)qp->wr_complete;
	__atomic_store_n(&qp->wr_complete, complete_batch, __ATOMIC_RELEASE);
}

/* ---- Receiving ---- */

/* One of `qp` and `srq` is NULL. */
struct receive_queue {
	struct ibv_qp *qp;
	struct ibv_srq *srq;
};

static ALWAYS_INLINE int post_receives(struct receive_queue queue, struct ibv_recv_wr *wr,
				       struct ibv_recv_wr **bad)
{
	return explained(queue.qp ? stock.post_recv(queue.qp, wr, bad)
				  : stock.post_srq_recv(queue.srq, wr, bad));
}

static int post_one(void *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return post_receives(*(struct receive_queue *)queue, wr, bad);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *core = to_qp(uobject_at(qp->handle)->ibv);
	struct receive_queue queue = { qp };
	int ret = CALL_ELSE(ibv_post_recv, core,
			    debugging(process_session) && !has_extended_cq
				    ? receives_post_by(core, NULL, wr, bad, post_one, &queue)
				    : post_receives(queue, wr, bad),
			    *bad = wr);

	qp_note_receives(core);
	return as_errno(ret);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct srq *core = to_srq(uobject_at(srq->handle)->ibv);
	struct receive_queue queue = { .srq = srq };
	int ret = CALL_ELSE(ibv_post_srq_recv, core,
			    debugging(process_session) && !has_extended_cq
				    ? receives_post_by(NULL, core, wr, bad, post_one, &queue)
				    : post_receives(queue, wr, bad),
			    *bad = wr);

	if (!object_is_inherited(&core->object))
		rq_announce(&core->rq);
	return as_errno(ret);
}

/* No page of memory can tick, so the clock is not mapped. */
static int read_clock(struct ibv_context *context, struct ibv_values_ex *values)
{
	const struct uobject *device = uobject_of_fd(context->cmd_fd);

	return device ? ibv_query_rt_values_ex(device->file->ibv, values)
		      : as_errno(refuse(-EBADF, "the context's descriptor has been closed"));
}

#define GO_ROUND(name)                            \
	do {                                      \
		if (calls->name != (name))        \
			stock.name = calls->name; \
		calls->name = name;               \
	} while (0)

/* Each release adds to the start of a struct verbs_context, which ends with its size and the
 * context. */
static struct ibv_context *context_in(void *extended)
{
	size_t *word = extended;

	while (*word !=
	       (size_t)((char *)(word + 1) - (char *)extended) + sizeof(struct ibv_context))
		word++;
	return (struct ibv_context *)(word + 1);
}

static void note_mapping(const struct ibv_context *context, bool is_mapped)
{
	const struct uobject *device = uobject_of_fd(context->cmd_fd);

	if (device && device->kind == U_DEVICE)
		device->file->is_mapped = is_mapped;
}

void provider_end_context(void *extended)
{
	note_mapping(context_in(extended), false);
	NEXT(__typeof__(&provider_end_context), "verbs_uninit_context")(extended);
}

void provider_set_ops(void *extended, const void *ops)
{
	struct ibv_context *context = context_in(extended);
	struct ibv_context_ops *calls = &context->ops;

	NEXT(__typeof__(&provider_set_ops), "verbs_set_ops")(extended, ops);
	/* A context is first given a poll for older CQEs, which those in use must not get. */
	if (calls->post_send == post_send)
		GO_ROUND(poll_cq);
	GO_ROUND(post_send);
	GO_ROUND(post_recv);
	GO_ROUND(post_srq_recv);
	verbs_get_ctx(context)->query_rt_values = read_clock;
	note_mapping(context, true);
}
