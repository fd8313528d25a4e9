/*
 * Putting a frame into its queues' completion rings. As with pause frames, a queue that runs out of
 * receives holds its senders up for a while, and only then loses frames.
 */
#include "transport/shm/dispatch.h"

#include "proto/checksum.h"
#include "proto/offload.h"

#include <linux/if_ether.h>

/* The route's `taken` counts this sender's frames that are still in the completion ring too. */
struct feed {
	struct route route;
	bool is_fed; /* it has taken a frame since it last lost one */
	uint64_t dry_since_ns;
};

/* A result of a visit, beside VISIT_AGAIN. */
#define HAIRPIN (-101)

struct dispatch *dispatch_create(struct hca *hca)
{
	struct dispatch *dispatch = aligned_alloc(CACHE_LINE, sizeof(*dispatch));

	if (dispatch) {
		memset(dispatch, 0, offsetof(struct dispatch, bytes));
		pipeline_init(&dispatch->pipeline, hca);
		dispatch->cell_flags = CELL_DATAGRAM;
		dispatch->trailer.lacks_grh = true;
	}
	return dispatch;
}

void dispatch_destroy(struct dispatch *dispatch)
{
	if (!dispatch)
		return;
	for (unsigned i = 0; i < FEEDS; i++) {
		if (dispatch->feeds[i])
			route_close(&dispatch->feeds[i]->route);
		free(dispatch->feeds[i]);
	}
	pipeline_fini(&dispatch->pipeline);
	free(dispatch);
}

void dispatch_prune(struct dispatch *dispatch)
{
	for (unsigned i = 0; dispatch && i < FEEDS; i++)
		if (dispatch->feeds[i])
			route_prune(&dispatch->feeds[i]->route);
}

COLD void dispatch_lose(struct dispatch *dispatch, _Atomic uint64_t *counter, const char *why)
{
	(*counter)++;
	if (why != dispatch->last_loss || debug_settings.explains) {
		explain("%s", why);
		tell(dispatch->pipeline.session, "a frame from QP %#x is dropped",
		     dispatch->pipeline.source_qpn);
	}
	dispatch->last_loss = why;
}

static int overflow(struct dispatch *dispatch, struct feed *feed, const char *why)
{
	feed->is_fed = false;
	dispatch_lose(dispatch,
		      &fabric_port(dispatch->pipeline.session->fabric, feed->route.target->port)
			       ->receive_drops,
		      why);
	return IBV_WC_SUCCESS;
}

/* The queue is looked at only when what was last seen of it is used up. */
static NOINLINE int find_receives(struct route *route, struct visit *visit)
{
	bool ring_is_empty =
		load_acquire(&route->producer->record->credit) >> 32 == route->producer->tail;
	uint64_t taken = load_acquire(&route->rq->taken);

	route->taken = ring_is_empty ? taken : max_u64(taken, route->taken);
	int result = route_fetch(route, visit, route->taken);

	route->posted = load_acquire(&route->rq->posted);
	return result ?: route->taken < route->posted ? 0 : WAIT_RECEIVE;
}

static NOINLINE int wait_for_receives(struct dispatch *dispatch, struct feed *feed,
				      struct visit *visit, bool will_sleep)
{
	uint64_t now_ns = feed->is_fed ? os_now_ns() : 0;

	if (!feed->dry_since_ns)
		feed->dry_since_ns = now_ns;
	if (!feed->is_fed || now_ns - feed->dry_since_ns > DROP_AFTER_NS)
		return overflow(dispatch, feed, "its queue had no receive");
	return !will_sleep || route_await_receive(&feed->route, visit) ? WAIT_ROOM : VISIT_AGAIN;
}

/* Returns where it ends, or NULL if its key has gone. */
static NOINLINE uint8_t *write_tail(const struct dispatch *dispatch, const struct qp *qp,
				    uint8_t *to)
{
	struct span span;

	if (key_check(&qp->session->arena, request_key_use(qp->record->pd, false), dispatch->tail,
		      &span))
		return refuse(NULL, "lkey %#x ended under a TSO request", dispatch->tail.lkey);
	offload_end_fill(
		&dispatch->pipeline.frame, to,
		checksum_copy(dispatch->head_sum, to, to_pointer(span.address), span.length));
	return to + span.length;
}

