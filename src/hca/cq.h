/*
 * Completion queues. What this process completes goes into a private queue. What peers
 * deliver waits in their completion rings until it is polled, or drained into the private queue.
 */
#pragma once

#include "hca/channel.h"
#include "hca/pd.h"
#include "util/lock.h"

struct qp;

struct completion {
	struct ibv_wc wc;
	struct qp *qp;
	uint32_t sends_retired; /* polling it frees the send queue up to here */
	bool is_send;
};

/* What only the extended way to poll can show, and only a CQ that asks for it keeps. */
struct completion_extras {
	uint64_t time_ns; /* of os_now_ns(), which is the device's clock */
	struct ibv_wc_tm_info tm;
	uint32_t flow_tag;
	uint16_t cvlan;
};

/* The consumer's side of a ring_record. */
struct ring {
	struct ring_record *record;
	uint32_t head, mask; /* in cells */
	uint32_t consumed;   /* in messages */
	uint32_t producer_id;
	uint64_t offset;
};

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct object object;
	struct cq_record *record;

	struct lock lock; /* for all that follows */
	struct completion *entries;
	uint32_t capacity; /* one less than the private queue's size, and so its mask too */
	uint32_t head;
	_Atomic uint32_t count;
	uint32_t entry_polls; /* since the completion rings had their turn */
	struct ring *rings;
	uint32_t ring_count, next_ring;
	bool ignores_overrun, overrun;
	struct completion_extras *extras;     /* one for each entry of the private queue, or NULL */
	struct completion_extras next_extras; /* for the entry that is about to be appended */
	struct {
		uint32_t count, period_us;
		uint32_t held; /* completions that would have given an event */
		uint64_t due_ns;
		struct list node; /* under the adapter lock */
	} moderation;
	struct list stalled; /* queue pairs whose sends wait; polling tries them again */
	_Atomic uint32_t stalled_count;
	_Atomic uint32_t wire_users; /* queue pairs that packets can reach; needs no lock */

	/* Held from ibv_start_poll to ibv_end_poll, between which the program may post. */
	pthread_mutex_t batch_mutex;
	bool single_threaded;
	struct ibv_wc current;
	struct completion_extras current_extras;

	uint32_t owed;	       /* completions, which --check counts under its own lock */
	bool is_too_small;     /* --check has said so */
	bool overrun_reported; /* under the adapter lock */
	uint64_t record_offset;
	uint32_t key;
	struct pd *parent; /* or NULL */
	struct pd_buffer buffer;
	struct channel_entry channel_entry;
};

static inline struct cq *to_cq(struct ibv_cq *cq)
{
	return container_of(cq, struct cq, ibv);
}

/* These need the adapter lock. cq_destroy() leaves the handle for cq_free(), which does not. */
int cq_create(struct context *context, const struct ibv_cq_init_attr_ex *attr, struct cq **result);
int cq_resize(struct cq *cq, int entries);
int cq_moderate(struct cq *cq, const struct ibv_modify_cq_attr *attr);
int cq_destroy(struct cq *cq);
void cq_drop_departed_rings(void);

/* Returns when a moderated event is next due. */
uint64_t cq_serve_doorbells(void);

/* Waits until the CQ's events are acknowledged if `wait` is set, and frees the handle. */
void cq_free(struct cq *cq, bool wait);

/* Returns how many it polled, or a negative errno. */
int cq_poll(struct cq *cq, int max, struct ibv_wc *wc);

/* Polls one into `current` and `current_extras`. */
int cq_poll_current(struct cq *cq);

int cq_arm(struct cq *cq, bool solicited_only);

/* Tells of a completion with an error, and counts it. `qp` may be NULL. */
COLD void cq_tell_failure(const struct qp *qp, const char *what, uint64_t wr_id,
			  enum ibv_wc_status status);

/* The same, in one line, for a run of flushed requests. */
COLD void cq_tell_flush(const struct qp *qp, const char *what, uint32_t count);

/* For the channel; they take no lock. */
bool cq_is_armed_with_completions(struct cq *cq);
bool cq_try_disarm(struct cq *cq);

/* The rest needs the CQ's lock. */

/* Removes a queue pair's completions, as adapters do when it is reset or destroyed. */
void cq_purge(struct cq *cq, const struct qp *qp);

void cq_fire(struct cq *cq, bool solicited);

/* Gives an event if the CQ is armed for such a completion. Errors count as solicited. */
static ALWAYS_INLINE void cq_notify(struct cq *cq, bool solicited)
{
	if (unlikely(load_relaxed(&cq->record->arming) & CQ_ARMING_MASK))
		cq_fire(cq, solicited);
}

/* Puts it in error, for the thread's reason. */
void cq_fail(struct cq *cq);

struct completion *cq_overflow(struct cq *cq);
struct completion *cq_add_extras(struct cq *cq, struct completion *entry);

/* Returns a new last entry for the caller to fill in, or NULL if the CQ has overrun. */
static ALWAYS_INLINE struct completion *cq_append(struct cq *cq)
{
	uint32_t count = load_relaxed(&cq->count);

	if (unlikely(count == cq->capacity || cq->overrun))
		return cq_overflow(cq);
	store_relaxed(&cq->count, count + 1);

	struct completion *entry = &cq->entries[(cq->head + count) & cq->capacity];

	return unlikely(cq->extras) ? cq_add_extras(cq, entry) : entry;
}

/* In the child of a fork. */
void cq_forget(void);
