#include "proto/link_rate.h"

#include <infiniband/verbs.h>

static const struct {
	const char *name;
	uint32_t lane_mbps;
} speeds[LINK_SPEEDS] = { { "SDR", 2500 },    { "DDR", 5000 },	 { "QDR", 10000 },
			  { "FDR10", 10000 }, { "FDR", 14000 },	 { "EDR", 25000 },
			  { "HDR", 50000 },   { "NDR", 100000 }, { "XDR", 200000 } };

/* In the second set of extended speeds. */
#define XDR_BIT 2

/* By bit number. */
static const uint8_t widths[] = { 1, 4, 8, 12, 2 };

const char *link_speed_name(enum link_speed speed)
{
	return speeds[speed].name;
}

uint32_t link_width_bit(uint32_t lanes)
{
	for (uint32_t i = 0; i < ARRAY_SIZE(widths); i++)
		if (widths[i] == lanes)
			return 1U << i;
	return 0;
}

uint8_t link_most_lanes(uint32_t width_bits)
{
	uint8_t most = 0;

	for (uint32_t i = 0; i < ARRAY_SIZE(widths); i++)
		if (width_bits >> i & 1 && widths[i] > most)
			most = widths[i];
	return most;
}

uint32_t link_rate_mbps(struct link_rate rate)
{
	return rate.lanes * speeds[rate.speed].lane_mbps;
}

uint32_t link_rate_code(uint32_t mbps)
{
	static const uint16_t gbps[] = {
		2,   10, 30,  5,   20,	40, 60, 80,  120, 14,  56,   112,
		168, 25, 100, 200, 300, 28, 50, 400, 600, 800, 1200, 1600
	};
	uint32_t best = 0;

	for (uint32_t i = 0; i < ARRAY_SIZE(gbps); i++)
		if (gbps[i] <= mbps / 1000 && gbps[i] > gbps[best])
			best = i;
	return IBV_RATE_2_5_GBPS + best;
}

/* Gives 0 for 0. */
static uint32_t top_bit(uint32_t bits)
{
	return bits ? 1U << (31 - __builtin_clz(bits)) : 0;
}

struct link_rate link_rate_of(const uint8_t *info)
{
	uint32_t bits = field_get(info, PORT_SPEED) % (1U << FDR10) |
			(field_get(info, PORT_FDR10) & 1) << FDR10 |
			field_get(info, PORT_FAST_SPEED) << FDR |
			field_get(info, PORT_FASTER_SPEED) / XDR_BIT << XDR;

	return (struct link_rate){ link_most_lanes(field_get(info, PORT_WIDTH)),
				   (uint8_t)log2_ceil(top_bit(bits)) };
}

void link_rate_offer(uint8_t *info, struct link_rate rate)
{
	uint32_t speed_bits = (2U << rate.speed) - 1, width_bits = link_width_bit(rate.lanes);

	/* Two lanes came with HDR. */
	for (uint32_t i = 0; i < ARRAY_SIZE(widths); i++)
		if (widths[i] < rate.lanes && (widths[i] != 2 || rate.speed >= HDR))
			width_bits |= 1U << i;

	const uint32_t offers[][3] = {
		{ PORT_WIDTH_SUPPORTED, PORT_WIDTH_ENABLED, width_bits },
		{ PORT_SPEED_SUPPORTED, PORT_SPEED_ENABLED, speed_bits % (1U << FDR10) },
		{ PORT_FDR10_SUPPORTED, PORT_FDR10_ENABLED, speed_bits >> FDR10 & 1 },
		{ PORT_FAST_SPEED_SUPPORTED, PORT_FAST_SPEED_ENABLED,
		  speed_bits % (1U << XDR) >> FDR },
		{ PORT_FASTER_SPEED_SUPPORTED, PORT_FASTER_SPEED_ENABLED,
		  (speed_bits >> XDR) * XDR_BIT },
	};

	for (size_t i = 0; i < ARRAY_SIZE(offers); i++) {
		field_put(info, offers[i][0], offers[i][2]);
		field_put(info, offers[i][1], offers[i][2]);
	}
	link_rate_agree(info, info);
}

bool link_rate_agree(uint8_t *info, const uint8_t *peer)
{
#define BOTH(field) (field_get(info, field) & field_get(peer, field))
	uint32_t width = link_width_bit(link_most_lanes(BOTH(PORT_WIDTH_ENABLED)));
	uint32_t speed = top_bit(BOTH(PORT_SPEED_ENABLED));
	uint32_t fast_speed = top_bit(BOTH(PORT_FAST_SPEED_ENABLED));

	if (!width || !speed)
		return false;
	field_put(info, PORT_WIDTH, width);
	field_put(info, PORT_SPEED, speed);
	field_put(info, PORT_FAST_SPEED, fast_speed);
	field_put(info, PORT_FASTER_SPEED,
		  fast_speed ? BOTH(PORT_FASTER_SPEED_ENABLED) & XDR_BIT : 0);
	field_put(info, PORT_FDR10, !fast_speed && speed == 1U << QDR && BOTH(PORT_FDR10_ENABLED));
	return true;
#undef BOTH
}
