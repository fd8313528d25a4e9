#include "diag/tracker.h"

#include "diag/finding.h"
#include "diag/heap_check.h"
#include "diag/races.h"
#include "diag/ranges.h"
#include "diag/read_probe.h"
#include "mem/own.h"
#include "proto/crc.h"

/*
 * A mistake is made at a place in the program, and mostly each time. So the slow checks are made on
 * the first requests from each place, and after those ever more seldom.
 */
#define ALWAYS_LATE 64
#define FULLY_POISONED 1024
#define MOST_POISONED_BYTES (64 * KIB)
#define LEAST_POISONED_BYTES 64

#define SPARE_BUFFERS 2

static struct lock lock = { .mutex = PTHREAD_MUTEX_INITIALIZER };
static THREAD_LOCAL bool is_inside;

static struct list trackers = { &trackers, &trackers };
static struct list *spares; /* entries with room for SPARE_BUFFERS, by `next` */
static uint64_t receives_polled;

static ALWAYS_INLINE void end_tracking(UNUSED const bool *nothing)
{
	is_inside = false;
	lock_release(&lock, LOCK_CHECKS);
}

#define scoped_tracking()    \
	SCOPED(end_tracking) \
	const bool tracking = (lock_acquire(&lock, LOCK_CHECKS), is_inside = true)

/* A key that is simply valid has memory that nobody has unmapped or protected. */
static COLD bool may_touch_special(struct arena *arena, const struct buffer *buffer)
{
	const struct key_record *record = key_find(arena, buffer->lkey);
	struct span span = { buffer->address, buffer->length };

	return record && !(record->marks & ~KEY_IS_WATCHED) && !key_has_lost(arena, record, span) &&
	       (record->extent != EXTENT_UNPINNED ||
		own_populate(span.address, span.address + span.length, false));
}

static ALWAYS_INLINE bool may_touch(const struct entry *entry)
{
	struct arena *arena = &entry->session->arena;

	entry_for_each_buffer(buffer, entry)
		if (unlikely(load_acquire(&buffer->record->state) !=
			     key_state(buffer->lkey, KEY_VALID)) &&
		    !may_touch_special(arena, buffer))
			return false;
	return true;
}

static ALWAYS_INLINE uint64_t sum_of(const struct entry *entry)
{
	uint64_t sum = 0, word;

	entry_for_each_buffer(buffer, entry) {
		const char *bytes = to_pointer(buffer->address);

		if (buffer->length < sizeof(word) || buffer->length > 8 * sizeof(word)) {
			sum = sum * 31 + crc32_castagnoli(0, bytes, buffer->length);
			continue;
		}
		for (uint32_t at = 0; at < buffer->length; at += sizeof(word)) {
			memcpy(&word, bytes + min_u64(at, buffer->length - sizeof(word)),
			       sizeof(word));
			sum = ((sum << 29 | sum >> 35) ^ word) * 0x9e3779b97f4a7c15ULL;
		}
	}
	return sum;
}

