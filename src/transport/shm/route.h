/* What a sender keeps about one queue pair that it sends to on this host. */
#pragma once

#include "hca/cached_key.h"
#include "hca/cqe.h"
#include "hca/qp.h"
#include "hca/tag_match.h"
#include "hca/wqe_ring.h"
#include "ipc/route_counter.h"
#include "transport/shm/producer.h"

/* A transport's own result, beside those of its `execute`: the visit must start again. */
#define VISIT_AGAIN (-100)

struct route {
	struct hca *hca;   /* NULL until it has been opened */
	struct peer *peer; /* NULL while the route is closed */
	struct qp_record *target;
	uint64_t state_word; /* the target's, when the rest was found to be right */
	struct rq_record *rq;
	struct cq_record *cq;
	struct producer *producer;	     /* NULL until a message needs it */
	struct route_counter *route_counter; /* on InfiniBand */
	uint32_t qpn, index;

	/* For a connection, which is the only sender to its target. */
	struct rq_layout layout;
	uint64_t posted, taken; /* of the target's receives; `posted` as last seen */
	uint64_t next_cell;	/* a guess at where the next send will store */
	uint32_t receive_pd, max_sge;
	uint32_t psn;  /* that the target expects */
	uint32_t held; /* the number, plus one, of a shared WQE that an unfinished send has */
	struct cached_key own[2], remote[2]; /* the second of each is for reads */
	struct cached_key receive;	     /* of the buffer that the last send filled */
	struct tag_note note;
};

/* The reason for which the fault is this process's, and not the target's. */
extern const char route_shortage[];

/* Returns NULL, or why no such queue pair can be reached. */
const char *route_open(struct hca *hca, struct route *route, uint32_t qpn);
void route_close(struct route *route);
/* Closes it if the target's process has left. */
void route_prune(struct route *route);

/* On a visit: whether nothing has changed since the last route_refresh(). */
static ALWAYS_INLINE bool route_is_current(const struct route *route)
{
	return likely(load_acquire(&route->target->state_word) == route->state_word) &&
	       likely(peer_is_present(route->peer));
}

/*
 * On a visit: looks at the target anew. Returns NULL if it takes messages of that type, else why
 * not. `*restarted` says that it is not the connection that the route knew.
 */
const char *route_refresh(struct route *route, enum ibv_qp_type type, bool *restarted);

/* Returns 0, VISIT_AGAIN, or the status for a completion ring that cannot be made. */
int route_open_producer(struct route *route, struct visit *visit);

/* Asks for a wake-up when a receive is posted. Returns false if the visit is to start again. */
bool route_await_receive(struct route *route, struct visit *visit);

/* A receiver that makes no room in this time is stopped, and must not hold up the others. */
#define DROP_AFTER_NS (100 * NS_PER_MS)

static ALWAYS_INLINE int route_result(int error)
{
	return likely(!error) ? 0 : error == -EINTR ? VISIT_AGAIN : WAIT_ROOM;
}

/*
 * On a visit, before a look at the target's `posted`: brings that up to date if its receives are in
 * a ring. This and the next return 0, VISIT_AGAIN or WAIT_ROOM.
 */
static ALWAYS_INLINE int route_fetch(struct route *route, struct visit *visit, uint64_t taken)
{
	return wqe_ring_is_due(route->rq, taken)
		       ? route_result(wqe_ring_fetch(visit, route->peer, route->rq))
		       : 0;
}

/* With the producer's lock: delivers its next cell, which is filled in. */
static ALWAYS_INLINE int route_commit(struct route *route, struct visit *visit, uint32_t cells,
				      bool solicited)
{
	if (unlikely(route->producer->writes_cqes))
		return route_result(
			cqe_deliver(visit, route->peer,
				    (struct cqe_target){ route->target, route->rq, route->cq,
							 &route->producer->cqes },
				    producer_next_cell(route->producer)));
	return producer_commit(route->producer, visit, route->cq, cells, solicited) ? 0
										    : VISIT_AGAIN;
}

/* The header of a cell. */
static ALWAYS_INLINE void route_fill_cell(const struct route *route, uint32_t source_qpn,
					  struct cell *cell, uint32_t flags, uint32_t immediate)
{
	cell->qp_index = route->index;
	cell->immediate = flags & (CELL_IMMEDIATE | CELL_INVALIDATE | CELL_FAILED) ? immediate : 0;
	cell->source = flags << CELL_FLAGS_SHIFT | source_qpn;
}
