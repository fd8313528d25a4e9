/* The widths and speeds of InfiniBand links, and how PortInfo tells them. */
#pragma once

#include "proto/attributes.h"

/* In the order of their bits in ibv_port_attr's active_speed. */
enum link_speed { SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR, XDR, LINK_SPEEDS };

struct link_rate {
	uint8_t lanes; /* 1, 2, 4, 8 or 12 */
	uint8_t speed;
};

const char *link_speed_name(enum link_speed speed);

/* The bit that stands for a width, or 0 if there is no such width; and the widest in a mask. */
uint32_t link_width_bit(uint32_t lanes);
uint8_t link_most_lanes(uint32_t width_bits);

/* Nominal, as in "56 Gb/sec (4X FDR)". */
uint32_t link_rate_mbps(struct link_rate rate);

/* The highest enum ibv_rate that is no more than so many Mb/s. */
uint32_t link_rate_code(uint32_t mbps);

/* `info` is a PortInfo with the FDR10 fields behind it. */
struct link_rate link_rate_of(const uint8_t *info);

/* Makes a port support and enable everything up to `rate`. */
void link_rate_offer(uint8_t *info, struct link_rate rate);

/* Sets the best rate that both ports have enabled. Returns false if there is none. */
bool link_rate_agree(uint8_t *info, const uint8_t *peer);
