#include "diag/tracker.h"

#include "diag/debug_state.h"
#include "diag/finding.h"
#include "diag/object_text.h"
#include "diag/ranges.h"
#include "mem/own.h"
#include "proto/crc.h"

struct tracker {
	struct list node, sends, receives;
	const struct qp *qp; /* NULL for an SRQ's */
	const struct object *object;
};

struct entry {
	struct list node;
	const struct tracker *tracker;
	struct session *session;
	const struct stack *posted_at;
	const char *name;
	uint64_t wr_id;
	struct cq *cq;	/* that it owes a completion, or NULL */
	uint32_t count; /* in its send queue */
	uint32_t crc;
	bool is_receive, is_read; /* the second if the adapter reads its buffers */
	bool has_begun, has_lost_memory;
	uint64_t receives_polled; /* when it began */
	uint32_t buffer_count;
	struct buffer {
		uint64_t address;
		uint32_t length, lkey;
		uint32_t offset; /* in the message */
		struct buffer_range *range;
	} buffers[];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct list trackers = { &trackers, &trackers };
static uint64_t receives_polled;

struct entry_text {
	char text[120];
};

static struct entry_text describe(const struct entry *entry)
{
	const struct qp *qp = entry->tracker->qp;
	struct entry_text name;

	snprintf(name.text, sizeof(name.text), "the %s %s on %s", entry->name,
		 qp_request_text(entry->wr_id, !entry->is_receive && qp && qp->ring).text,
		 object_text(entry->tracker->object).text);
	return name;
}

static bool is_mapped(uint64_t address, uint32_t length)
{
	uint64_t start = align_down(address, os_page_size());
	scoped_errno();
	bool is_hole =
		syscall(SYS_msync, start, address + length - start, MS_ASYNC) && errno == ENOMEM;

	return !is_hole;
}

static bool may_touch(const struct entry *entry)
{
	for (const struct buffer *buffer = entry->buffers;
	     buffer < entry->buffers + entry->buffer_count; buffer++) {
		const struct key_record *record = key_find(&entry->session->arena, buffer->lkey);
		struct span span = { buffer->address, buffer->length };

		if (!record || record->marks ||
		    key_has_lost(&entry->session->arena, record, span) ||
		    !own_populate(span.address, span.address + span.length, false))
			return false;
	}
	return true;
}

static uint32_t crc_of(const struct entry *entry)
{
	uint32_t crc = 0;

	for (uint32_t i = 0; i < entry->buffer_count; i++)
		crc = crc32_castagnoli(crc, to_pointer(entry->buffers[i].address),
				       entry->buffers[i].length);
	return crc;
}

/* `filled` is how many bytes of the message have come. */
static void drop_buffers(struct entry *entry, uint32_t filled)
{
	bool cures = entry->is_receive && may_touch(entry);

	while (entry->buffer_count) {
		const struct buffer *buffer = &entry->buffers[--entry->buffer_count];

		if (cures)
			range_cure(buffer->range,
				   filled - (uint32_t)min_u64(filled, buffer->offset));
		range_put(buffer->range);
	}
}

static void remove_entry(struct entry *entry, uint32_t filled)
{
	drop_buffers(entry, filled);
	if (entry->cq)
		entry->cq->owed--;
	list_remove(&entry->node);
	free(entry);
}

/* ---- Posting ---- */

static void add_buffer(struct entry *entry, uint32_t pd, struct ibv_sge sge, uint32_t offset)
{
	enum range_use use = entry->is_read					  ? RANGE_READ
			     : entry->is_receive && debug_has_check(CHECK_POISON) ? RANGE_POISONED
										  : RANGE_WRITTEN;
	struct span span;
	enum key_verdict verdict = key_resolve(&entry->session->arena,
					       request_key_use(pd, !entry->is_read), sge, &span);
	bool is_plain = !verdict && !span_is_indirect(span);
	struct buffer_range *range;

	if (verdict == KEY_UNKNOWN && key_explain_end(&entry->session->arena, sge.lkey, "lkey")) {
		finding_report(entry->session,
			       (struct finding){ CHECK_DESTROYED, entry->posted_at },
			       "%s uses a region that is gone: %s", describe(entry).text,
			       explain_reason());
	} else if (verdict == KEY_UNMAPPED_SINCE ||
		   (is_plain && !is_mapped(span.address, span.length))) {
		finding_report(entry->session, (struct finding){ CHECK_MEMORY, entry->posted_at },
			       "%s uses memory at %#" PRIx64
			       " that was unmapped after its registration",
			       describe(entry).text, span.address);
		entry->has_lost_memory = true;
	} else if (is_plain && (range = range_take(span.address, span.length, use))) {
		entry->buffers[entry->buffer_count++] =
			(struct buffer){ span.address, span.length, sge.lkey, offset, range };
	}
}

/* With the mutex. */
static struct entry *add_entry(struct tracker **tracker, const struct object *object,
			       const struct entry *facts, uint32_t pd, const struct ibv_sge *sges,
			       uint32_t count)
{
	if (!*tracker && (*tracker = malloc(sizeof(**tracker)))) {
		(*tracker)->object = object;
		(*tracker)->qp = object->kind == RESOURCE_QP
					 ? container_of(object, struct qp, object)
					 : NULL;
		list_init(&(*tracker)->sends);
		list_init(&(*tracker)->receives);
		list_append(&trackers, &(*tracker)->node);
	}

	struct entry *entry =
		*tracker ? malloc(sizeof(*entry) + count * sizeof(*entry->buffers)) : NULL;

	if (!entry)
		return NULL;
	*entry = *facts;
	entry->tracker = *tracker;
	entry->session = &object->hca->session;
	list_append(entry->is_receive ? &(*tracker)->receives : &(*tracker)->sends, &entry->node);
	for (uint32_t i = 0, offset = 0; i < count; offset += sges[i++].length)
		if (sges[i].length)
			add_buffer(entry, pd, sges[i], offset);
	if (entry->cq && ++entry->cq->owed > entry->cq->capacity && !entry->cq->ignores_overrun &&
	    !entry->cq->is_too_small) {
		entry->cq->is_too_small = true;
		finding_report(&object->hca->session,
			       (struct finding){ CHECK_CQ, entry->posted_at, "made",
						 entry->cq->object.made_at },
			       "CQ %u holds %u completions, and with %s it is owed %u",
			       entry->cq->record->id, entry->cq->capacity, describe(entry).text,
			       entry->cq->owed);
	}
	return entry;
}

static void check_unchanged(const struct entry *entry, const char *when)
{
	for (uint32_t i = 0; i < entry->buffer_count; i++)
		if (range_is_written(entry->buffers[i].range))
			return;
	if (entry->is_read && entry->buffer_count &&
	    finding_is_new(CHECK_CHANGED, entry->posted_at) && may_touch(entry) &&
	    crc_of(entry) != entry->crc)
		finding_report(entry->session, (struct finding){ CHECK_CHANGED, entry->posted_at },
			       "the buffer at %#" PRIx64 " of %s, posted here, changed %s",
			       entry->buffers->address, describe(entry).text, when);
}

/* A program may learn that a request has left from the peer's answer, and not by its completion. */
static bool is_outstanding(const struct entry *entry)
{
	const struct qp *qp = entry->tracker->qp;

	if (qp ? qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR ||
			    word_error(qp->record->state_word)
	       : !entry->tracker->object->users)
		return false;
	return !entry->has_begun || (entry->cq && entry->receives_polled == receives_polled);
}

static void retire_sends(struct tracker *tracker)
{
	const struct sq *sq = &tracker->qp->sq;

	list_for_each(struct entry, entry, &tracker->sends, node) {
		uint32_t end = entry->cq ? load_acquire(&sq->user.retired)
					 : __atomic_load_n(&sq->executed, __ATOMIC_ACQUIRE);

		if ((int32_t)(end - entry->count) <= 0)
			break;
		if (is_outstanding(entry) && entry->cq && !entry->cq->ignores_overrun)
			check_unchanged(entry, "before its completion was polled");
		remove_entry(entry, 0);
	}
}

struct entry *tracker_post_send(struct qp *qp, const struct request *request, uint32_t count)
{
	const struct stack *posted_at = stack_here();
	scoped_mutex(&mutex);
	struct entry *entry = add_entry(
		&qp->debug_state->tracker, &qp->object,
		&(struct entry){ .name = opcodes[request->opcode].name,
				 .wr_id = request->wr_id,
				 .posted_at = posted_at,
				 /* Nothing shows when a program has read a ring's CQE. */
				 .cq = (request->flags & IBV_SEND_SIGNALED || qp->sq.signal_all) &&
						       !qp->ring
					       ? qp->send_cq
					       : NULL,
				 .count = count,
				 .is_read = !opcodes[request->opcode].fills_buffers },
		qp->record->pd, request->sges,
		request->flags & IBV_SEND_INLINE ? 0 : request->num_sge);

