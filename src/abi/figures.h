/*
 * How deep a member's queues are, and what it waits for. That is in its private memory, so its
 * progress thread writes it into the arena when somebody asks. See ipc/inquiry.h.
 */
#pragma once

#include "abi/fabric.h"

/* A wait is a hang once it has lasted so long, and cannot end. */
#define HANG_MS 2000
#define WATCH_MS 250
#define MAX_HANGS 16
#define HANG_BYTES 960

#define NO_CQ UINT32_MAX

/* By the queue pair's index. */
struct qp_figures {
	uint32_t qpn; /* 0 in a free place */
	uint32_t send_cq, recv_cq;
	uint32_t posted, executed, retired; /* as struct sq has them */
	uint32_t receives;		    /* that are posted, in its SRQ if it has one */
	uint64_t receives_ever;
	uint64_t oldest_send, oldest_receive; /* their wr_id */
	bool is_ring;			      /* so that those are numbers of WQEs */
	char oldest_opcode[31];
	uint64_t moved_ns; /* when a request last ended, or came to the empty queue */
};

/* By the CQ's number. */
struct cq_figures {
	uint32_t serial; /* 0 in a free place, and for one of the adapter's own */
	uint32_t completions, capacity;
	uint8_t arming; /* enum cq_arming */
	bool has_channel;
	uint64_t emptied_ns; /* when it last had no completion */
};

enum wait_state {
	MAY_ACT,
	ONLY_WAITS,
	ONLY_WAITS_FOR_CAUSE /* which it tells itself */
};

struct inquiry {
	/* Anybody raises these two: for the figures, and for so many further looks at the waits. */
	_Atomic uint32_t asked, watches_wanted;
	_Atomic uint32_t answered, watches;
	_Atomic uint32_t qp_end, cq_end, hang_count;

	/* For finding circles. */
	_Atomic enum wait_state state;
	bool explains;
	bool needs_others; /* than `peers`: anybody may send to it, or another host */
	uint64_t peers[MAX_MEMBERS / 64];
	char wait[REASON_BYTES]; /* empty unless it waits for a completion */
};
