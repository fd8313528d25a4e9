#include "diag/hang_cqs.h"

#include "diag/far_end.h"

static void owe(struct hang_look *look, uint32_t cq, bool is_owed)
{
	if (cq < look->cq_end)
		look->cqs[cq].is_owed |= is_owed;
}

bool hang_look_at_cqs(struct hang_look *look)
{
	if (!figures_grow(&look->cqs, &look->cq_end, look->figures.cq_end, sizeof(*look->cqs)))
		return false;
	for (uint32_t i = 0; i < look->cq_end; i++) {
		const struct cq_figures *figures = &look->figures.cqs[i];
		struct cq *cq = table_get(&look->hca->cqs, i);
		struct cq_look *seen = &look->cqs[i];

		if (seen->serial != figures->serial)
			*seen = (struct cq_look){ figures->serial };
		if (!figures->serial)
			continue;

		const struct waiter *poller = atomic_exchange(&cq->poller, NULL);

		seen->poller = poller ? poller : seen->poller;
		seen->polled_ns = poller ? look->now_ns : seen->polled_ns;
		seen->fd = look->hca->front->silent_channel(cq);
		seen->is_owed = figures->completions;
	}
	for (const struct qp_figures *qp = look->figures.qps;
	     qp < look->figures.qps + look->figures.qp_end; qp++) {
		owe(look, qp->send_cq, qp->qpn && qp->posted != qp->executed);
		owe(look, qp->recv_cq, qp->qpn && qp->receives);
	}
	return true;
}

const char *hang_wait_verb(const struct thread *thread)
{
	return thread->doing == DOING_POLLS ? "polls" : "waits for an event of";
}

/* "QP 0x400", and where it leads. */
static const char *connection_text(struct qp *qp, char text[REASON_BYTES], const void **poster)
{
	scoped_lock(&qp->lock, LOCK_QP);

	SCOPED(far_end_put) struct far_end end = far_end_find(qp);

	snprintf(text, REASON_BYTES, "QP %#x%s%s", qp->qpn, end.qpn ? " to " : "",
		 end.qpn ? far_end_text(&end, qp).text : "");
	*poster = qp->sq.poster;
	return text;
}

static bool is_neglected(const struct hang_look *look, uint32_t cq)
{
	return cq < look->cq_end && look->figures.cqs[cq].completions &&
	       hang_has_lasted(look, look->figures.cqs[cq].emptied_ns) &&
	       hang_has_lasted(look, look->cqs[cq].polled_ns);
}

static bool was_never_signalled(const struct qp *qp, const struct qp_figures *figures)
{
	return figures->executed && !qp->sq.signal_all &&
	       (qp->ring ? !qp->sq.has_signalled : !figures->retired);
}

static const char *guess_for(const struct hang_look *look, const struct thread *thread,
			     uint32_t index, const void **poster)
{
	const struct qp_figures *figures = &look->figures.qps[index];
	struct qp *qp = qp_by_index(look->hca, index);
	bool has_sends = hang_waits_on(look, thread, figures->send_cq);
	uint32_t other = has_sends ? figures->recv_cq : figures->send_cq;
	char text[REASON_BYTES];

	if (!figures->qpn || (!has_sends && !hang_waits_on(look, thread, figures->recv_cq)) ||
	    !hang_has_lasted(look, figures->moved_ns))
		return NULL;
	if (!hang_waits_on(look, thread, other) && is_neglected(look, other)) {
		connection_text(qp, text, poster);
		*poster = thread->waiter && !look->cqs[other].poller ? thread->waiter->name : NULL;
		return explain_as_text("the %s of %.120s complete in CQ %u, which holds %u that "
				       "nobody polls; poll that one",
				       has_sends ? "receives" : "sends", text, other,
				       look->figures.cqs[other].completions);
	}
	if (has_sends && was_never_signalled(qp, figures))
		return explain_as_text("all that %.120s has sent, %u request%s, was unsignalled; "
				       "set IBV_SEND_SIGNALED or sq_sig_all",
				       connection_text(qp, text, poster), figures->executed,
				       figures->executed == 1 ? "" : "s");
	return NULL;
}

/* For a CQ that none of the queue pairs with completions has anything to do with. */
static const char *guess_by_cqs(const struct hang_look *look, const struct thread *thread)
{
	for (uint32_t cq = 0; cq < look->cq_end; cq++)
		if (!hang_waits_on(look, thread, cq) && is_neglected(look, cq))
			return explain_as_text(
				"CQ %u holds %u completion%s that nobody polls; poll "
				"that one",
				cq, look->figures.cqs[cq].completions,
				look->figures.cqs[cq].completions == 1 ? "" : "s");
	return NULL;
}