	if (!entry)
		return NULL;
	if (entry->is_read && debug_has_check(CHECK_CHANGED))
		entry->crc = crc_of(entry);
	retire_sends(qp->debug_state->tracker);
	return entry;
}

enum ibv_wc_status tracker_begin_send(struct entry *entry)
{
	scoped_mutex(&mutex);
	for (uint32_t i = 0; i < entry->buffer_count && !entry->has_lost_memory; i++)
		if ((entry->has_lost_memory =
			     !is_mapped(entry->buffers[i].address, entry->buffers[i].length)))
			finding_report(entry->session,
				       (struct finding){ CHECK_MEMORY, entry->posted_at },
				       "memory at %#" PRIx64 " was unmapped under %s, posted here",
				       entry->buffers[i].address, describe(entry).text);
	check_unchanged(entry, "before the adapter had read it");
	entry->has_begun = true;
	entry->receives_polled = receives_polled;
	return entry->has_lost_memory ? refuse(IBV_WC_LOC_PROT_ERR, "its memory is not mapped")
				      : IBV_WC_SUCCESS;
}

struct entry *tracker_post_receive(struct qp *qp, struct srq *srq, const struct ibv_recv_wr *wr)
{
	const struct rq *rq = qp ? qp->rq : &srq->rq;

	/* The completions of these kinds of SRQ do not say whose they are. */
	if ((uint32_t)wr->num_sge > rq->max_sge || (srq && srq->cq) ||
	    (!rq->ring && rq->posted - rq->completed >= rq->max_wr))
		return NULL;

