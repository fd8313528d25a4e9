/*
 * Frames on their way to the queues that the pipeline picks. Headers are copied out of the
 * program's memory first, so that the bytes that were classified are the ones that arrive.
 */
#pragma once

#include "steering/pipeline.h"
#include "transport/shm/route.h"

#define FEEDS 256

/* A queue pair's own, which it uses under its lock. */
struct dispatch {
	struct pipeline pipeline;
	const char *malformed; /* why the frame is, or NULL */
	bool is_under_way;     /* it is waiting for the pick numbered `next_pick` */
	uint32_t next_pick;
	const char *last_loss;

	/* What a receiver gets beside the frame. A raw one gets no GRH. */
	uint32_t cell_flags, immediate;
	struct datagram_trailer trailer;
	uint8_t grh[GRH_BYTES];

	/* A segment's payload, if it is still in the program's memory; else its length is 0. */
	struct ibv_sge tail;
	uint64_t head_sum;

	struct feed *feeds[FEEDS];
	uint8_t bytes[MAX_FRAME_BYTES] CACHE_ALIGNED;
};

/* NULL without memory. */
struct dispatch *dispatch_create(struct hca *hca);
void dispatch_destroy(struct dispatch *dispatch);
void dispatch_prune(struct dispatch *dispatch);

/*
 * Takes the request's next frame, of up to `limit` bytes, and applies its offloads. A TSO request's
 * `done` counts the bytes that are taken. With `may_leave_tail`, `bytes` may get only the headers.
 * Returns an enum ibv_wc_status.
 */
int dispatch_load(struct dispatch *dispatch, const struct qp *qp, struct request *request,
		  uint32_t limit, bool may_leave_tail);

/* The same for a raw send of one buffer. Returns false if anything is out of the ordinary. */
bool dispatch_load_plain(struct dispatch *dispatch, const struct qp *qp, struct request_head head,
			 struct ibv_sge sge);

static inline bool dispatch_has_more(const struct request *request)
{
	return request->opcode == IBV_WR_TSO && request->done < request->length;
}

/* mempcpy, without the call for the shortest frames. */
static ALWAYS_INLINE uint8_t *copy_frame(uint8_t *to, const uint8_t *from, size_t length)
{
	enum { HALF = 32 };

	if (length - HALF > HALF)
		return mempcpy(to, from, length);
	memcpy(to, from, HALF);
	return mempcpy(to + length - HALF, from + length - HALF, HALF);
}

/* Before the pipeline is asked for picks. */
static inline void dispatch_begin(struct dispatch *dispatch)
{
	pipeline_begin(&dispatch->pipeline);
	dispatch->next_pick = 0;
}

/* Delivers to the picks that have not had their turn. Returns what a transport's `execute` does. */
int dispatch_deliver(struct dispatch *dispatch, const struct qp *qp, bool will_sleep);

/* Counts a frame that reaches no queue. */
void dispatch_lose(struct dispatch *dispatch, _Atomic uint64_t *counter, const char *why);
