/* Filling in the answers that describe the device. */
#pragma once

#include "mlx5/command.h"

/* A page that is not listed has nothing to offer, and reads as zeros. */
enum capability_page {
	PAGE_GENERAL = 0x0,
	PAGE_ETHERNET = 0x1,
	PAGE_ON_DEMAND = 0x2,
	PAGE_ATOMICS = 0x3,
	PAGE_ROCE = 0x4,
	PAGE_IPOIB = 0x6,
	PAGE_FLOW_TABLES = 0x7,
	PAGE_GENERAL_2 = 0x20,
};

/* Each is named as in the manual. */
struct capability {
	const char *name;
	uint32_t field;
	uint64_t value;
};

/* clang-format off */
#define IS(name, bit, bits, value) { #name, FIELD(bit, bits), value }
#define HAS(name, bit) IS(name, bit, 1, 1)
#define LACKS(name, bit) IS(name, bit, 1, 0)
/* clang-format on */
#define PUT(page, ...) put_all(page, (const struct capability[]){ __VA_ARGS__, { NULL } })
#define LOG_UNLIMITED 20

static inline void put_all(uint8_t *page, const struct capability *capabilities)
{
	for (; capabilities->name; capabilities++)
		field_put_count(page, capabilities->field, capabilities->value);
}

static inline unsigned log2_floor(uint64_t value)
{
	return log2_ceil(value + 1) - (value > 0);
}

/* These answer as they do for a program. */
command_handler query_capabilities, query_ethernet_port;