	const struct stack *posted_at = stack_here();

	scoped_mutex(&mutex);
	return add_entry(qp ? &qp->debug_state->tracker : &srq->tracker,
			 qp ? &qp->object : &srq->object,
			 &(struct entry){ .name = "receive",
					  .wr_id = wr->wr_id,
					  .posted_at = posted_at,
					  .cq = qp ? qp->recv_cq : NULL,
					  .is_receive = true },
			 rq->pd, wr->sg_list, (uint32_t)wr->num_sge);
}

void tracker_withdraw(struct entry *entry)
{
	scoped_mutex(&mutex);
	if (entry)
		remove_entry(entry, 0);
}

/* ---- Ending ---- */

static void retire_receive(struct tracker *tracker, const struct ibv_wc *wc)
{
	list_for_each(struct entry, entry, &tracker->receives, node) {
		if (entry->wr_id == wc->wr_id) {
			remove_entry(entry,
				     wc->status || wc->opcode != IBV_WC_RECV ? 0 : wc->byte_len);
			return;
		}
	}
}

void tracker_poll(struct qp *qp, const struct ibv_wc *wc)
{
	bool is_receive = wc->opcode & IBV_WC_RECV && wc->opcode != IBV_WC_DRIVER1;

	scoped_mutex(&mutex);

	struct tracker *tracker = is_receive && qp->srq ? qp->srq->tracker
				  : qp->debug_state	? qp->debug_state->tracker
							: NULL;

	receives_polled += is_receive;
	if (tracker && is_receive)
		retire_receive(tracker, wc);
	else if (tracker)
		retire_sends(tracker);
}

void tracker_close(struct tracker **place)
{
	struct tracker *tracker = *place;

	if (!tracker)
		return;
	scoped_mutex(&mutex);
	list_for_each(struct entry, entry, &tracker->sends, node)
		remove_entry(entry, 0);
	list_for_each(struct entry, entry, &tracker->receives, node)
		remove_entry(entry, 0);
	list_remove(&tracker->node);
	*place = NULL;
	free(tracker);
}

struct taking {
	uint64_t address, length;
	uint32_t lkey;
	const char *how;
};

static bool uses(const struct entry *entry, const struct taking *taking)
{
	for (const struct buffer *buffer = entry->buffers;
	     buffer < entry->buffers + entry->buffer_count; buffer++)
		if (taking->lkey ? buffer->lkey == taking->lkey
				 : buffer->address < taking->address + taking->length &&
					   taking->address < buffer->address + buffer->length)
			return true;
	return false;
}

static bool take_from(struct list *entries, const struct taking *taking)
{
	bool waits = false;

	list_for_each(struct entry, entry, entries, node) {
		if (!uses(entry, taking))
			continue;
		if (is_outstanding(entry))
			finding_report(entry->session,
				       (struct finding){ CHECK_MEMORY, stack_here(), "posted",
							 entry->posted_at },
				       "memory at %#" PRIx64
				       " is %s under %s, which has not completed",
				       taking->address, taking->how, describe(entry).text);
		waits |= !entry->has_begun;
		drop_buffers(entry, 0);
	}
	return waits;
}

bool tracker_take_memory(uint64_t address, uint64_t length, uint32_t lkey, const char *how)
{
	const struct taking taking = { address, length, lkey, how };
	bool waits = false;

	scoped_mutex(&mutex);
	if (ranges_overlap(address, length)) {
		list_for_each(struct tracker, tracker, &trackers, node) {
			waits |= take_from(&tracker->sends, &taking);
			take_from(&tracker->receives, &taking);
		}
	}
	return waits;
}

static void check_capacity(const struct qp *qp, struct cq *cq, const char *name, uint32_t depth)
{
	if (depth <= cq->capacity || cq->ignores_overrun || cq->is_too_small)
		return;
	cq->is_too_small = true;
	finding_report(qp->session,
		       (struct finding){ CHECK_CQ, qp->object.made_at, "made", cq->object.made_at },
		       "CQ %u holds %u completions, and QP %#x has a %s of %u", cq->record->id,
		       cq->capacity, qp->qpn, name, depth);
}

/* How many sends will be signalled is not known yet, unless all are. */
void tracker_check_capacities(const struct qp *qp)
{
	if (!qp->record || qp->rss)
		return;
	check_capacity(qp, qp->send_cq, "max_send_wr", qp->sq.signal_all ? qp->sq.max_wr : 0);
	check_capacity(qp, qp->recv_cq, "max_recv_wr", qp->attr.cap.max_recv_wr);
}

void tracker_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
	list_init(&trackers);
	ranges_forget();
}
