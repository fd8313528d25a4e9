/*
 * Faults that a user has injected. The manager keeps them in the fabric's segment, and whoever is
 * about to do something asks whether one strikes.
 */
#pragma once

#include "util/util.h"

#define MAX_INJECTIONS 1024
#define MAX_HOSTS 250 /* of a cluster */
#define ONE_SHOTS 64
#define INJECTION_TEXT_BYTES 160
#define CHANCE_ALWAYS (1ULL << 32)
#define ANY_DEVICE (-1)

enum injection_kind {
	/* These strike again and again. */
	INJECT_DROP,
	INJECT_DUPLICATE,
	INJECT_REORDER,
	INJECT_CORRUPT,
	INJECT_DELAY,
	INJECT_RATE,
	INJECT_STATUS,
	INJECT_RNR,
	INJECT_VERB,
	INJECT_CM_REJECT,
	INJECT_CM_TIMEOUT,
	/*
	 * These are acts, at a time or at a request. The first five reach members as one-shot
	 * faults.
	 */
	INJECT_QP_ERROR,
	INJECT_CQ_ERROR,
	INJECT_EVENT,
	INJECT_FATAL,
	INJECT_REMOVE,
	INJECT_CUT,
	INJECT_SPLIT,
	INJECT_POWER_OFF,
	INJECT_LINK_DOWN,
	INJECT_LINK_FLAP,
	INJECT_LINK_UP, /* this and those after it end others */
	INJECT_POWER_ON,
	INJECT_HEAL,
	INJECT_CLEAR,
	INJECTION_KINDS
};

/* The fabric's `debug_flags` has a bit for each kind in force, and these. */
#define DEBUG_FLAG_OF(kind) (1U << (kind))
#define DEBUG_LINK_CUT DEBUG_FLAG_OF(INJECTION_KINDS)
#define DEBUG_CAPTURE DEBUG_FLAG_OF(INJECTION_KINDS + 1)
#define DEBUG_TRACE DEBUG_FLAG_OF(INJECTION_KINDS + 2)
#define DEBUG_FAULTS (DEBUG_CAPTURE - 1)

enum operation {
	OPERATION_SEND,
	OPERATION_WRITE,
	OPERATION_READ,
	OPERATION_ATOMIC,
	OPERATION_LOCAL,
	OPERATION_RECEIVE,
	OPERATIONS
};

/* A process as people know it. The PID is as the manager sees it. */
struct process {
	int32_t pid;
	char name[16];
};

/* One end of something that happens. In an aim, what is 0, or ANY_DEVICE, matches all. */
struct party {
	struct process process;
	uint32_t run, qpn;
	int32_t device;
	uint8_t port_number;
};

struct injection {
	uint32_t kind;
	uint32_t operations; /* a bit for each; 0 for all but receives */
	struct party aim;
	uint64_t value; /* nanoseconds, bits or packets a second, a status, a verb or an event */
	uint64_t chance, seed;
	uint64_t nth; /* 0 for each */
	bool goes_on; /* after the nth */
	bool counts_packets;
	uint16_t ordinal;		       /* among the faults of its run */
	int32_t error;			       /* of a verb */
	uint32_t link;			       /* a subnet's port, or else a port ID */
	uint64_t hosts[(MAX_HOSTS + 63) / 64]; /* a bit for each */
	uint64_t after_ns, for_ns;	       /* 0 for at once, and for good */
	char text[INJECTION_TEXT_BYTES];
};

enum injection_phase { INJECTION_FREE, INJECTION_PENDING, INJECTION_IN_FORCE, INJECTION_ACTED };

struct injection_record {
	_Atomic uint32_t phase;
	struct injection terms;
	_Atomic uint64_t seen, hits, busy_until_ns; /* members write these */
};

struct injections {
	_Atomic uint32_t end, one_shot_count;
	struct injection_record records[MAX_INJECTIONS];
	struct injection_record
		one_shots[ONE_SHOTS]; /* a ring, which every progress thread follows */
};

/* Something that a fault could strike. */
struct fault_context {
	struct party ends[2];
	uint32_t end_count;
	uint32_t operation; /* or OPERATIONS */
	uint32_t verb;
	uint64_t draw; /* tells it from all others, in the same way on every run */
};

static inline bool injection_is_act(uint32_t kind)
{
	return kind >= INJECT_QP_ERROR;
}

static inline bool injection_is_one_shot(uint32_t kind)
{
	return injection_is_act(kind) && kind <= INJECT_REMOVE;
}

static inline bool injection_has_link(uint32_t kind)
{
	return kind >= INJECT_LINK_DOWN && kind <= INJECT_LINK_UP;
}

static inline bool injection_has_hosts(uint32_t kind)
{
	return (kind >= INJECT_CUT && kind <= INJECT_POWER_OFF) || kind == INJECT_POWER_ON;
}

/* Whether an act waits for a request. */
static inline bool injection_has_trigger(const struct injection *terms)
{
	return terms->nth || terms->chance != CHANCE_ALWAYS;
}