const char *hang_guess_mistake(const struct hang_look *look, const struct thread *thread,
			       const void **poster)
{
	const char *guess = NULL;

	*poster = NULL;
	for (uint32_t i = 0; i < look->figures.qp_end && !guess; i++)
		guess = guess_for(look, thread, i, poster);
	return guess ? guess : guess_by_cqs(look, thread);
}

/* Another thread may be about to post, so the waiter must be the one that does that. */
static void find_empty_wait(struct hang_look *look, const struct thread *thread)
{
	uint32_t first = NO_CQ;
	const void *poster;

	for (uint32_t cq = look->cq_end; cq--;) {
		if (!hang_waits_on(look, thread, cq))
			continue;
		if (look->cqs[cq].is_owed)
			return;
		first = cq;
	}

	const char *guess = first == NO_CQ ? NULL : hang_guess_mistake(look, thread, &poster);

	if (guess &&
	    ((thread->waiter && poster == thread->waiter->name) || hang_all_wait(look, NULL)))
		hang_add(look, HANG_CQ, first, "it %s CQ %u, which is owed no completion: %s",
			 hang_wait_verb(thread), first, guess);
}

static bool has_armed_cq(const struct hang_look *look, int fd)
{
	for (uint32_t cq = 0; cq < look->cq_end; cq++)
		if (look->cqs[cq].serial && look->cqs[cq].fd == fd && look->figures.cqs[cq].arming)
			return true;
	return false;
}

static void tell_no_event(struct hang_look *look, uint32_t cq)
{
	const struct cq_figures *figures = &look->figures.cqs[cq];
	char held[REASON_BYTES + 64] = "", text[REASON_BYTES] = "its queue pairs";
	const void *poster;
	uint32_t users = 0;

	for (uint32_t i = 0; i < look->figures.qp_end; i++) {
		const struct qp_figures *qp = &look->figures.qps[i];

		if (!qp->qpn || (qp->send_cq != cq && qp->recv_cq != cq))
			continue;
		if (!users++)
			connection_text(qp_by_index(look->hca, i), text, &poster);
	}
	snprintf(held, sizeof(held), "%u completion%s of %s%s", figures->completions,
		 figures->completions == 1 ? "" : "s", text, users > 1 ? ", or of others" : "");
	if (figures->arming)
		hang_add(look, HANG_EVENT, cq,
			 "it waits for an event of CQ %u, which was armed when it held %s: only a "
			 "new "
			 "one gives an event, so poll the CQ after ibv_req_notify_cq",
			 cq, held);
	else
		hang_add(look, HANG_EVENT, cq,
			 "it waits for an event of CQ %u, which is not armed, and holds %s: call "
			 "ibv_req_notify_cq before the first wait, and again after each event",
			 cq, held);
}

/*
 * A program may leave one CQ of a channel unarmed, and poll it when another wakes it. Or it may
 * have one thread wait and another arm.
 */
static void find_missed_event(struct hang_look *look, const struct thread *thread, uint32_t cq)
{
	const struct cq_look *seen = &look->cqs[cq];
	uint8_t arming = look->figures.cqs[cq].arming;
	bool is_held = is_neglected(look, cq), is_blocked = thread->doing == DOING_AWAIT_FD;

	if (!seen->serial || seen->fd < 0 || !hang_has_lasted(look, seen->polled_ns) ||
	    (!is_held && (arming || !is_blocked)) || arming == CQ_ARMED_SOLICITED ||
	    (!arming && has_armed_cq(look, seen->fd)) || !thread_awaits(thread, seen->fd))
		return;
	if ((seen->poller ? seen->poller == thread->waiter : is_held && is_blocked) ||
	    hang_all_wait(look, thread))
		tell_no_event(look, cq);
}

void hang_find_cqs(struct hang_look *look)
{
	const struct threads *threads = look->threads;

	for (const struct thread *thread = threads->each; thread < threads->each + threads->count;
	     thread++) {
		bool awaits_fds = thread->doing == DOING_AWAIT_FD || thread->doing == DOING_SELECT;
		uint32_t count = look->count;

		if (!hang_has_lasted(look, thread->since_ns))
			continue;
		for (uint32_t cq = 0; awaits_fds && cq < look->cq_end; cq++)
			find_missed_event(look, thread, cq);
		if (count == look->count)
			find_empty_wait(look, thread);
	}
}
