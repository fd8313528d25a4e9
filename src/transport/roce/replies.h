/* What a responder owes for reads and atomics, and what it keeps to answer a repeated atomic. */
#pragma once

#include "transport/roce/packets.h"

struct reply {
	uint32_t psn, msn, srqn;
	struct ibv_sge rest; /* of a read */
	uint64_t original;   /* of an atomic */
	bool is_atomic, is_repeat, has_begun;
};

struct replies;

/* Returns NULL if there is no memory. free() destroys it. */
struct replies *replies_create(void);

/* This and replies_any() take NULL too. How many are owed that were asked for only once. */
uint32_t replies_first_time(const struct replies *replies);
bool replies_any(const struct replies *replies);

/* A repeat replaces what was queued from its PSN on, and is dropped if there is no room. */
void replies_add(struct replies *replies, const struct reply *reply);

bool replies_recall(const struct replies *replies, uint32_t psn, uint64_t *original);

/*
 * Sends a turn's share. If a read's memory has gone it returns the error, and the reply in
 * `*failed`, and drops all that it had.
 */
enum qp_error replies_send(struct replies *replies, const struct turn *turn, struct reply *failed);
