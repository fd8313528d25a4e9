#include "transport/roce/window.h"

/* A queue pair's turn is this part of the window. */
#define TURNS_IN_A_WINDOW 4

#define MIN_PATIENCE_NS (250 * NS_PER_US)
#define FIRST_PATIENCE_NS (4 * NS_PER_MS)

void window_init(struct window *window, uint32_t mtu)
{
	*window = (struct window){ PTHREAD_MUTEX_INITIALIZER };
	congestion_init(&window->congestion, mtu);
	list_init(&window->waiting);
}

void share_init(struct share *share, struct window *window, struct qp *qp)
{
	*share = (struct share){ window, qp, .resume_ns = NEVER };
	list_init(&share->node);
}

/* ---- Taking turns; the static functions need the mutex ---- */

static void charge(struct share *share, uint32_t in_flight, uint32_t granted)
{
	share->window->charged += in_flight + granted - share->in_flight - share->granted;
	share->in_flight = in_flight;
	share->granted = granted;
}

/* A part of a read can be longer than the window, and then goes alone. */
static bool has_room(const struct window *window, uint32_t count)
{
	return !window->charged || window->charged + count <= window_packets(window);
}

static void grant_turns(struct window *window, const struct share *running)
{
	list_for_each(struct share, share, &window->waiting, node) {
		uint32_t turn = (uint32_t)max_u64(share->wanted,
						  window_packets(window) / TURNS_IN_A_WINDOW);

		if (!has_room(window, turn))
			return;
		charge(share, share->in_flight, turn);
		list_remove(&share->node);
		if (share != running)
			share->qp->transport->wake(share->qp);
	}
}

static void settle(struct share *share, uint32_t in_flight, bool is_starved)
{
	struct window *window = share->window;

	charge(share, in_flight, share->resume_ns == NEVER ? 0 : share->granted);
	store_relaxed(&window->starved,
		      load_relaxed(&window->starved) + is_starved - share->is_starved);
	share->is_starved = is_starved;
	grant_turns(window, NULL);
}

void share_begin(struct share *share, uint32_t in_flight)
{
	scoped_mutex(&share->window->mutex);
	charge(share, in_flight, share->granted);
	grant_turns(share->window, share);
}

bool share_take(struct share *share, uint32_t count, uint64_t now_ns, bool *is_alone)
{
	struct window *window = share->window;

	scoped_mutex(&window->mutex);

	uint32_t granted = (uint32_t)min_u64(share->granted, count);
	uint64_t gap_ns = congestion_gap_ns(&window->congestion, count);
	bool is_first = list_empty(&window->waiting);
	bool may_go = granted || (is_first && has_room(window, count));

	*is_alone = is_first && window->charged == share->in_flight + share->granted;
	if (may_go && now_ns < window->resume_ns) {
		charge(share, share->in_flight, (uint32_t)max_u64(share->granted, count));
		share->resume_ns = window->resume_ns;
		return false;
	}
	if (may_go) {
		if (!share->in_flight)
			share->cuts = window->congestion.cuts;
		charge(share, share->in_flight + count, share->granted - granted);
		window->resume_ns = gap_ns ? now_ns + gap_ns : 0;
	} else {
		share->wanted = count;
		if (list_empty(&share->node))
			list_append(&window->waiting, &share->node);
	}
	return may_go;
}

void share_end(struct share *share, uint32_t in_flight, bool is_starved)
{
	scoped_mutex(&share->window->mutex);
	settle(share, in_flight, is_starved);
}

void share_leave(struct share *share)
{
	scoped_mutex(&share->window->mutex);
	share->resume_ns = NEVER;
	list_remove(&share->node);
	settle(share, 0, false);
}

/* ---- The size ---- */

/* If nobody has had an answer, the packets may all be waiting for a reader that has no CPU. */
bool share_must_yield(struct share *share, uint64_t now_ns)
{
	struct window *window = share->window;

	scoped_mutex(&window->mutex);

	bool others_wait = window->waiting.next != window->waiting.prev ||
			   (!list_empty(&window->waiting) && list_empty(&share->node));
	bool is_quiet = now_ns >= window->heard_ns + window_patience_ns(window);
	bool yields = others_wait && (!is_quiet || now_ns >= window->heard_ns + FIRST_PATIENCE_NS);

	if (yields && is_quiet)
		congestion_note_loss(&window->congestion, now_ns);
	return yields;
}

void share_time(struct share *share, uint32_t psn, uint64_t now_ns)
{
	if (share->timed_since_ns)
		return;
	share->timed_psn = psn;
	share->timed_since_ns = now_ns;
}

void share_advance(struct share *share, uint32_t count, uint32_t end_psn, uint64_t now_ns)
{
	struct window *window = share->window;

	pthread_mutex_lock(&window->mutex);
	if (share->timed_since_ns && (int32_t)(end_psn - share->timed_psn) > 0) {
		congestion_note_round_trip(&window->congestion,
					   now_ns - min_u64(share->timed_since_ns, now_ns));
		share_stop_timing(share);
		share->cuts = window->congestion.cuts;
	}
	window->heard_ns = now_ns;
	congestion_note_arrivals(&window->congestion, count);
	pthread_mutex_unlock(&window->mutex);
	if ((int32_t)(end_psn - share->recovery_psn) > 0)
		share->recovery_psn = end_psn;
}

void window_note_congestion(struct window *window, uint64_t now_ns)
{
	scoped_mutex(&window->mutex);
	congestion_note_mark(&window->congestion, now_ns);
}

void share_note_loss(struct share *share, uint32_t lost_psn, uint32_t end_psn, uint64_t now_ns)
{
	share_stop_timing(share);
	if ((int32_t)(lost_psn - share->recovery_psn) < 0)
		return;
	share->recovery_psn = end_psn;

	struct congestion *congestion = &share->window->congestion;

	scoped_mutex(&share->window->mutex);
	if (share->cuts == congestion->cuts)
		congestion_note_loss(congestion, now_ns);
	share->cuts = congestion->cuts;
}

uint64_t window_patience_ns(const struct window *window)
{
	uint64_t round_trip_ns = load_relaxed(&window->congestion.round_trip_ns);

	if (!round_trip_ns)
		return FIRST_PATIENCE_NS;
	return max_u64(2 * round_trip_ns + 2 * load_relaxed(&window->congestion.deviation_ns),
		       MIN_PATIENCE_NS);
}

uint64_t window_soonest_answer_ns(const struct window *window)
{
	uint64_t round_trip_ns = load_relaxed(&window->congestion.round_trip_ns);

	return round_trip_ns ? round_trip_ns / 2 : MIN_PATIENCE_NS;
}
