#include "diag/trace.h"

#include "diag/far_end.h"
#include "diag/object_text.h"
#include "ipc/journal_feed.h"

/* In the mlx5 model, and in librdmacm, one verb calls another. */
#define MAX_NESTING 4

/* Polls that are further apart than this are not shown as one wait. */
#define POLL_GAP_NS NS_PER_MS

/* An event that the ring may have gone over since. */
struct mark {
	struct trace_event *event;
	uint32_t stamp;
};

static THREAD_LOCAL struct {
	pid_t pid, tid;
	uint32_t depth;
	struct mark verbs[MAX_NESTING], empty_polls;
	uint64_t poll_start_ns, poll_end_ns;
	const struct object *polled;
} own;

static struct trace_event *event_at(struct mark mark)
{
	return mark.event && load_relaxed(&mark.event->stamp) == mark.stamp ? mark.event : NULL;
}

static void show_name(const struct session *session, struct journal *journal)
{
	struct process *name = &journal->names[(uint32_t)own.pid % JOURNAL_NAMES];

	name->pid = own.pid;
	memcpy(name->name, session->member->process.name, sizeof(name->name));
}

static struct mark add(struct session *session, struct trace_event facts)
{
	struct journal *journal = journal_of(session);

	if (!journal)
		return (struct mark){ 0 };
	if (!own.pid) {
		own.pid = getpid();
		own.tid = gettid();
	}
	if (session->member && facts.kind == EVENT_VERB)
		show_name(session, journal);

	uint64_t place = journal->event_count++;
	struct mark mark = { &journal->events[place % JOURNAL_EVENTS], (uint32_t)place + 1 };

	facts.pid = own.pid;
	facts.tid = own.tid;
	facts.start_ns = facts.start_ns ? facts.start_ns : os_now_ns();
	memcpy(mark.event, &facts, sizeof(facts));
	store_release(&mark.event->stamp, mark.stamp);
	return mark;
}

static struct trace_event describe_verb(enum verb verb, const struct object *object)
{
	struct trace_event event = { .kind = EVENT_VERB, .verb = (uint16_t)verb };

	if (object)
		snprintf(event.name, sizeof(event.name), "%.31s", object_text(object).text);
	return event;
}

static bool is_poll(enum verb verb)
{
	return verb == VERB_ibv_poll_cq || verb == VERB_ibv_start_poll ||
	       verb == VERB_ibv_next_poll;
}

/* Any but a poll is written at once, as it may never return. */
void trace_enter(struct session *session, enum verb verb, const struct object *object)
{
	if (is_poll(verb)) {
		own.poll_start_ns = os_now_ns();
		own.polled = object;
		return;
	}
	own.empty_polls.event = NULL;
	own.depth %= MAX_NESTING;
	own.verbs[own.depth++] = add(session, describe_verb(verb, object));
}

static void leave_poll(struct session *session, enum verb verb, int result)
{
	struct trace_event *before = event_at(own.empty_polls);

	own.poll_end_ns = os_now_ns();
	if (!result && before && own.poll_start_ns - before->end_ns < POLL_GAP_NS) {
		before->end_ns = own.poll_end_ns;
		before->count++;
		return;
	}

	struct trace_event event = describe_verb(verb, own.polled);

	event.kind = result ? EVENT_VERB : EVENT_EMPTY_POLLS;
	event.start_ns = own.poll_start_ns;
	event.end_ns = own.poll_end_ns;
	event.result = result;
	event.count = 1;
	own.empty_polls = add(session, event);
	if (result)
		own.empty_polls.event = NULL;
}

void trace_leave(struct session *session, enum verb verb, int result)
{
	if (is_poll(verb)) {
		if (own.polled)
			leave_poll(session, verb, result);
		own.polled = NULL;
		return;
	}

	/* Under --check, the trace may have begun during the verb. */
	struct trace_event *event = own.depth ? event_at(own.verbs[--own.depth]) : NULL;

	if (event && event->verb == verb && !event->end_ns) {
		event->result = result;
		event->end_ns = os_now_ns();
	}
}

void trace_post_send(struct qp *qp, const struct request *request, uint32_t count)
{
	const struct opcode_info *info = &opcodes[request->opcode];
	bool is_signalled = request->flags & IBV_SEND_SIGNALED || qp->sq.signal_all;
	struct trace_event event = { .kind = EVENT_SEND_POSTED,
				     .flags = (uint8_t)((is_signalled ? EVENT_IS_SIGNALLED : 0) |
							(info->takes_receive ? EVENT_TAKES_RECEIVE
									     : 0)),
				     .wr_id = qp->ring ? (uint16_t)request->wr_id : request->wr_id,
				     .qpn = qp->qpn,
				     .far_qpn = info->is_local		 ? 0
						: qp->type == IBV_QPT_UD ? request->datagram.qpn
									 : far_end_qpn(qp),
				     .length = request->length,
				     .count = count };

	snprintf(event.name, sizeof(event.name), "%s", info->name);
	add(qp->session, event);
}

void trace_end_send(struct qp *qp, enum ibv_wc_status status)
{
	add(qp->session, (struct trace_event){ .kind = EVENT_SEND_ENDED,
					       .qpn = qp->qpn,
					       .count = qp->sq.executed,
					       .result = (int32_t)status });
}

void trace_reset(const struct qp *qp)
{
	add(qp->session, (struct trace_event){ .kind = EVENT_QP_RESET, .qpn = qp->qpn });
}

void trace_post_receive(const struct qp *qp, const struct srq *srq, const struct ibv_recv_wr *wr)
{
	add(qp ? qp->session : srq->rq.session,
	    (struct trace_event){ .kind = EVENT_RECEIVE_POSTED,
				  .flags = qp ? 0 : EVENT_IS_OF_SRQ,
				  .wr_id = wr->wr_id,
				  .qpn = qp ? qp->qpn : 0,
				  .srq = qp ? 0 : srq->number });
}

void trace_poll(const struct qp *qp, const struct ibv_wc *wc)
{
	add(qp->session,
	    (struct trace_event){ .kind = completion_is_receive(wc) ? EVENT_RECEIVE_POLLED
								    : EVENT_SEND_POLLED,
				  .flags = qp->srq ? EVENT_IS_OF_SRQ : 0,
				  .start_ns = own.poll_end_ns - !!own.poll_end_ns,
				  .wr_id = wc->wr_id,
				  .qpn = qp->qpn,
				  .far_qpn = qp->type == IBV_QPT_UD ? wc->src_qp : 0,
				  .srq = qp->srq ? qp->srq->number : 0,
				  .length = wc->byte_len,
				  .result = (int32_t)wc->status });
}

void trace_forget(void)
{
	memset(&own, 0, sizeof(own));
}
