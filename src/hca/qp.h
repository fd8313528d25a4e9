/* Queue pairs: their life, their states, and the transport that carries their requests. */
#pragma once

#include "hca/cq.h"
#include "hca/sq.h"
#include "hca/srq.h"
#include "util/table.h"

/*
 * Each is called with the queue pair's lock held, or with the queue pair unknown to others. A
 * transport has either `execute` or `run`.
 */
struct transport {
	int (*create)(struct qp *qp);
	void (*destroy)(struct qp *qp);
	/* Lets go of the peers. */
	void (*disconnect)(struct qp *qp);
	/* Returns an enum ibv_wc_status, or an enum sq_wait to be called again. */
	int (*execute)(struct qp *qp, struct request *request, bool will_sleep);
	/*
	 * May be NULL. Carries out a send, write or read of one buffer straight from the program's
	 * request. If anything is out of the ordinary it returns false, and `execute` gets it.
	 */
	bool (*express)(struct qp *qp, const struct ibv_send_wr *wr);
	/* Starts what it can of the send queue, and completes each request when its time comes. */
	void (*run)(struct qp *qp);
	/* Needs no lock. Has `run` called soon, for a queue pair that has asked to be woken. */
	void (*wake)(struct qp *qp);
	/* May be NULL. Lets go of the recent destinations whose processes have left. */
	void (*prune)(struct qp *qp);
};

/* For a queue pair whose send queue has no room. */
extern const struct transport qp_sends_nothing;

struct debug_state;
struct rss;
struct wire_end;

struct qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	void *later_calls[8]; /* where newer headers than ours have further ibv_wr_* calls */
	struct object object;
	struct qp_record *record;
	struct cq *send_cq, *recv_cq;
	struct rq *rq; /* `own_rq`, or the SRQ's */
	const struct transport *transport;
	const struct transport *local_transport; /* that it was made with */
	void *routes;				 /* that one's */

	struct lock lock;		 /* for all that follows, and the send queue */
	_Atomic enum ibv_qp_state state; /* ibv_post_recv reads it under the receive queue's lock */
	struct sq sq;
	struct ibv_qp_attr attr;
	struct address address;
	uint64_t generation; /* the fabric's, when its path was last found good; else 0 */
	enum qp_error error; /* between qp_close() and qp_flush() */
	bool contact_reported;
	bool has_failed_receive; /* so that no later datagram is taken; under the CQ's lock */
	struct wire_end *wire;	 /* NULL unless packets can reach it */
	struct debug_state *debug_state; /* NULL until it is used while debugging() */

	struct lock batch_lock; /* held from ibv_wr_start on; taken first by all who post */

	struct rq own_rq;
	uint32_t index;
	bool extended, takes_no_receive;
	_Atomic bool blocks_loopback;
	struct list rendezvous; /* under the receive CQ's lock; see tags.h */
	struct list groups;	/* multicast attachments, under the adapter lock */

	/* The one that it sends as, and that lends it a port and keys: itself, or its underlay. */
	struct qp *source;
	uint32_t rule_count; /* of the rules for what is sent to it */
	struct ibv_wq *wq;   /* that it is the hidden body of, or NULL */
	struct rss *rss;     /* or NULL */
};

extern struct table qp_table;

#define QP_ANY_INDEX UINT32_MAX

/* Held by the thread that takes packets in. What it finds in the table stays until it lets go. */
extern struct lock qp_intake_lock;

static inline struct qp *to_qp(struct ibv_qp *qp)
{
	return container_of(qp, struct qp, ibv);
}

static ALWAYS_INLINE struct qp *qp_by_index(uint32_t index)
{
	return table_get(&qp_table, index);
}

static inline bool qp_is_reliable(const struct qp *qp)
{
	return !(QP_TYPE_BIT(qp->ibv.qp_type) & (QP_TYPE_BIT(IBV_QPT_UC) | QP_TYPE_BIT(IBV_QPT_UD) |
						 QP_TYPE_BIT(IBV_QPT_RAW_PACKET)));
}

static inline void qp_set_trait(const struct qp *qp, enum qp_trait trait, bool is_set)
{
	store_release(&qp->record->traits,
		      (uint8_t)(is_set ? qp->record->traits | trait : qp->record->traits & ~trait));
}

/* For a place in a multicast group, which may be empty. */
static inline bool qp_multicasts_to(const struct qp *qp, uint32_t qpn)
{
	return qpn && (qpn != qp->source->ibv.qp_num || !load_relaxed(&qp->blocks_loopback));
}

static inline void qp_count(const struct qp *qp, enum counter counter)
{
	fabric_port(session.fabric, qp->record->port)->counters[counter]++;
}

static inline void qp_count_resent(const struct qp *qp, uint32_t packets)
{
	fabric_port(session.fabric, qp->record->port)->counters[COUNT_RESENT] += packets;
	qp->record->retries += packets;
}

/* These need the adapter lock. qp_destroy() leaves the handle for qp_free(), which does not. */
int qp_create(struct context *context, struct ibv_qp_init_attr_ex *attr,
	      const struct transport *transport, struct qp **result);
/* The same with an index that qpn_inherit_block() has reserved, or QP_ANY_INDEX. */
int qp_create_at(struct context *context, struct ibv_qp_init_attr_ex *attr,
		 const struct transport *transport, uint32_t index, struct qp **result);
int qp_block_loopback(struct qp *qp, bool blocks);
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask);
/* For one that needs no attribute but a port: takes it from RESET to RTR or RTS. */
int qp_start(struct qp *qp, uint8_t port_number, enum ibv_qp_state state);
int qp_query(struct qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init);
int qp_destroy(struct qp *qp);
void qp_serve_doorbells(void);
void qp_prune_all(void);

/* Puts in the error state those that use a CQ that has overrun, or all of them for NULL. */
void qp_fail_users_of(const struct cq *cq);

/* Waits until the queue pair's events are acknowledged if `wait` is set, and frees the handle. */
void qp_free(struct qp *qp, bool wait);

int qp_post_recv(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* Makes the reason for a queue pair's error the thread's. */
void qp_recall_cause(uint32_t qpn);

/* Tells of something that has come to the queue pair, and was dropped for the thread's reason. */
COLD void qp_tell_drop(const struct qp *qp, const char *what);

/* Has the progress thread put the queue pair in error, for the thread's reason. Needs no lock. */
void qp_fail_later(struct qp *qp, enum qp_error error);

/* The rest needs the queue pair's lock, and is not to be called on a visit. */

/* Changes the state. Where the new one takes no messages, no peer is at work on it afterwards. */
void qp_close(struct qp *qp, enum ibv_qp_state state);

/* After qp_close() to the error state: flushes the receives, and raises the events. */
void qp_flush(struct qp *qp);

/* For iWARP, where a connection takes a queue pair to RTS. `attr` has the peer and the depths. */
void qp_establish(struct qp *qp, const struct ibv_qp_attr *attr, const union ibv_gid *dgid);

/* Enters the error state for what the responder has found. */
void qp_fail(struct qp *qp, enum qp_error error);

void qp_raise(struct qp *qp, enum ibv_event_type type);

/* A message has come in RTR. */
void qp_note_contact(struct qp *qp);

void qp_enter_error(struct qp *qp);
void qp_enter_reset(struct qp *qp);
void qp_report_drained(struct qp *qp);

/* Acts on what peers have written into the state word. */
void qp_notice_state_word(struct qp *qp);

/* In the child of a fork. */
void qp_forget(void);