/* `filled` is how many bytes of the message have come. */
static ALWAYS_INLINE void drop_buffers(struct entry *entry, uint32_t filled)
{
	bool cures = entry->is_receive && may_touch(entry);

	while (entry->buffer_count) {
		const struct buffer *buffer = &entry->buffers[--entry->buffer_count];

		if (cures && range_has_poison(buffer->range))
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
	if (unlikely(entry == read_probe_entry))
		read_probe_end(false);
	if (!entry->is_receive)
		races_end(entry);
	list_remove(&entry->node);
	if (unlikely(entry->buffer_room != SPARE_BUFFERS)) {
		free(entry);
		return;
	}
	entry->node.next = spares;
	spares = &entry->node;
}

/* ---- Posting ---- */

static COLD void report_bad_key(struct entry *entry, enum key_verdict verdict, uint32_t lkey,
				struct span span)
{
	if (verdict == KEY_UNKNOWN && key_explain_end(&entry->session->arena, lkey, "lkey")) {
		finding_report(entry->session,
			       (struct finding){ CHECK_DESTROYED, entry->posted_at },
			       "%s uses a region that is gone: %s", entry_text(entry).text,
			       explain_reason());
	} else if (verdict == KEY_UNMAPPED_SINCE) {
		finding_report(entry->session, (struct finding){ CHECK_MEMORY, entry->posted_at },
			       "%s uses memory at %#" PRIx64
			       " that was unmapped after its registration",
			       entry_text(entry).text, span.address);
		entry->has_lost_memory = true;
	}
}

/* Memory that may not be the program's is not poisoned. */
static void prepare_receive(const struct entry *entry, const struct buffer *buffer)
{
	if (unlikely(buffer->record->marks & KEY_IS_WATCHED))
		heap_check_note_receive(
			(struct range){ buffer->address, buffer->address + buffer->length },
			entry->posted_at);
	else if (!entry->posted_at->is_spared)
		range_poison(buffer->range, entry->posted_at->uses <= FULLY_POISONED
						    ? MOST_POISONED_BYTES
						    : LEAST_POISONED_BYTES);
}

static ALWAYS_INLINE void add_buffer(struct entry *entry, uint32_t pd, struct ibv_sge sge,
				     uint32_t offset)
{
	struct arena *arena = &entry->session->arena;
	struct key_use use = request_key_use(pd, !entry->is_read);
	const struct key_record *record = key_locate(arena, sge.lkey);
	struct span span;

	use.only_looks = true;

	enum key_verdict verdict = key_check_record(record, use, sge, &span);
	struct buffer_range *range;

	if (unlikely(verdict) && (verdict = key_resolve_rare(arena, use, sge, &span))) {
		report_bad_key(entry, verdict, sge.lkey, span);
	} else if (record && !span_is_indirect(span) &&
		   (range = range_take(span.address, span.length, !entry->is_read))) {
		struct buffer *buffer = &entry->buffers[entry->buffer_count++];

		*buffer = (struct buffer){ span.address, span.length, sge.lkey,
					   offset,	 record,      range };
		if (entry->is_receive)
			prepare_receive(entry, buffer);
	}
}

static COLD struct tracker *create_tracker(struct object *object)
{
	struct tracker *tracker = malloc(sizeof(*tracker));

	if (!tracker)
		return NULL;
	*tracker = (struct tracker){ .qp = object->kind == RESOURCE_QP
						   ? container_of(object, struct qp, object)
						   : NULL,
				     object };
	list_init(&tracker->sends);
	list_init(&tracker->receives);
	list_append(&trackers, &tracker->node);
	return tracker;
}

/* With the lock. Returns NULL without memory. */
static ALWAYS_INLINE struct entry *create_entry(struct tracker **place, struct object *object,
						struct stack *posted_at, uint32_t buffer_count)
{
	uint32_t room = (uint32_t)max_u64(buffer_count, SPARE_BUFFERS);
	struct entry *entry;

	if (unlikely(!*place)) {
		struct tracker *tracker = create_tracker(object);

		if (!tracker)
			return NULL;
		*place = tracker;
	}
	if (likely(spares && room == SPARE_BUFFERS)) {
		entry = container_of(spares, struct entry, node);
		spares = spares->next;
	} else if (!(entry = malloc(sizeof(*entry) + room * sizeof(*entry->buffers)))) {
		return NULL;
	}
	entry->tracker = *place;
	entry->session = &object->hca->session;
	entry->posted_at = posted_at;
	entry->has_begun = entry->has_lost_memory = false;
	entry->buffer_count = 0;
	entry->buffer_room = room;
	return entry;
}

static COLD void report_small_cq(const struct entry *entry)
{
	struct cq *cq = entry->cq;

	cq->is_too_small = true;
	finding_report(
		entry->session,
		(struct finding){ CHECK_CQ, entry->posted_at, { { "made", cq->object.made_at } } },
		"CQ %u holds %u completions, and with %s it is owed %u", cq->record->id,
		cq->capacity, entry_text(entry).text, cq->owed);
}

static ALWAYS_INLINE void enlist(struct entry *entry, uint32_t pd, const struct ibv_sge *sges,
				 uint32_t count)
{
	enum check_kind hardship = entry->is_receive ? CHECK_POISON : CHECK_LATE;
	struct cq *cq = entry->cq;

	if (unlikely(!entry->posted_at->uses++))
		entry->posted_at->is_spared = !debug_has_check(hardship) ||
					      finding_is_suppressed(hardship, entry->posted_at);
	list_append(entry->is_receive ? &entry->tracker->receives : &entry->tracker->sends,
		    &entry->node);
	for (uint32_t i = 0, offset = 0; i < count; offset += sges[i++].length)
		if (sges[i].length)
			add_buffer(entry, pd, sges[i], offset);
	if (cq && unlikely(++cq->owed > cq->capacity) && !cq->ignores_overrun && !cq->is_too_small)
		report_small_cq(entry);
}

static void check_unchanged(const struct entry *entry, const char *when)
{
	if (!entry->is_read || !entry->buffer_count ||
	    !finding_is_new(CHECK_CHANGED, entry->posted_at) || !may_touch(entry) ||
	    likely(sum_of(entry) == entry->sum))
		return;
	entry_for_each_buffer(buffer, entry)
		if (range_is_written(buffer->range))
			return;
	finding_report(entry->session, (struct finding){ CHECK_CHANGED, entry->posted_at },
		       "the buffer at %#" PRIx64 " of %s, posted here, changed %s",
		       entry->buffers->address, entry_text(entry).text, when);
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

static ALWAYS_INLINE void retire_sends(struct tracker *tracker, bool is_poll)
{
	const struct sq *sq = &tracker->qp->sq;

	list_for_each(struct entry, entry, &tracker->sends, node) {
		bool is_probed = entry == read_probe_entry;
		uint32_t end = entry->cq || is_probed
				       ? load_acquire(&sq->user.retired)
				       : __atomic_load_n(&sq->executed, __ATOMIC_ACQUIRE);

		if ((int32_t)(end - entry->count) <= 0)
			break;
		if (unlikely(is_probed))
			read_probe_end(is_poll && !tracker->qp->ring);
		if (entry->cq && is_outstanding(entry) && !entry->cq->ignores_overrun)
			check_unchanged(entry, "before its completion was polled");
		remove_entry(entry, 0);
	}
}

static enum lateness choose_lateness(struct entry *entry, uint64_t draw)
{
	uint64_t uses = entry->posted_at->uses;

	if (entry->posted_at->is_spared ||
	    (uses > ALWAYS_LATE && (uint64_t)((__uint128_t)draw * uses >> 64) >= ALWAYS_LATE))
		return NOT_LATE;
	if (uses > 1 || !entry->remote_length || !debug_has_check(CHECK_RACE))
		return LATE;
	races_announce(entry);
	return LATE_FOR_OTHERS;
}

struct tracked tracker_post_send(struct qp *qp, const struct request *request, uint32_t count,
				 uint64_t draw)
{
	struct tracked tracked = { .posted_at = stack_here() };
	uint32_t buffer_count = request->flags & IBV_SEND_INLINE ? 0 : request->num_sge;
	scoped_tracking();
	struct entry *entry = tracked.entry = create_entry(&qp->debug_state->tracker, &qp->object,
							   tracked.posted_at, buffer_count);

	if (!entry)
		return tracked;
	retire_sends(entry->tracker, false);
	entry->wr_id = request->wr_id;
	/* Nothing shows when a program has read a ring's CQE. */
	entry->cq = (request->flags & IBV_SEND_SIGNALED || qp->sq.signal_all) && !qp->ring
			    ? qp->send_cq
			    : NULL;
	entry->count = count;
	entry->opcode = request->opcode;
	entry->is_receive = false;
	entry->is_read = !opcodes[request->opcode].fills_buffers;
	entry->approach = 0;
	entry->remote_length = 0;
	list_init(&entry->race_node);
	enlist(entry, qp->record->pd, request->sges, buffer_count);
	if (entry->is_read && debug_has_check(CHECK_CHANGED))
		entry->sum = sum_of(entry);
	if (!races_post(entry, request))
		tracked.lateness = choose_lateness(entry, draw);
	entry->is_prompt =
		!tracked.lateness && count == qp->sq.executed && qp->state == IBV_QPS_RTS;
	return tracked;
}

static void check_waiting_memory(struct entry *entry)
{
	struct arena *arena = &entry->session->arena;

	entry_for_each_buffer(buffer, entry) {
		if (entry->has_lost_memory || !key_find(arena, buffer->lkey) ||
		    !key_has_lost(arena, buffer->record,
				  (struct span){ buffer->address, buffer->length }))
			continue;
		entry->has_lost_memory = true;
		finding_report(entry->session, (struct finding){ CHECK_MEMORY, entry->posted_at },
			       "memory at %#" PRIx64 " was unmapped under %s, posted here",
			       buffer->address, entry_text(entry).text);
	}
	check_unchanged(entry, "before the adapter had read it");
}

/* A program that does not poll waits long for each late request, so its places have few. */
enum ibv_wc_status tracker_begin_send(struct entry *entry, bool has_timed_out)
{
	scoped_tracking();
	if (!entry->is_prompt)
		check_waiting_memory(entry);
	if (unlikely(has_timed_out))
		entry->posted_at->uses += min_u64(entry->posted_at->uses / 2, UINT32_MAX);
	races_begin(entry);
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

	struct stack *posted_at = stack_here();
	scoped_tracking();
	struct entry *entry =
		create_entry(qp ? &qp->debug_state->tracker : &srq->tracker,
			     qp ? &qp->object : &srq->object, posted_at, (uint32_t)wr->num_sge);

	if (!entry)
		return NULL;
	entry->wr_id = wr->wr_id;
	entry->cq = qp ? qp->recv_cq : NULL;
	entry->is_receive = true;
	entry->is_read = false;
	enlist(entry, rq->pd, wr->sg_list, (uint32_t)wr->num_sge);
	return entry;
}

void tracker_withdraw(struct entry *entry)
{
	scoped_tracking();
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
	bool is_receive = completion_is_receive(wc);

	scoped_tracking();

	struct tracker *tracker = is_receive && qp->srq ? qp->srq->tracker
				  : qp->debug_state	? qp->debug_state->tracker
							: NULL;

	receives_polled += is_receive;
	if (tracker && is_receive)
		retire_receive(tracker, wc);
	else if (tracker)
		retire_sends(tracker, true);
}

void tracker_close(struct tracker **place)
{
	struct tracker *tracker = *place;

	if (!tracker)
		return;
	scoped_tracking();
	list_for_each(struct entry, entry, &tracker->sends, node)
		remove_entry(entry, 0);
	list_for_each(struct entry, entry, &tracker->receives, node)
		remove_entry(entry, 0);
	races_close(tracker);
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
	entry_for_each_buffer(buffer, entry)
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
				       (struct finding){ CHECK_MEMORY,
							 stack_here(),
							 { { "posted", entry->posted_at } } },
				       "memory at %#" PRIx64
				       " is %s under %s, which has not completed",
				       taking->address, taking->how, entry_text(entry).text);
		waits |= !entry->has_begun;
		drop_buffers(entry, 0);
	}
	return waits;
}

bool tracker_take_memory(uint64_t address, uint64_t length, uint32_t lkey, const char *how)
{
	const struct taking taking = { address, length, lkey, how };
	bool waits = false;

	/* The program's allocator may be ours too. */
	if (is_inside)
		return false;
	scoped_tracking();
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
		       (struct finding){
			       CHECK_CQ, qp->object.made_at, { { "made", cq->object.made_at } } },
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

void tracker_finish(void)
{
	if (is_inside)
		return;
	scoped_tracking();
	list_for_each(struct tracker, tracker, &trackers, node)
		races_settle(tracker);
}

void tracker_forget(void)
{
	lock_init(&lock);
	spares = NULL;
	races_forget();
	list_init(&trackers);
	ranges_forget();
}
