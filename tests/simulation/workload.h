/*
 * Random requests in both directions, checked as they complete: each once, in order, and with the
 * right bytes. Every request has memory of its own, and each atomic must see all before it.
 */
#pragma once

#include "node.h"

#define REQUESTS 120
#define SLOT_BYTES 70000

/* A counter; then for each request its source, its target, and where a read or a receive lands. */
#define WORKLOAD_BYTES (8 + 4 * (size_t)REQUESTS * SLOT_BYTES)

struct planned {
	enum ibv_wr_opcode opcode;
	uint32_t length;
};

struct workload {
	struct node *own, *peer;
	bool is_iwarp; /* a completion does not show delivery, and a receive must be there */
	struct planned plan[REQUESTS];
	uint32_t posted, completed, adds;
	uint32_t receive_posted, received; /* positions in the plan */
};

void workload_init(struct workload *workload, struct node *own, struct node *peer, bool is_iwarp,
		   uint64_t *random);

/* Posts some requests and receives, and checks what has completed. Returns whether all has. */
bool workload_step(struct workload *workload, uint64_t *random);

/* Once nothing is left in the network. */
void workload_check(const struct workload *workload);
