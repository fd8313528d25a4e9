/*
 * How large a window should be, and how long an answer should take. It shrinks on a loss, and on a
 * congestion notification as DCQCN's rate does. Its owner serialises the calls.
 */
#pragma once

#include "util/util.h"

struct congestion {
	_Atomic uint32_t packets;	 /* the size, rounded down, and at least 1 */
	uint32_t size, limit, threshold; /* in parts of a packet */
	uint32_t acknowledged;		 /* packets in this round trip */
	uint32_t alpha;			 /* how many of the recent round trips had a notification */
	bool is_notified;		 /* in this one */
	uint32_t cuts;
	uint64_t cut_ns;
	_Atomic uint64_t round_trip_ns, deviation_ns;
};

void congestion_init(struct congestion *congestion, uint32_t mtu);

void congestion_note_round_trip(struct congestion *congestion, uint64_t sample_ns);
void congestion_note_arrivals(struct congestion *congestion, uint32_t count);
void congestion_note_loss(struct congestion *congestion, uint64_t now_ns);
void congestion_note_mark(struct congestion *congestion, uint64_t now_ns);

/* How long nothing may follow these packets, if they are more than a small window. */
uint64_t congestion_gap_ns(const struct congestion *congestion, uint32_t count);
