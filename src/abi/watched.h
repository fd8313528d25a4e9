/* What requesters tell a member whose memory is being checked. Visitors write most of it. */
#pragma once

#include "abi/fabric.h"

#define ACCESS_SLOTS 256
#define GOOD_RANGES 16
#define APPROACH_SLOTS 16
#define PEER_STACKS 4096
#define STACK_TEXT_BYTES 4096

/* A slot needs no order, so a writer that is killed costs only its own. */
enum slot_state { SLOT_FREE, SLOT_BUSY, SLOT_FULL };

/* A use of the member's memory. */
struct access {
	uint64_t address;
	uint32_t length, key;
	uint32_t member_id;
	uint32_t stack; /* its place, plus one, among the INQUIRY_STACKS; 0 if it is not known */
	struct process by;
	bool writes;
};

struct watched {
	/* Uses of keys that have KEY_IS_WATCHED; see diag/accesses.h. */
	_Atomic bool has_accesses, has_lost_accesses;
	_Atomic uint32_t next_access, next_stack;
	_Atomic uint8_t access_states[ACCESS_SLOTS];
	struct access accesses[ACCESS_SLOTS];

	/* The owner writes these. A write waits for its verdict for as long as the first is not 0.
	 */
	_Atomic uint32_t verdicts_awaited CACHE_ALIGNED;
	struct good_range {
		_Atomic uint64_t start, end;
		_Atomic uint32_t key; /* 0 if it is empty */
	} good[GOOD_RANGES];	      /* whose uses need no note */

	/* Requests that --check is holding back; see diag/races.h. */
	_Atomic uint32_t approach_count CACHE_ALIGNED;
	_Atomic uint8_t approach_states[APPROACH_SLOTS];
	struct access approaches[APPROACH_SLOTS];
};

/* Returns false if the slot is not free. */
static inline bool slot_fill(_Atomic uint8_t *state, struct access *slot,
			     const struct access *access)
{
	uint8_t is_free = SLOT_FREE;

	if (!atomic_compare_exchange_strong(state, &is_free, SLOT_BUSY))
		return false;
	*slot = *access;
	store_release(state, SLOT_FULL);
	return true;
}
