#include "hca/watch.h"

#include "hca/sq_run.h"

/* How soon the thread notices that a program has stopped polling. */
#define POLLER_CHECK_NS NS_PER_MS

/* For what no wake-up announces: a responder that is not ready yet, or was killed mid-way. */
#define MAX_BACKOFF_NS (250 * NS_PER_MS)
#define BACKOFF_FOR_EACH_NS (20 * NS_PER_US) /* so that many cost no more than a few */

void watch_remove(struct qp *qp)
{
	struct hca *hca = qp->object.hca;

	scoped_mutex(&hca->watch_mutex);
	list_remove(&qp->sq.watch_node);
}

/* Returns when to look again, or 0 if the queue pair needs no more watching. */
static uint64_t look_at(struct qp *qp, uint64_t now_ns, uint64_t least_ns)
{
	struct sq *sq = &qp->sq;
	uint32_t polls = load_relaxed(&sq->polls);
	uint64_t next_ns = 0;

	/* Taking the lock from a thread that polls would only slow it. */
	if (polls != sq->polls_seen || !lock_try(&qp->lock, LOCK_QP)) {
		sq->polls_seen = polls;
		return now_ns + max_u64(POLLER_CHECK_NS, least_ns);
	}
	sq->watcher_sleeps = false;
	sq_run(qp, true);
	sq->watched = sq->watcher_sleeps = sq->wait;
	if (sq->wait) {
		uint64_t limit_ns = MAX_BACKOFF_NS;

		if (sq->wait == WAIT_RESPONDER)
			limit_ns = min_u64(limit_ns, sq_ack_timeout_ns(qp->attr.timeout));
		next_ns = min_u64(now_ns + max_u64(sq->backoff_ns, least_ns), sq->give_up_ns);
		if (sq->wait == WAIT_TIME && sq->due_ns > now_ns)
			next_ns = sq->due_ns;
		else
			sq->backoff_ns = min_u64(sq->backoff_ns * 2, limit_ns);
	}
	lock_release(&qp->lock, LOCK_QP);
	return next_ns;
}

uint64_t watch_serve(struct hca *hca)
{
	uint64_t deadline_ns = NEVER, now_ns = os_now_ns(), least_ns = 0;
	struct list batch;

	list_init(&batch);
	pthread_mutex_lock(&hca->watch_mutex);
	list_for_each(struct qp, qp, &hca->watched, sq.watch_node) {
		list_remove(&qp->sq.watch_node);
		list_append(&batch, &qp->sq.watch_node);
		least_ns += BACKOFF_FOR_EACH_NS;
	}
	pthread_mutex_unlock(&hca->watch_mutex);

	list_for_each(struct qp, qp, &batch, sq.watch_node) {
		list_remove(&qp->sq.watch_node);

		uint64_t next_ns = look_at(qp, now_ns, least_ns);

		if (next_ns) {
			sq_watch(qp);
			deadline_ns = min_u64(deadline_ns, next_ns);
		}
	}
	return deadline_ns;
}
