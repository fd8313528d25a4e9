#include "transport/roce/congestion.h"

#include "util/os.h"

#define PACKET 256U
#define MIN_SIZE (PACKET / 32)
#define FIRST_PACKETS 64
#define MAX_PACKETS 1024
#define MAX_BYTES MIB

/*
 * A round trip this short has met no queue to speak of, so a loss in it is noise, and is soon made
 * good. The least size and the step shrink as it gets longer, since each loss then wastes a slow
 * link's time on all that followed it.
 */
#define SHORT_ROUND_TRIP_NS (100 * NS_PER_US)
#define LEAST_PACKETS 16
#define STEP_PACKETS 4

#define ALPHA_ONE 1024U
#define ALPHA_GAIN 16 /* its inverse */

static void resize(struct congestion *c, uint64_t size)
{
	c->size = (uint32_t)min_u64(size, c->limit);
	store_relaxed(&c->packets, (uint32_t)max_u64(c->size / PACKET, 1));
}

void congestion_init(struct congestion *c, uint32_t mtu)
{
	uint32_t limit = (uint32_t)min_u64(MAX_BYTES / mtu, MAX_PACKETS) * PACKET;

	*c = (struct congestion){ .limit = limit, limit, .alpha = ALPHA_ONE };
	resize(c, (uint64_t)FIRST_PACKETS * PACKET);
}

/* As in RFC 6298. */
void congestion_note_round_trip(struct congestion *c, uint64_t sample_ns)
{
	uint64_t known_ns = load_relaxed(&c->round_trip_ns);
	uint64_t mean_ns = known_ns ? known_ns : sample_ns;
	uint64_t error_ns = max_u64(mean_ns, sample_ns) - min_u64(mean_ns, sample_ns);

	store_relaxed(&c->deviation_ns, (3 * load_relaxed(&c->deviation_ns) + error_ns) / 4);
	store_relaxed(&c->round_trip_ns, (7 * mean_ns + sample_ns) / 8);
}

static uint64_t scaled(const struct congestion *c, uint64_t size)
{
	return size * SHORT_ROUND_TRIP_NS /
	       max_u64(load_relaxed(&c->round_trip_ns), SHORT_ROUND_TRIP_NS);
}

/* A long, fast link needs more, which grows with the square root of the size. */
static uint64_t step(const struct congestion *c)
{
	return max_u64(scaled(c, (uint64_t)STEP_PACKETS * PACKET),
		       1U << (31 - __builtin_clz(c->size)) / 2);
}

void congestion_note_arrivals(struct congestion *c, uint32_t count)
{
	if (c->size < c->threshold) {
		resize(c, c->size + (uint64_t)count * PACKET);
	} else if ((c->acknowledged += count) >= load_relaxed(&c->packets)) {
		c->alpha += ((c->is_notified ? ALPHA_ONE : 0) + c->alpha * (ALPHA_GAIN - 1)) /
				    ALPHA_GAIN -
			    c->alpha;
		if (!c->is_notified)
			resize(c, c->size + min_u64(step(c), c->size / 8 + 1));
		c->acknowledged = 0;
		c->is_notified = false;
	}
}

/* By up to a half. What many queue pairs see within one round trip is one event. */
static void cut(struct congestion *c, uint32_t alpha, uint64_t least, uint64_t now_ns)
{
	if (now_ns < c->cut_ns + load_relaxed(&c->round_trip_ns))
		return;
	c->cut_ns = now_ns;
	c->cuts++;
	resize(c, max_u64(c->size - c->size * alpha / (2 * ALPHA_ONE),
			  min_u64(max_u64(least, MIN_SIZE), c->size)));
	c->threshold = c->size;
}

void congestion_note_loss(struct congestion *c, uint64_t now_ns)
{
	cut(c, ALPHA_ONE, scaled(c, (uint64_t)LEAST_PACKETS * PACKET), now_ns);
	c->acknowledged = 0;
}

/* A mark comes from a short queue, which a cut by half would empty (RFC 8511). */
void congestion_note_mark(struct congestion *c, uint64_t now_ns)
{
	cut(c, (uint32_t)max_u64(c->alpha / 3, ALPHA_ONE / ALPHA_GAIN), 0, now_ns);
	c->is_notified = true;
}

uint64_t congestion_gap_ns(const struct congestion *c, uint32_t count)
{
	if (likely(c->size >= min_u64(count, LEAST_PACKETS) * PACKET))
		return 0;
	return load_relaxed(&c->round_trip_ns) * count * PACKET / c->size;
}
