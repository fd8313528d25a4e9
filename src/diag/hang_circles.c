#include "diag/hang_circles.h"

#include "diag/far_end.h"
#include "diag/hang_cqs.h"
#include "ipc/inquiry.h"

#define MOST_NAMED 3

/* What this process waits for. */
struct own_wait {
	const struct thread *thread; /* NULL if none waits for a completion */
	uint32_t cq;
	char awaited[REASON_BYTES]; /* empty unless a receive is posted for that CQ */
	bool has_lost_peer, has_guess, needs_others;
	uint64_t peers[MAX_MEMBERS / 64];
};

static void find_waiter(const struct hang_look *look, struct own_wait *wait)
{
	const struct threads *threads = look->threads;

	for (uint32_t cq = 0; cq < look->cq_end; cq++) {
		for (uint32_t i = 0; i < threads->count; i++) {
			if (hang_waits_on(look, &threads->each[i], cq) &&
			    (!wait->thread ||
			     (look->cqs[cq].is_owed && !look->cqs[wait->cq].is_owed))) {
				wait->thread = &threads->each[i];
				wait->cq = cq;
			}
		}
	}
}

/* A thread that polls may also be looking at memory, so any peer may be what it waits for. */
static void add_peer(struct own_wait *wait, struct qp *qp, const struct qp_figures *figures)
{
	scoped_lock(&qp->lock, LOCK_QP);
	if (qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR)
		return;

	SCOPED(far_end_put) struct far_end end = far_end_find(qp);

	if (end.peer)
		bit_set(wait->peers, member_slot(end.peer->id));
	else if (!end.has_gone)
		wait->needs_others = true;
	if (!wait->thread || figures->recv_cq != wait->cq || !figures->receives ||
	    (wait->awaited[0] && !wait->has_lost_peer))
		return;
	wait->has_lost_peer = end.has_gone;
	snprintf(wait->awaited, sizeof(wait->awaited), " for a message from %s to QP %#x",
		 far_end_text(&end, qp).text, qp->qpn);
}

static void show(struct hang_look *look, struct own_wait *wait, struct inquiry *inquiry)
{
	const void *poster;

	find_waiter(look, wait);
	for (uint32_t i = 0; i < look->figures.qp_end; i++)
		if (look->figures.qps[i].qpn)
			add_peer(wait, qp_by_index(look->hca, i), &look->figures.qps[i]);

	const char *guess = wait->thread ? hang_guess_mistake(look, wait->thread, &poster) : NULL;

	wait->has_guess = guess;
	inquiry->wait[0] = '\0';
	if (wait->thread)
		snprintf(inquiry->wait, sizeof(inquiry->wait), "%s CQ %u%.100s%s%.180s%s",
			 hang_wait_verb(wait->thread), wait->cq, wait->awaited, guess ? " (" : "",
			 guess ? guess : "", guess ? ")" : "");
	inquiry->explains = debug_settings.explains;
	inquiry->needs_others = wait->needs_others;
	memcpy(inquiry->peers, wait->peers, sizeof(wait->peers));
}

/* All those on whom this process depends, by way of any others. */
struct circle {
	uint64_t seen[MAX_MEMBERS / 64], wanted[MAX_MEMBERS / 64];
	uint32_t others;
	bool may_end, is_anothers_to_tell;
	char text[HANG_BYTES];
};

static void visit_member(struct session *session, struct circle *circle, uint32_t slot)
{
	struct peer *peer;

	if (peer_get(session, member_id_of(&session->fabric->members[slot]), &peer)) {
		circle->may_end = true;
		return;
	}

	const struct inquiry *other = &peer->arena->header->inquiry;
	size_t used = strlen(circle->text);

	inquiry_ask(peer->arena, peer->doorbell, 2);
	circle->may_end |= other->state != ONLY_WAITS || other->needs_others;
	if (other->state == ONLY_WAITS)
		for (size_t i = 0; i < ARRAY_SIZE(circle->wanted); i++)
			circle->wanted[i] |= other->peers[i];
	circle->is_anothers_to_tell |= other->wait[0] && (other->explains == debug_settings.explains
								  ? slot < member_slot(session->id)
								  : other->explains);
	if (circle->others++ < MOST_NAMED)
		snprintf(circle->text + used, sizeof(circle->text) - used, "; %s %.*s",
			 process_text(peer->member).text, (int)sizeof(other->wait) - 1,
			 other->wait[0] ? other->wait : "has no thread that can go on");
	peer_put(peer);
}

static void walk(struct session *session, struct circle *circle)
{
	bit_set(circle->seen, member_slot(session->id));
	for (bool has_grown = true; has_grown;) {
		has_grown = false;
		for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++) {
			if (!bit_is_set(circle->wanted, slot) || bit_is_set(circle->seen, slot))
				continue;
			bit_set(circle->seen, slot);
			visit_member(session, circle, slot);
			has_grown = true;
		}
	}
}

static void tell_circle(struct hang_look *look, const struct own_wait *wait, const char *text)
{
	struct circle circle = { 0 };
	char more[32] = "";

	memcpy(circle.wanted, wait->peers, sizeof(circle.wanted));
	walk(&look->hca->session, &circle);
	if (circle.may_end || circle.is_anothers_to_tell)
		return;
	if (circle.others > MOST_NAMED)
		snprintf(more, sizeof(more), "; and so do %u more", circle.others - MOST_NAMED);
	if (circle.others)
		hang_add(look, HANG_PEERS, 0,
			 "%u processes wait for each other, and none will send first: it %s%s%s",
			 circle.others + 1, text, circle.text, more);
	/* A server waits for its next client. */
	else if (wait->has_lost_peer && !look->listens && !threads_have_listener())
		hang_add(look, HANG_PEERS, 0,
			 "it %s: that has been destroyed, or its process has ended, of which a "
			 "receiver is never told",
			 text);
	else if (wait->has_guess)
		hang_add(look, HANG_PEERS, 0, "it %s, and only it could send one", text);
}

void hang_find_circle(struct hang_look *look, bool has_sends)
{
	struct inquiry *inquiry = &look->hca->session.arena.header->inquiry;
	struct own_wait wait = { 0 };

	if (!hang_has_lasted(look, look->figures.changed_ns) || !hang_all_wait(look, NULL)) {
		inquiry->state = MAY_ACT;
	} else if (has_sends || look->count) {
		inquiry->state = ONLY_WAITS_FOR_CAUSE;
	} else {
		show(look, &wait, inquiry);
		inquiry->state = ONLY_WAITS;
		if (wait.thread && !wait.needs_others)
			tell_circle(look, &wait, inquiry->wait);
	}
}
