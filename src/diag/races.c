#include "diag/races.h"

#include "diag/finding.h"
#include "diag/read_probe.h"

/* Of the earlier requests, so that a long queue costs no more than a short one. */
#define MOST_COMPARED 32

/* Requests that have not begun; reads and atomics until they end; and struct overtaken_write. */
static struct list unbegun = { &unbegun, &unbegun }, replies = { &replies, &replies },
		   overtaken = { &overtaken, &overtaken };

/* The thread whose request came last. */
static const void *last_poster;

#define for_each_recent(each, list)                                                            \
	for (uint32_t compared = 0, once = 1; once; once = 0)                                  \
		for (struct entry *each = container_of((list)->prev, struct entry, race_node); \
		     &(each)->race_node != (list) && compared++ < MOST_COMPARED;               \
		     (each) = container_of((each)->race_node.prev, struct entry, race_node))

static bool is_write(const struct entry *entry)
{
	return entry->opcode == IBV_WR_RDMA_WRITE || entry->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static struct range remote_range(const struct entry *entry)
{
	return (struct range){ entry->remote_address,
			       entry->remote_address + entry->remote_length };
}

static COLD void find_far_end(struct tracker *tracker)
{
	const union ibv_gid *dgid = &tracker->qp->address.dgid;

	tracker->knows_far_end = true;
	tracker->far_end = far_end_find(tracker->qp);
	if (tracker->far_end.peer)
		tracker->target = tracker->far_end.peer->id;
	else if (tracker->qp->type == IBV_QPT_RC || tracker->qp->type == IBV_QPT_UC)
		tracker->target =
			(dgid->global.interface_id * 31 + dgid->global.subnet_prefix) | 1ULL << 63;
}

/* Atomics are left out: locks mix them with reads and writes on purpose. */
static void locate(struct entry *entry, const struct request *request)
{
	const struct tracker *tracker = entry->tracker;
	const struct peer *peer = tracker->far_end.peer;

	if (!tracker->target || (!is_write(entry) && entry->opcode != IBV_WR_RDMA_READ))
		return;

	const struct key_record *record = peer ? key_find(peer->arena, request->remote.rkey) : NULL;
	bool is_memory = record && record->kind <= KEY_WINDOW_2 && record->extent < EXTENT_ID_END;

	entry->remote_length = request->length;
	entry->rkey = request->remote.rkey;
	entry->remote_address =
		request->remote.address + (is_memory ? record->address - record->iova : 0);
	entry->remote_space =
		tracker->target ^ (is_memory ? 0 : (uint64_t)request->remote.rkey << 31);
}

static bool meet_remotely(const struct entry *a, const struct entry *b)
{
	return a->remote_length && b->remote_length && a->remote_space == b->remote_space &&
	       (is_write(a) || is_write(b)) && ranges_meet(remote_range(a), remote_range(b));
}

/* Two that fill one buffer are let pass, as programs have one for the replies that they ignore. */
static uint64_t meet_locally(const struct entry *a, const struct entry *b)
{
	if (a->is_read == b->is_read)
		return 0;
	entry_for_each_buffer(first, a)
		entry_for_each_buffer(second, b)
			if (first->address < second->address + second->length &&
			    second->address < first->address + first->length)
				return max_u64(first->address, second->address);
	return 0;
}

static bool has_ended(const struct entry *entry)
{
	return (int32_t)(__atomic_load_n(&entry->tracker->qp->sq.executed, __ATOMIC_ACQUIRE) -
			 entry->count) > 0;
}

/* Without a completion that we see polled, the program may know of its end at any time. */
static bool may_be_known_done(const struct entry *entry)
{
	return (!entry->cq || entry->is_read) && has_ended(entry);
}

static void compare(const struct entry *entry, const struct entry *earlier)
{
	bool is_remote = meet_remotely(entry, earlier);
	uint64_t address = is_remote ? max_u64(entry->remote_address, earlier->remote_address)
				     : meet_locally(entry, earlier);

	if ((is_remote || address) && !may_be_known_done(earlier) &&
	    finding_is_new(CHECK_RACE, entry->posted_at))
		finding_report(
			entry->session,
			(struct finding){ CHECK_RACE,
					  entry->posted_at,
					  { { "posted", earlier->posted_at } } },
			"%s, posted here, races for the %s bytes at %#" PRIx64 " with %s: %s",
			entry_text(entry).text, is_remote ? "remote" : "local", address,
			entry_text(earlier).text,
			entry->tracker == earlier->tracker
				? "only IBV_SEND_FENCE, or its completion, orders what follows it"
				: "only a completion orders the requests of two queue pairs");
}

static bool is_fenced(const struct entry *entry, const struct entry *reply)
{
	return entry->tracker == reply->tracker &&
	       (int32_t)(entry->tracker->fence_end - reply->count) > 1;
}

static bool has_write_under_way(const struct entry *read)
{
	for_each_recent(earlier, &unbegun)
		if (meet_remotely(read, earlier))
			return true;
	list_for_each(struct entry, earlier, &read->tracker->sends, node)
		if (meet_remotely(read, earlier) && !has_ended(earlier))
			return true;
	return false;
}

/* Returns whether a probe has begun. */
static bool compare_with_replies(const struct entry *entry)
{
	bool is_message = opcodes[entry->opcode].takes_receive, probes = false;

	for_each_recent(reply, &replies) {
		if (is_fenced(entry, reply) || may_be_known_done(reply))
			continue;
		compare(entry, reply);
		if (is_message && reply->remote_length &&
		    reply->remote_space == entry->tracker->target && read_probe_is_due(reply) &&
		    !has_write_under_way(reply))
			probes = read_probe_begin(reply, entry);
	}
	return probes;
}

static void forget_overtaken(struct tracker *tracker)
{
	if (tracker->overtaken.posted_at)
		list_remove(&tracker->overtaken.node);
	tracker->overtaken.posted_at = NULL;
}

void races_settle(struct tracker *tracker)
{
	const struct overtaken_write *write = &tracker->overtaken;

	if (write->posted_at)
		finding_report(
			tracker->qp->session,
			(struct finding){
				CHECK_RACE, write->message_at, { { "posted", write->posted_at } } },
			"a message on QP %#x, posted here, is all that tells %s of the RDMA write "
			"%s "
			"on QP %#x, and may come before it: send it on that queue pair, or after "
			"the write's completion",
			write->message_qpn,
			tracker->far_end.peer ? process_text(tracker->far_end.peer->member).text
					      : "the peer",
			qp_request_text(write->wr_id, tracker->qp->ring).text, tracker->qp->qpn);
	forget_overtaken(tracker);
}

/* The message may be about something else, and then a later one tells of the write. */
static void follow_overtaken(const struct entry *entry)
{
	list_for_each(struct tracker, tracker, &overtaken, overtaken.node) {
		bool is_known_done =
			(int32_t)(tracker->qp->sq.user.retired - tracker->overtaken.count) > 0;

		if (opcodes[entry->opcode].takes_receive &&
		    entry->tracker->target == tracker->target &&
		    (entry->tracker == tracker || is_known_done))
			forget_overtaken(tracker);
		else if (entry->tracker == tracker && is_known_done && is_write(entry) &&
			 entry->remote_address == tracker->overtaken.address)
			races_settle(tracker);
	}
}

/* For a message that its thread posts straight after a write. */
static bool may_overtake(const struct entry *message, const struct entry *write)
{
	struct tracker *tracker = write->tracker;

	if (write->opcode != IBV_WR_RDMA_WRITE || !write->remote_length || has_ended(write) ||
	    tracker == message->tracker || tracker->target != message->tracker->target ||
	    tracker->sends.prev != &write->node || last_poster != waiter_name())
		return false;
	forget_overtaken(tracker);
	tracker->overtaken =
		(struct overtaken_write){ write->posted_at, message->posted_at,
					  write->wr_id,	    write->remote_address,
					  write->count,	    message->tracker->qp->qpn };
	list_append(&overtaken, &tracker->overtaken.node);
	return true;
}

static NOINLINE bool compare_with_unbegun(const struct entry *entry)
{
	for_each_recent(earlier, &unbegun)
		if (earlier->tracker != entry->tracker)
			compare(entry, earlier);
	return opcodes[entry->opcode].takes_receive &&
	       may_overtake(entry, container_of(unbegun.prev, struct entry, race_node));
}

bool races_post(struct entry *entry, const struct request *request)
{
	struct tracker *tracker = entry->tracker;
	bool overtakes = false;

	if (unlikely(!tracker->knows_far_end))
		find_far_end(tracker);
	if (request->flags & IBV_SEND_FENCE)
		tracker->fence_end = entry->count + 1;
	else if ((int32_t)(entry->count - tracker->fence_end) > INT32_MAX / 2)
		tracker->fence_end += INT32_MAX / 4;
	locate(entry, request);
	if (!debug_has_check(CHECK_RACE) || opcodes[entry->opcode].is_local)
		return false;
	if (unlikely(!list_empty(&overtaken)))
		follow_overtaken(entry);
	if (unlikely(!list_empty(&unbegun)))
		overtakes = compare_with_unbegun(entry);
	if (opcodes[entry->opcode].remote_access & ~IBV_ACCESS_REMOTE_READ)
		read_probe_note_write(tracker->target);
	if (entry->is_read && unlikely(!list_empty(&replies)))
		overtakes |= compare_with_replies(entry);
	list_append(entry->is_read ? &unbegun : &replies, &entry->race_node);
	last_poster = waiter_name();
	return overtakes;
}

/* ---- Between processes ---- */

static struct watched *board_of(const struct entry *entry)
{
	const struct tracker *tracker = entry->tracker;

	return tracker->far_end.peer && entry->remote_length &&
			       entry->remote_space == tracker->target
		       ? &tracker->far_end.peer->arena->header->watched
		       : NULL;
}

void races_announce(struct entry *entry)
{
	struct watched *board = debug_has_check(CHECK_RACE) ? board_of(entry) : NULL;

	if (!board)
		return;

	struct peer *peer = entry->tracker->far_end.peer;
	struct access access = { entry->remote_address,
				 entry->remote_length,
				 0,
				 entry->session->id,
				 stack_lend(entry->posted_at, peer->arena, peer->id),
				 entry->session->member->process,
				 is_write(entry) };

	for (uint8_t slot = 0; slot < APPROACH_SLOTS && !entry->approach; slot++)
		if (slot_fill(&board->approach_states[slot], &board->approaches[slot], &access))
			entry->approach = slot + 1;
	board->approach_count += entry->approach != 0;
}

static void withdraw(struct entry *entry)
{
	if (likely(!entry->approach))
		return;
	board_of(entry)->approach_states[entry->approach - 1] = SLOT_FREE;
	board_of(entry)->approach_count--;
	entry->approach = 0;
}

static COLD void compare_with_others(const struct entry *entry, struct watched *board)
{
	struct peer *target = entry->tracker->far_end.peer;
	struct stack_text text;

	for (uint32_t slot = 0; slot < APPROACH_SLOTS; slot++) {
		if (load_acquire(&board->approach_states[slot]) != SLOT_FULL)
			continue;

		struct access other = board->approaches[slot];

		if (board->approach_states[slot] != SLOT_FULL ||
		    other.member_id == entry->session->id ||
		    !member_is_present(entry->session, other.member_id) ||
		    !(other.writes || is_write(entry)) ||
		    !ranges_meet(remote_range(entry),
				 (struct range){ other.address, other.address + other.length }))
			continue;
		stack_borrow(target->arena, other.stack, &text);
		finding_report(
			entry->session,
			(struct finding){
				CHECK_RACE, entry->posted_at, { { "posted", NULL, &text } } },
			"%s, posted here, races for the bytes at %#" PRIx64
			" of %s with an RDMA %s of process %d (%.16s)",
			entry_text(entry).text, max_u64(other.address, entry->remote_address),
			process_text(target->member).text, other.writes ? "write" : "read",
			other.by.pid, other.by.name);
	}
}

void races_begin(struct entry *entry)
{
	struct watched *board = board_of(entry);

	if (entry->is_read)
		list_remove(&entry->race_node);
	withdraw(entry);
	if (board && unlikely(load_relaxed(&board->approach_count)) &&
	    finding_is_new(CHECK_RACE, entry->posted_at))
		compare_with_others(entry, board);
}

void races_end(struct entry *entry)
{
	list_remove(&entry->race_node);
	withdraw(entry);
}

void races_close(struct tracker *tracker)
{
	races_settle(tracker);
	far_end_put(&tracker->far_end);
}

void races_forget(void)
{
	list_init(&unbegun);
	list_init(&replies);
	list_init(&overtaken);
	read_probe_forget();
}
