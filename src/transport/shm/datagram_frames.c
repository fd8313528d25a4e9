/* Datagrams as IPoIB's frames: their offloads, and the rules of their targets. */
#include "transport/shm/datagram.h"

static int load(struct qp *qp, struct request *request, bool may_leave_tail)
{
	struct route_cache *cache = qp->routes;

	if (!cache->dispatch && !(cache->dispatch = dispatch_create(qp->object.hca)))
		return refuse(IBV_WC_LOC_QP_OP_ERR, "there is no memory for a datagram");
	return dispatch_load(cache->dispatch, qp, request, datagram_mtu_bytes(qp), may_leave_tail);
}

NOINLINE int datagram_steer(struct qp *qp, struct request *request, const struct route *route,
			    bool will_sleep)
{
	struct route_cache *cache = qp->routes;
	int status = request == &cache->part ? IBV_WC_SUCCESS : load(qp, request, false);

	if (status)
		return status;

	struct dispatch *dispatch = cache->dispatch;

	if (dispatch->malformed) {
		dispatch_lose(dispatch,
			      &fabric_port(qp->session->fabric, route->target->port)
				       ->counters[COUNT_MALFORMED],
			      dispatch->malformed);
		return IBV_WC_SUCCESS;
	}
	datagram_write_grh(qp->session, request, dispatch->grh);
	dispatch->trailer = datagram_trailer_for(qp, &request->datagram.address, route,
						 dispatch->trailer.checksum_ok);
	dispatch->cell_flags = request_cell_flags(request->opcode, request->flags) | CELL_DATAGRAM;
	dispatch->immediate = request->immediate;
	dispatch_begin(dispatch);
	pipeline_enter_qp(&dispatch->pipeline, route->qpn,
			  datagram_is_to_group(qp->session, &request->datagram.address));
	return dispatch_deliver(dispatch, qp, will_sleep);
}

/* A segment has the headers of the one before, and so goes to the same queues. */
static int repeat_part(struct qp *qp, bool will_sleep)
{
	struct route_cache *cache = qp->routes;

	datagram_write_grh(qp->session, &cache->part, cache->dispatch->grh);
	cache->dispatch->next_pick = 0;

	int result = dispatch_deliver(cache->dispatch, qp, will_sleep);

	if (!result) {
		datagram_count_on_way(cache->steered, cache->part.length);
		traffic_count_out(&qp->record->traffic, cache->part.length);
		qp->sq.psn++;
	}
	return result;
}

static int send_next_part(struct qp *qp, struct request *request, bool will_sleep)
{
	struct route_cache *cache = qp->routes;
	bool repeats = request->done && cache->steered && !cache->dispatch->pipeline.is_counted &&
		       !debugging(qp->session);
	int status = load(qp, request, repeats);

	if (status)
		return status;
	cache->part_sge = (struct ibv_sge){ (uintptr_t)cache->dispatch->bytes,
					    cache->dispatch->pipeline.length };
	cache->part.length = cache->part_sge.length;
	if (repeats)
		return repeat_part(qp, will_sleep);
	cache->steered = NULL;
	cache->part =
		(struct request){ .sges = &cache->part_sge,
				  .length = cache->part_sge.length,
				  .opcode = request->opcode,
				  .flags = (request->flags & IBV_SEND_SOLICITED) | IBV_SEND_INLINE,
				  .num_sge = 1,
				  .immediate = request->immediate,
				  .datagram = request->datagram };
	return datagram_send(qp, &cache->part, will_sleep);
}

NOINLINE int datagram_send_offloaded(struct qp *qp, struct request *request, bool will_sleep)
{
	struct route_cache *cache = qp->routes;
	int result;

	do {
		result = cache->has_part ? datagram_send(qp, &cache->part, will_sleep)
					 : send_next_part(qp, request, will_sleep);
		cache->has_part = result < 0;
	} while (!result && dispatch_has_more(request));
	return result;
}
