/* What a queue pair has for checks, faults and captures, until it is reset. Under its lock. */
#pragma once

#include "hca/fault_context.h"
#include "hca/qp.h"
#include "proto/rdmap.h"

/* A posted request, and those of a queue pair or an SRQ; see entry.h. */
struct entry;
struct stack;
struct tracker;

enum lateness { NOT_LATE, LATE, LATE_FOR_OTHERS /* for long, whoever polls */ };

struct tracked {
	struct entry *entry; /* NULL without memory */
	struct stack *posted_at;
	enum lateness lateness;
};

/* One for each place in the send queue. */
struct posting {
	uint32_t count;
	bool is_noted;	     /* debugging() was on then */
	uint64_t posted_ns;  /* 0 unless faults were */
	uint64_t release_ns; /* unless it is 0, it waits until then, or for as many polls */
	uint32_t release_polls;
	struct tracked tracked;
};

/* The request that is on its way through the injection point. */
struct candidate {
	uint32_t count, step;
	bool exists;
	enum ibv_wc_status status;
	uint64_t due_ns; /* of the step that it is in */
	uint32_t tries;	 /* that have failed in a row */
	uint64_t first_try_ns;
	uint32_t packets_through;
	bool is_lost, is_repeated, is_overtaken;
	bool is_shown, met_rnr, is_sent;
};

/* A datagram or a frame that the next is to overtake. */
struct late_request;

struct debug_state {
	struct tracker *tracker;
	struct candidate candidate;
	char reason[REASON_BYTES]; /* for the candidate's status */
	uint32_t draws, lateness_draws;
	struct late_request *late_request;
	uint32_t msns[DDP_QUEUES]; /* for captures */
	struct posting postings[];
};

/* Returns NULL without memory. */
struct debug_state *debug_state_of(struct qp *qp);

/* That of the request with this count, or NULL. */
static inline struct posting *debug_posting(const struct qp *qp, uint32_t count)
{
	struct posting *posting = &qp->debug_state->postings[count & qp->sq.mask];

	return posting->is_noted && posting->count == count ? posting : NULL;
}

/* The thread that ends the candidate may be another. */
static inline void debug_keep_reason(const struct qp *qp)
{
	snprintf(qp->debug_state->reason, sizeof(qp->debug_state->reason), "%s", explain_reason());
}

/* Returns WAIT_TIME, or 0 if the time has come. */
static inline int debug_wait_until(struct qp *qp, uint64_t due_ns)
{
	qp->sq.due_ns = due_ns;
	return os_now_ns() < due_ns ? WAIT_TIME : 0;
}

static inline const struct address *debug_address(const struct qp *qp,
						  const struct request *request)
{
	return qp->type == IBV_QPT_UD && !opcodes[request->opcode].is_local
		       ? &request->datagram.address
		       : &qp->address;
}
