/*
 * Send queues. A request runs in the call that posts it. Only one that must wait, and those behind
 * it, are copied into the queue; polling the CQ, or else the progress thread, then runs them. A
 * transport that has several requests in flight keeps them all there until they complete.
 */
#pragma once

#include "hca/cq.h"
#include "hca/request.h"

#define RNR_RETRY_FOREVER 7

/* Why a transport cannot finish a request yet. Negative, beside the enum ibv_wc_status values. */
enum sq_wait {
	WAIT_NONE = 0,
	WAIT_RECEIVE = -1,   /* as after an RNR NAK; the transport sets `rnr_timer` */
	WAIT_RESPONDER = -2, /* as if no acknowledgement came; the transport explains why */
	WAIT_ROOM = -3,	     /* the responder is there but busy, which no timer limits */
	WAIT_TIME = -4,	     /* a fault or --check holds it back, until `due_ns` */
};

struct sq {
	uint32_t max_wr, max_sge, max_inline, max_tso_header;
	bool signal_all;
	uint32_t posted, executed; /* free-running; those between wait in `slots` */
	struct cq_user user;
	uint32_t psn;
	const void *poster; /* the waiter_name() of the thread that last posted */

	/*
	 * The transport's guess at where a write will store, from its remote address. It needs no
	 * lock.
	 */
	_Atomic uint64_t write_delta;

	struct pd_buffer slots;
	uint32_t stride, mask;
	uint32_t slot_base; /* the count that slot 0 stands for */

	enum sq_wait wait;
	uint8_t rnr_timer;
	bool has_failed;      /* a request has, since the last reset */
	bool has_signalled;   /* kept only for a ring */
	uint32_t refused_end; /* the count, plus one, of the last request to draw an RNR NAK */

	uint64_t give_up_ns, due_ns;
	struct list stalled_node; /* on the send CQ, under its lock */
	bool stalled;
	_Atomic uint32_t polls; /* how often a poller has tried again */

	/* For the progress thread; see watch.h. */
	struct list watch_node;
	bool watched, watcher_sleeps;
	uint32_t polls_seen;
	uint64_t backoff_ns;
};

int sq_init(struct sq *sq, struct pd *pd, const struct ibv_qp_cap *cap, uint32_t max_tso_header,
	    bool signal_all);
void sq_fini(struct sq *sq);
/* For one that nobody has used yet: makes room for that many requests of any size that a ring has.
 */
int sq_reshape(struct sq *sq, uint32_t count, uint32_t max_tso_header);

/* The queued request of that count, which is from `executed` up to `posted`. */
static inline struct request *sq_request(const struct sq *sq, uint32_t count)
{
	return (struct request *)((char *)sq->slots.memory +
				  (size_t)((count - sq->slot_base) & sq->mask) * sq->stride);
}

/* The place of the request that comes `extra` after the last posted. */
struct request *sq_slot(struct sq *sq, uint32_t extra);

/* Makes a request in its slot independent of the caller's SGE list and inline data. */
void sq_keep_buffers(struct request *request);
/* The same for a TSO request's header. */
void sq_keep_header(const struct sq *sq, struct request *request);

/* The delay of an RNR timer code (IBTA table 45), and of a local ACK timeout code. */
uint64_t sq_rnr_delay_ns(uint8_t code);
uint64_t sq_ack_timeout_ns(uint8_t code);
