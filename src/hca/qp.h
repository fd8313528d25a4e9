/* A queue pair, and the transport that carries its requests. */
#pragma once

#include "hca/sq.h"
#include "hca/srq.h"

/* What `express` takes of a request. Each fits in registers. */
struct request_head {
	uint16_t opcode; /* which may be unknown */
	uint16_t flags;	 /* enum ibv_send_flags */
	uint32_t immediate;
};

struct remote_address {
	uint64_t address;
	uint32_t rkey;
};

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
	 * May be NULL. Carries out a send, write or read of one buffer with no struct request.
	 * If anything is out of the ordinary it returns false, and `execute` gets it.
	 */
	bool (*express)(struct qp *qp, struct request_head head, const struct ibv_sge *buffer,
			struct remote_address remote);
	/* Starts what it can of the send queue, and completes each request when its time comes. */
	void (*run)(struct qp *qp);
	/* Needs no lock. Has `run` called soon, for a queue pair that has asked to be woken. */
	void (*wake)(struct qp *qp);
	/* May be NULL. Lets go of the recent destinations whose processes have left. */
	void (*prune)(struct qp *qp);
	/* May be NULL. An idle DCI has a new target, and so perhaps a new transport. Returns 0 or a
	 * negative errno. */
	int (*retarget)(struct qp *qp);

	bool sends_no_packets; /* whatever the path */
};

/* For a transport that keeps nothing. */
int qp_create_nothing(struct qp *qp);
void qp_do_nothing(struct qp *qp);

/* For a queue pair whose send queue has no room. */
extern const struct transport qp_sends_nothing;

/*
 * What a front end gives a queue pair whose program writes its requests into a ring. Each is called
 * with the queue pair's lock.
 */
struct send_ring {
	/* The send queue has run empty, or the state has changed. It may submit more. */
	void (*resume)(struct qp *qp);
	void (*reset)(struct qp *qp);
	/* Carries out a request with the opcode WR_OF_RING. */
	enum ibv_wc_status (*perform)(const struct qp *qp, const struct request *request);
	/* Whether the error of the oldest request leaves the queue pair as it is. */
	bool (*survives)(struct qp *qp);
};

struct debug_state;
struct rss;
struct wire_end;

struct qp {
	struct object object;
	struct session *session;
	uint32_t qpn;
	enum ibv_qp_type type;
	struct qp_record *record;
	struct cq *send_cq, *recv_cq;
	struct rq *rq; /* `own_rq`, or the SRQ's */
	struct srq *srq;
	struct pd *pd;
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

	struct rq own_rq;
	uint32_t index;
	bool takes_no_receive;
	_Atomic bool blocks_loopback;
	struct list rendezvous; /* under the receive CQ's lock; see tags.h */
	struct list groups;	/* multicast attachments, under the adapter lock */

	/* The one that it sends as, and that lends it a port and keys: itself, or its underlay. */
	struct qp *source;
	uint32_t transport_domain;    /* or 0; those of one hear none of each other's frames */
	uint32_t rule_count;	      /* of the rules for what is sent to it */
	bool is_wq;		      /* the body of a work queue */
	struct rss *rss;	      /* or NULL */
	const struct send_ring *ring; /* or NULL */
};

static inline bool qp_is_reliable(const struct qp *qp)
{
	return !(QP_TYPE_BIT(qp->type) & (QP_TYPE_BIT(IBV_QPT_UC) | QP_TYPE_BIT(IBV_QPT_UD) |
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
	return qpn && (qpn != qp->source->qpn || !load_relaxed(&qp->blocks_loopback));
}

/* A rule gets no frame from a queue pair for which this is the same as for its own. */
static inline uint32_t qp_loop_group(const struct qp *qp)
{
	return qp->transport_domain ?: qp->source->qpn;
}

static inline struct port *qp_port(const struct qp *qp)
{
	return fabric_port(qp->session->fabric, qp->record->port);
}

static inline void qp_count(const struct qp *qp, enum counter counter)
{
	qp_port(qp)->counters[counter]++;
}

static inline void qp_count_resent(const struct qp *qp, uint32_t packets)
{
	qp_port(qp)->counters[COUNT_RESENT] += packets;
	qp->record->retries += packets;
}

/* These need no lock. Each that tells or raises an error takes the thread's reason. */

/* Makes the reason for a queue pair's error the thread's. */
void qp_recall_cause(struct session *session, uint32_t qpn);

/* "with wr_id 7", or for a request from a ring, whose wr_id only its program knows, "in WQE 7". */
struct request_text {
	char text[40];
};

struct request_text qp_request_text(uint64_t wr_id, bool is_from_ring);

/* Tells of something that has come to the queue pair, and was dropped. */
COLD void qp_tell_drop(const struct qp *qp, const char *what);

/* Tells of a completion with an error, and counts it. */
COLD void qp_tell_failure(const struct qp *qp, const char *what, uint64_t wr_id,
			  enum ibv_wc_status status);

/* The same, in one line, for a run of requests that an error has flushed. */
COLD void qp_tell_flush(const struct qp *qp, const char *what, uint32_t count);

/* Notes an error in the state word, unless it has one or is closed. */
void qp_set_error(struct qp *qp, enum qp_error error);

/* The same, and has the progress thread act on it. */
void qp_fail_later(struct qp *qp, enum qp_error error);

/* The rest needs the queue pair's lock. */

void qp_raise(struct qp *qp, enum ibv_event_type type);

/* A message has come in RTR. */
void qp_note_contact(struct qp *qp);
void qp_report_drained(struct qp *qp);
