/*
 * Send queues. A request runs in the call that posts it. Only one that must wait, and those behind
 * it, are copied into the queue; polling the CQ, or else the progress thread, then runs them. A
 * transport that has several requests in flight keeps them all there until they complete.
 *
 * Unless a function says otherwise, the caller holds the queue pair's lock.
 */
#pragma once

#include "hca/request.h"

#define RNR_RETRY_FOREVER 7

struct qp;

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
	_Atomic uint32_t retired;  /* written under the send CQ's lock */
	uint32_t psn;

	/* The transport's guess at where a write will store, from its remote address. It needs no
	 * lock. */
	_Atomic uint64_t write_delta;

	struct pd_buffer slots;
	uint32_t stride, mask;
	uint32_t slot_base; /* the count that slot 0 stands for */

	enum sq_wait wait;
	uint8_t rnr_timer;
	bool has_failed; /* a request has, since the last reset */

	uint64_t give_up_ns, due_ns;
	struct list stalled_node; /* on the send CQ, under its lock */
	bool stalled;
	_Atomic uint32_t polls; /* how often a poller has tried again */

	/* For the progress thread; see watch.h. */
	struct list watch_node;
	bool watched, watcher_sleeps;
	uint32_t polls_seen;
	uint64_t backoff_ns;

	/* The ibv_wr_* batch that is being built after `posted`, under the batch lock. */
	struct request *batch_request; /* its latest */
	uint32_t batch_count;
	int batch_error;
	bool batch_needs_address;
};

int sq_init(struct sq *sq, struct pd *pd, const struct ibv_qp_cap *cap, uint32_t max_tso_header,
	    bool signal_all);
void sq_fini(struct sq *sq);

/* Takes the lock itself. Returns 0, or a negative errno and the request in `*bad`. */
int sq_post(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* The same for ibv_bind_mw, which is the one way to bind a type 1 window. */
int sq_post_bind(struct qp *qp, struct mw *mw, const struct ibv_mw_bind *bind);

/* What posting is made of, for the ibv_wr_* calls. Each returns 0 or a negative errno. */
int sq_check_room(const struct qp *qp, uint32_t extra);
int sq_check_opcode(const struct qp *qp, uint32_t opcode);
int sq_set_buffers(const struct qp *qp, struct request *request, const struct ibv_sge *sges,
		   size_t count);
int sq_set_datagram(const struct qp *qp, struct request *request, struct ibv_ah *ah, uint32_t qpn,
		    uint32_t qkey);
int sq_set_tso(const struct qp *qp, struct request *request, const void *header,
	       uint16_t header_bytes, uint16_t mss);
int sq_set_bind(struct request *request, struct ibv_mw *mw, uint32_t key,
		const struct ibv_mw_bind_info *info);

/* The queued request of that count, which is from `executed` up to `posted`. */
static inline struct request *sq_request(const struct sq *sq, uint32_t count)
{
	return (struct request *)((char *)sq->slots.memory +
				  (size_t)((count - sq->slot_base) & sq->mask) * sq->stride);
}

/* The place of the request that comes `extra` after the last posted. */
struct request *sq_slot(struct sq *sq, uint32_t extra);

/* Queues a request of the library's own, for which the caller has made sure of a slot. */
void sq_enqueue(struct qp *qp, const struct request *request);

/* Posts the batch. Returns 0, or -EINVAL if the queue pair was reset while it was built. */
int sq_post_batch(struct qp *qp);

/* Makes a request in its slot independent of the caller's SGE list and inline data. */
void sq_keep_buffers(struct request *request);
/* The same for a TSO request's header. */
void sq_keep_header(const struct sq *sq, struct request *request);

/* Runs, or flushes, what waits. `will_sleep` asks the transport to arrange a wake-up. */
void sq_run(struct qp *qp, bool will_sleep);
void sq_retry_from_poll(struct qp *qp);

/*
 * For a transport that has `run`, before it begins the request of that count. Returns 0, a
 * negative number if the request must wait, or its status. The queue is run when the wait ends.
 */
int sq_admit(struct qp *qp, uint32_t count);

/* Ends the oldest request. After an error, the rest have been flushed too. */
void sq_end_oldest(struct qp *qp, enum ibv_wc_status status);

/* Records that the RNR retries have run out, and returns the status for that. */
enum ibv_wc_status sq_explain_no_receive(const struct qp *qp);

/* Carries out a bind or an invalidation. */
enum ibv_wc_status sq_perform_local(const struct qp *qp, const struct request *request);

/* Frees what the requests of those counts own. */
void sq_abandon(struct sq *sq, uint32_t first, uint32_t end);

/* Forgets every request, for a reset. */
void sq_clear(struct qp *qp);

/* Needs the send CQ's lock instead. */
static ALWAYS_INLINE void sq_retire(struct sq *sq, uint32_t count)
{
	store_release(&sq->retired, count);
}

/* The delay of an RNR timer code (IBTA table 45), and of a local ACK timeout code. */
uint64_t sq_rnr_delay_ns(uint8_t code);
uint64_t sq_ack_timeout_ns(uint8_t code);