/* Returns the length, or 0 as write_tail() does. */
static ALWAYS_INLINE uint32_t write_frame(const struct dispatch *dispatch, const struct qp *qp,
					  struct pick pick, bool strips_vlan, uint8_t *payload)
{
	struct datagram_trailer trailer = dispatch->trailer;
	uint32_t length = dispatch->pipeline.length - dispatch->tail.length;
	const uint8_t *from = dispatch->bytes;
	uint8_t *to = payload;

	if (qp->session->subnet) {
		to = mempcpy(to, dispatch->grh, GRH_BYTES);
	} else if (unlikely(strips_vlan) &&
		   (from[VLAN_TAG_AT] << 8 | from[VLAN_TAG_AT + 1]) == ETH_P_8021Q) {
		trailer.has_cvlan = true;
		trailer.cvlan = be16toh(dispatch->pipeline.frame.key.layers[OUTER].vlan);
		to = mempcpy(to, from, VLAN_TAG_AT);
		from += VLAN_TAG_AT + VLAN_TAG_BYTES;
		length -= VLAN_TAG_AT + VLAN_TAG_BYTES;
	}
	trailer.flow_tag = pick.tag;
	trailer.hash = pick.hash;
	trailer.parts = dispatch->pipeline.frame.key.layers[OUTER].parts;
	to = copy_frame(to, from, length);
	if (unlikely(dispatch->tail.length) && !(to = write_tail(dispatch, qp, to)))
		return 0;
	to = mempcpy(to, &trailer, sizeof(trailer));
	return (uint32_t)(to - payload);
}

static ALWAYS_INLINE int post(struct dispatch *dispatch, const struct qp *qp, struct pick pick,
			      struct feed *feed, uint32_t traits, struct visit *visit,
			      bool will_sleep)
{
	struct route *route = &feed->route;
	struct producer *producer = route->producer;

	int result = route->taken >= route->posted ? find_receives(route, visit) : 0;

	if (unlikely(result))
		return result == WAIT_RECEIVE ? wait_for_receives(dispatch, feed, visit, will_sleep)
					      : result;
	if (!producer_has_room(producer, cells_for(GRH_BYTES + dispatch->pipeline.length +
						   (uint32_t)sizeof(dispatch->trailer))))
		return producer_wait(producer, route->cq, will_sleep) < DROP_AFTER_NS
			       ? WAIT_ROOM
			       : overflow(dispatch, feed, "its queue's process takes nothing in");

	struct cell *cell = producer_next_cell(producer);
	uint32_t length =
		write_frame(dispatch, qp, pick, traits & QP_STRIPS_VLAN, cell_payload(cell));

	if (unlikely(!length)) {
		producer_abandon(producer,
				 cells_for(GRH_BYTES + dispatch->pipeline.frame.at.payload));
		return refuse_as(IBV_WC_LOC_PROT_ERR);
	}
	cell->length = length;
	cell->receive = ANY_RECEIVE;
	route_fill_cell(route, dispatch->pipeline.source_qpn, cell, dispatch->cell_flags,
			dispatch->immediate);
	if (unlikely(result = route_commit(route, visit, cells_for(length),
					   dispatch->cell_flags & CELL_SOLICITED)))
		return result;
	producer_prefetch(producer, cells_for(length - dispatch->tail.length));
	route->taken++;
	feed->is_fed = true;
	feed->dry_since_ns = 0;
	dispatch->last_loss = NULL;
	return IBV_WC_SUCCESS;
}

/* Returns NULL if the queue takes frames, else why not. */
static ALWAYS_INLINE const char *refresh(struct feed *feed)
{
	struct route *route = &feed->route;
	bool restarted = false;
	const char *why =
		route_is_current(route)
			? NULL
			: route_refresh(route, frame_qp_type(&route->hca->session), &restarted);

	if (restarted) {
		route->posted = route->taken = 0;
		feed->is_fed = false;
	}
	return why;
}

