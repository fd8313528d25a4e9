/*
 * How many packets a requester may have in flight, and how long an answer should take. RoCE leaves
 * both to a lossless network, but a UDP socket drops what its reader is too slow for.
 */
#pragma once

#include "base/util.h"

struct window {
	uint32_t packets, limit, threshold;
	uint32_t credit;       /* packets acknowledged towards the next step up */
	uint32_t recovery_psn; /* losses before this have been answered for */

	uint32_t timed_psn;
	uint64_t timed_since_ns; /* 0 if no packet is being timed */
	uint64_t round_trip_ns, deviation_ns;
};

void window_init(struct window *window, uint32_t mtu, uint32_t first_psn);

/* A packet that asks for an answer has been sent for the first time. */
void window_time(struct window *window, uint32_t psn, uint64_t now_ns);

/* After anything is sent again, an answer's time says nothing (Karn's rule). */
static inline void window_stop_timing(struct window *window)
{
	window->timed_since_ns = 0;
}

/* `count` more packets are known to have arrived, up to `end_psn`. */
void window_advance(struct window *window, uint32_t count, uint32_t end_psn, uint64_t now_ns);
void window_note_loss(struct window *window, uint32_t lost_psn, uint32_t end_psn);

/* After this long without an answer, a packet or its acknowledgement is probably lost. */
uint64_t window_patience_ns(const struct window *window);
uint64_t window_soonest_answer_ns(const struct window *window);
