#include "roce/window.h"

#include "base/os.h"

#define MIN_PACKETS 16
#define FIRST_PACKETS 64
#define MAX_PACKETS 1024
#define MAX_BYTES MIB

/* For each window that arrives whole. */
#define STEP_PACKETS 4

#define MIN_PATIENCE_NS (250 * NS_PER_US)
#define FIRST_PATIENCE_NS (4 * NS_PER_MS)

void window_init(struct window *window, uint32_t mtu, uint32_t first_psn)
{
	uint32_t limit = (uint32_t)min_u64(MAX_BYTES / mtu, MAX_PACKETS);

	*window = (struct window){ FIRST_PACKETS, limit, limit, .recovery_psn = first_psn };
}

void window_time(struct window *window, uint32_t psn, uint64_t now_ns)
{
	if (window->timed_since_ns)
		return;
	window->timed_psn = psn;
	window->timed_since_ns = now_ns;
}

/* As in RFC 6298. */
static void measure(struct window *window, uint64_t sample_ns)
{
	uint64_t mean_ns = window->round_trip_ns ? window->round_trip_ns : sample_ns;
	uint64_t error_ns = max_u64(mean_ns, sample_ns) - min_u64(mean_ns, sample_ns);

	window->deviation_ns = (3 * window->deviation_ns + error_ns) / 4;
	window->round_trip_ns = (7 * mean_ns + sample_ns) / 8;
	window_stop_timing(window);
}

void window_advance(struct window *window, uint32_t count, uint32_t end_psn, uint64_t now_ns)
{
	if (window->timed_since_ns && (int32_t)(end_psn - window->timed_psn) > 0)
		measure(window, now_ns - min_u64(window->timed_since_ns, now_ns));
	if ((int32_t)(end_psn - window->recovery_psn) > 0)
		window->recovery_psn = end_psn;
	if (window->packets < window->threshold) {
		window->packets += count;
	} else if ((window->credit += count) >= window->packets) {
		window->credit = 0;
		window->packets += STEP_PACKETS;
	}
	window->packets = (uint32_t)min_u64(window->packets, window->limit);
}

void window_note_loss(struct window *window, uint32_t lost_psn, uint32_t end_psn)
{
	window_stop_timing(window);
	if ((int32_t)(lost_psn - window->recovery_psn) < 0)
		return;
	window->recovery_psn = end_psn;
	window->packets = window->threshold = (uint32_t)max_u64(window->packets / 2, MIN_PACKETS);
	window->credit = 0;
}

uint64_t window_patience_ns(const struct window *window)
{
	if (!window->round_trip_ns)
		return FIRST_PATIENCE_NS;
	return max_u64(2 * window->round_trip_ns + 2 * window->deviation_ns, MIN_PATIENCE_NS);
}

uint64_t window_soonest_answer_ns(const struct window *window)
{
	return window->round_trip_ns ? window->round_trip_ns / 2 : MIN_PATIENCE_NS;
}