static COLD int miss(struct dispatch *dispatch, const struct qp *qp, struct feed *feed)
{
	if (feed)
		route_close(&feed->route);
	dispatch_lose(dispatch, &qp_port(qp)->counters[COUNT_NO_QP],
		      "its rule's queue is not ready, or has gone");
	return IBV_WC_SUCCESS;
}

/* Returns NULL if the queue cannot be reached. */
static ALWAYS_INLINE struct feed *open_feed(struct dispatch *dispatch, const struct qp *qp,
					    uint32_t qpn)
{
	struct feed **feed = &dispatch->feeds[qpn_place(qpn) % FEEDS];

	if (unlikely(!*feed) && !(*feed = calloc(1, sizeof(**feed))))
		return NULL;
	if (likely((*feed)->route.peer && (*feed)->route.qpn == qpn))
		return *feed;
	route_close(&(*feed)->route);
	return route_open(qp->object.hca, &(*feed)->route, qpn) ? NULL : *feed;
}

static ALWAYS_INLINE int visit_queue(struct dispatch *dispatch, const struct qp *qp,
				     struct pick pick, struct feed *feed, struct visit *visit,
				     bool will_sleep)
{
	struct route *route = &feed->route;
	int result;

	if (unlikely(refresh(feed)))
		return guard_holds(&visit->guard) ? miss(dispatch, qp, feed) : VISIT_AGAIN;

	uint32_t traits = load_acquire(&route->target->traits);

	if (unlikely(traits & QP_FORWARDS))
		return HAIRPIN;
	if (unlikely(!route->producer) && (result = route_open_producer(route, visit)))
		return result;
	scoped_lock(&route->producer->lock, LOCK_RING);
	return post(dispatch, qp, pick, feed, traits, visit, will_sleep);
}

/*
 * Records stay mapped while a route is open, and a late count harms nothing, so this is no visit.
 */
static NOINLINE int turn(struct dispatch *dispatch, const struct qp *qp, struct qp_record *in)
{
	uint32_t qpn = in->dest_qpn, length = dispatch->pipeline.length;
	uint16_t from = in->port;

	in->traffic.in_packets++;
	in->traffic.in_bytes += length;

	struct feed *feed = open_feed(dispatch, qp, qpn);

	if (!from || !feed || refresh(feed))
		return miss(dispatch, qp, feed);

	struct qp_record *out = feed->route.target;

	out->traffic.out_packets++;
	out->traffic.out_bytes += length;
	pipeline_turn(&dispatch->pipeline, from, out->port);
	return IBV_WC_SUCCESS;
}

static ALWAYS_INLINE int deliver(struct dispatch *dispatch, const struct qp *qp, struct pick pick,
				 bool will_sleep)
{
	struct feed *feed = open_feed(dispatch, qp, pick.qpn);
	int result;

	if (unlikely(!feed))
		return miss(dispatch, qp, NULL);
	do {
		struct visit *visit = visit_begin(qp->session, feed->route.peer->id);

		if (unlikely(!visit))
			return refuse(IBV_WC_LOC_QP_OP_ERR, "the fabric has too many threads");
		result = visit_queue(dispatch, qp, pick, feed, visit, will_sleep);
		visit_end(visit);
	} while (unlikely(result == VISIT_AGAIN));
	return unlikely(result == HAIRPIN) ? turn(dispatch, qp, feed->route.target) : result;
}

int dispatch_deliver(struct dispatch *dispatch, const struct qp *qp, bool will_sleep)
{
	const struct pipeline *pipeline = &dispatch->pipeline;
	int result = IBV_WC_SUCCESS;

	while (dispatch->next_pick < pipeline->pick_count &&
	       !(result = deliver(dispatch, qp, pipeline->picks[dispatch->next_pick], will_sleep)))
		dispatch->next_pick++;
	dispatch->is_under_way = result < 0;
	return result;
}
