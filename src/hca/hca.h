/*
 * The adapter: the devices of one member of a fabric, with all their objects. It reads no global
 * state. A front end makes it, owns the memory of its objects, and gives it the tables below.
 * docs/internals/locks.md has the order of the locks.
 */
#pragma once

#include "ipc/peer.h"
#include "mem/address_space.h"
#include "util/list.h"
#include "util/lock.h"
#include "util/os.h"
#include "util/table.h"

struct context;
struct cq;
struct hca;
struct mr;
struct object;
struct pd;
struct pd_buffer;
struct qp;
struct request;
struct scatter_list;
struct segment;
struct signature_error;
struct span;
struct stack;
struct visit;

/*
 * Where events go. A front end gives requests to sq_post.h and rq.h, and takes completions by
 * cq_poll.h.
 */
struct front_end {
	/* With the adapter lock, before a context is used. Returns 0 or a negative errno. */
	int (*enter)(struct context *context);
	/* An asynchronous event. `object` is NULL for one of the device, or of its port `port`. */
	void (*raise)(struct context *context, struct object *object, enum ibv_event_type type,
		      uint32_t port);
	/* With the CQ's lock: it was armed, and has had a completion. */
	void (*notify)(struct cq *cq);
	/* With the adapter lock: the context's device has gone, and no event will follow. */
	void (*end)(struct context *context);
	/*
	 * For --check: how many of the events that the program has taken it has not acknowledged.
	 */
	int32_t (*unacknowledged)(const struct object *object);
	/* With the adapter lock: the descriptor of the CQ's channel if that has no event, or -1. */
	int (*silent_channel)(const struct cq *cq);

	/* Only for a PD that `has_allocator`. The first returns false to leave it to malloc. */
	bool (*allocate)(struct pd_buffer *buffer, size_t size);
	void (*release)(const struct pd_buffer *buffer);
	/* May be NULL. With no lock: a CQ with a ring has been armed behind CQEs that have had
	 * their events. */
	void (*note_unfinished)(struct cq *cq);
};

/* The transports that send packets. An adapter without them reaches only its own host. */
struct network_ops {
	/*
	 * With the adapter's and the queue pair's locks, as the last step that can fail on the way
	 * to RTR. It may change the transport. Returns 0 or a negative errno.
	 */
	int (*choose_path)(struct qp *qp, const struct ibv_qp_attr *attr,
			   const struct address *address);

	/* For a CQ that packets can reach, with no lock of a queue. */
	void (*poll)(struct hca *hca, bool is_armed);
	void (*stop_polling)(struct hca *hca);
	void (*take_in)(struct hca *hca);

	/* If an answer is due, sleeps a moment or until a packet comes. Returns whether it did. */
	bool (*await_answer)(struct hca *hca);
};

/*
 * Checks, faults and captures. Each is called only while debugging(), with the queue pair's lock.
 */
struct debug_ops {
	/* `count` is the request's in its queue. */
	void (*posted)(struct qp *qp, const struct request *request, uint32_t count);
	/* Returns 0, WAIT_TIME, or the status that the request ends with. It may be asked again. */
	int (*admit)(struct qp *qp, struct request *request, uint32_t count);
	/* Admits the oldest request, and then does what sq_perform() does. */
	int (*execute)(struct qp *qp, struct request *request, bool will_sleep);
	/* Before the oldest request gets its completion. */
	void (*ended)(struct qp *qp, enum ibv_wc_status status);
	void (*show_datagram)(struct qp *qp, struct request *request);
	void (*show_segment)(const struct qp *qp, const struct segment *segment,
			     const struct scatter_list *payload, bool is_inbound);
	/* As a queue pair is reset. For one that has a debug state, at any time. */
	void (*reset)(struct qp *qp);
	/* Only with --check, and with no lock of a queue: the caller's stack. */
	struct stack *(*stack)(void);
	/* Only while debug_watches_memory(), with the adapter lock: a region has its memory. */
	void (*registered)(struct mr *mr);
	/* At any time, for a key that has KEY_IS_WATCHED. It may be another process's. */
	void (*accessed)(struct arena *arena, uint32_t key, struct span span, bool writes);
};

struct hca {
	struct session session;
	const struct front_end *front;
	const struct address_space *memory;
	const struct network_ops *network; /* these two may be NULL */
	const struct debug_ops *debug;

	/* Writes a CQE, which may itself be on its way through a signature key. `cq` is an offset.
	 */
	void (*report_signature)(struct visit *visit, struct peer *peer, uint64_t cq,
				 const struct signature_error *error);

	/* What the layers above keep for this adapter. */
	struct classifiers *classifiers;
	struct producers *producers;
	struct net_progress *net;
	struct roce_udp *udp;
	_Atomic uint32_t late_requests;
	bool has_cqe_rings; /* it has ever had a CQ in its program's memory */

	pthread_mutex_t mutex; /* the adapter lock, for all that follows unless it names another */
	int saved_cancellation;
	struct list contexts, moderated_cqs, xrc_handles;
	uint32_t last_cq_serial;
	struct internal_objects {
		struct context *context; /* that no limit counts */
		struct pd *pd;		 /* these two are internal.h's */
		struct cq *cq;
		struct mr *null; /* or NULL */
	} internal[MAX_DEVICES];
	struct {
		int fd; /* 0 until it is made */
		uint64_t used;
	} device_memory;

	/*
	 * Held by the thread that takes packets in. What it finds in `qps` stays until it lets go.
	 */
	struct lock intake_lock;
	pthread_mutex_t key_mutex, watch_mutex;
	struct list watched;			/* see watch.h */
	_Atomic uint64_t ring_flush_backoff_ns; /* 0 unless a ring of receives may need flushing */
	struct table keys;			/* their owners, under `key_mutex` */
	struct table qps, cqs, srqs;
	uint16_t qpn_blocks[ARENA_MAX_QPS / QPN_BLOCK];
	struct peer own_view;
};

/*
 * Takes zeroed memory. Its session must then join a fabric and show its presence, before
 * hca_start().
 */
void hca_init(struct hca *hca, const struct front_end *front, const struct address_space *memory,
	      uint32_t epoch);
void hca_start(struct hca *hca);

/*
 * Held by every verb that creates, changes or destroys, and by the progress thread at work.
 * The holder cannot be cancelled.
 */
void hca_lock(struct hca *hca);
bool hca_trylock(struct hca *hca);
void hca_unlock(struct hca *hca);

static inline void hca_release_held(struct hca *const *hca)
{
	hca_unlock(*hca);
}

#define scoped_hca_lock(hca) \
	SCOPED(hca_release_held) __typeof__(hca) const held_hca = (hca_lock(hca), hca)

/* Needs no lock. */
static ALWAYS_INLINE struct qp *qp_by_index(struct hca *hca, uint32_t index)
{
	return table_get(&hca->qps, index);
}
