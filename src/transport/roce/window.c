#include "transport/roce/window.h"

#define MIN_PACKETS 16
#define FIRST_PACKETS 64
#define MAX_PACKETS 1024
#define MAX_BYTES MIB

/* For each window that arrives whole. */
#define STEP_PACKETS 4

/* A queue pair's turn is this part of the window. */
#define TURNS_IN_A_WINDOW 4

#define MIN_PATIENCE_NS (250 * NS_PER_US)
#define FIRST_PATIENCE_NS (4 * NS_PER_MS)

void window_init(struct window *window, uint32_t mtu)
{
	uint32_t limit = (uint32_t)min_u64(MAX_BYTES / mtu, MAX_PACKETS);

	*window = (struct window){ PTHREAD_MUTEX_INITIALIZER, FIRST_PACKETS, limit, limit };
	list_init(&window->waiting);
}

void share_init(struct share *share, struct window *window, struct qp *qp)
{
	*share = (struct share){ window, qp };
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
	return !window->charged || window->charged + count <= load_relaxed(&window->packets);
}

static void grant_turns(struct window *window, const struct share *running)
{
	list_for_each(struct share, share, &window->waiting, node) {
		uint32_t turn = (uint32_t)max_u64(share->wanted, load_relaxed(&window->packets) /
									 TURNS_IN_A_WINDOW);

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

	charge(share, in_flight, 0);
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

bool share_take(struct share *share, uint32_t count, bool *is_alone)
{
	struct window *window = share->window;

	scoped_mutex(&window->mutex);

	uint32_t granted = (uint32_t)min_u64(share->granted, count);
	bool is_first = list_empty(&window->waiting);
	bool may_go = granted || (is_first && has_room(window, count));

	*is_alone = is_first && window->charged == share->in_flight + share->granted;
	if (may_go) {
		charge(share, share->in_flight + count, share->granted - granted);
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
	list_remove(&share->node);
	settle(share, 0, false);
}

/* ---- The size ---- */

/* What many queue pairs see within one round trip is one event. */
static void halve(struct window *window, uint64_t now_ns)
{
	if (now_ns < window->halved_ns + load_relaxed(&window->round_trip_ns))
		return;
	window->halved_ns = now_ns;
	window->threshold = (uint32_t)max_u64(load_relaxed(&window->packets) / 2, MIN_PACKETS);
	store_relaxed(&window->packets, window->threshold);
	window->credit = 0;
}

static void widen(struct window *window, uint32_t count)
{
	uint32_t packets = load_relaxed(&window->packets);

	if (packets < window->threshold) {
		packets += count;
	} else if ((window->credit += count) >= packets) {
		window->credit = 0;
		packets += STEP_PACKETS;
	}
	store_relaxed(&window->packets, (uint32_t)min_u64(packets, window->limit));
}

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
		halve(window, now_ns);
	return yields;
}

void share_time(struct share *share, uint32_t psn, uint64_t now_ns)
{
	if (share->timed_since_ns)
		return;
	share->timed_psn = psn;
	share->timed_since_ns = now_ns;
}

/* As in RFC 6298. */
static void measure(struct window *window, uint64_t sample_ns)
{
	uint64_t known_ns = load_relaxed(&window->round_trip_ns);
	uint64_t mean_ns = known_ns ? known_ns : sample_ns;
	uint64_t error_ns = max_u64(mean_ns, sample_ns) - min_u64(mean_ns, sample_ns);

	store_relaxed(&window->deviation_ns,
		      (3 * load_relaxed(&window->deviation_ns) + error_ns) / 4);
	store_relaxed(&window->round_trip_ns, (7 * mean_ns + sample_ns) / 8);
}

void share_advance(struct share *share, uint32_t count, uint32_t end_psn, uint64_t now_ns)
{
	struct window *window = share->window;

	pthread_mutex_lock(&window->mutex);
	if (share->timed_since_ns && (int32_t)(end_psn - share->timed_psn) > 0) {
		measure(window, now_ns - min_u64(share->timed_since_ns, now_ns));
		share_stop_timing(share);
	}
	window->heard_ns = now_ns;
	widen(window, count);
	pthread_mutex_unlock(&window->mutex);
	if ((int32_t)(end_psn - share->recovery_psn) > 0)
		share->recovery_psn = end_psn;
}

void window_note_congestion(struct window *window, uint64_t now_ns)
{
	scoped_mutex(&window->mutex);
	halve(window, now_ns);
}

void share_note_loss(struct share *share, uint32_t lost_psn, uint32_t end_psn, uint64_t now_ns)
{
	share_stop_timing(share);
	if ((int32_t)(lost_psn - share->recovery_psn) < 0)
		return;
	share->recovery_psn = end_psn;
	window_note_congestion(share->window, now_ns);
}

uint64_t window_patience_ns(const struct window *window)
{
	uint64_t round_trip_ns = load_relaxed(&window->round_trip_ns);

	if (!round_trip_ns)
		return FIRST_PATIENCE_NS;
	return max_u64(2 * round_trip_ns + 2 * load_relaxed(&window->deviation_ns),
		       MIN_PATIENCE_NS);
}

uint64_t window_soonest_answer_ns(const struct window *window)
{
	uint64_t round_trip_ns = load_relaxed(&window->round_trip_ns);

	return round_trip_ns ? round_trip_ns / 2 : MIN_PATIENCE_NS;
}
