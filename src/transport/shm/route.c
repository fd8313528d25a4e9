#include "transport/shm/route.h"

#include "hca/qpn.h"
#include "ipc/doorbell.h"

#define NO_STATE_WORD UINT64_MAX

const char route_shortage[] = "there is no memory or descriptor to map its process with";

COLD const char *route_open(struct hca *hca, struct route *route, uint32_t qpn)
{
	uint32_t member_id;

	*route = (struct route){ hca, .state_word = NO_STATE_WORD, .qpn = qpn };
	if (!qpn_locate(&hca->session, qpn, &member_id, &route->index))
		return "no process has that queue pair";

	int ret = peer_get(&hca->session, member_id, &route->peer);

	if (ret)
		return ret == -ESRCH ? "its process has gone"
		       : ret == -EIO ? "the manager has gone"
				     : route_shortage;
	route->target = arena_qp(route->peer->arena, route->index);
	if (route->target && route->index < load_acquire(&route->peer->arena->header->qp_end))
		return NULL;
	route_close(route);
	return route->target ? "it does not exist" : route_shortage;
}

static void drop_producer(struct route *route)
{
	if (route->producer)
		producer_put(route->hca->producers, route->producer);
	route->producer = NULL;
}

void route_close(struct route *route)
{
	drop_producer(route);
	if (route->route_counter)
		route_counter_end(&route->hca->session, &route->route_counter);
	if (route->peer)
		peer_put(route->peer);
	route->peer = NULL;
}

void route_prune(struct route *route)
{
	if (route->peer && !peer_is_present(route->peer))
		route_close(route);
}

COLD const char *route_refresh(struct route *route, enum ibv_qp_type type, bool *restarted)
{
	struct qp_record *target = route->target;
	uint64_t state_word = load_acquire(&target->state_word);

	if (!peer_is_present(route->peer))
		return "its process has gone";
	if (load_acquire(&target->qpn) != route->qpn)
		return "it does not exist";
	if (!word_receives(state_word))
		return word_state(state_word) == IBV_QPS_RESET
			       ? "it is in RESET, and not yet in RTR"
		       : word_state(state_word) == IBV_QPS_INIT
			       ? "it is in INIT, and not yet in RTR"
			       : "it is in error";
	if (target->type != type)
		return explain_as_text("it is %s, and must be %s", qp_type_name(target->type),
				       qp_type_name(type));

	*restarted = route->state_word == NO_STATE_WORD ||
		     word_incarnation(state_word) != word_incarnation(route->state_word);
	if (*restarted) {
		drop_producer(route);
		route->rq = arena_at(route->peer->arena, target->rq);
		route->cq = arena_at(route->peer->arena, target->cq);
		if (!route->rq || !route->cq)
			return route_shortage;
	}
	route->state_word = state_word;
	return NULL;
}

COLD int route_open_producer(struct route *route, struct visit *visit)
{
	int ret = producer_get(route->hca->producers, visit, route->peer, route->cq,
			       &route->producer);

	if (ret == -ENOMEM)
		return refuse(IBV_WC_LOC_QP_OP_ERR, "no memory for a completion ring to QP %#x",
			      route->qpn);
	return ret ? VISIT_AGAIN : 0;
}

bool route_await_receive(struct route *route, struct visit *visit)
{
	uint64_t unwanted = 0;

	doorbell_sleep_on(route->peer);

	enum guard_result result = guard_cas64(&visit->guard, &route->rq->wanted, &unwanted, 1);

	if (result == GUARD_CANCELLED)
		return false;
	/* It pairs with rq_announce(). On a private queue, a mark that still stands has had it. */
	if (result == GUARD_DONE || route->target->has_srq)
		fence_heavy();
	return route_fetch(route, visit, route->posted) != VISIT_AGAIN &&
	       load_acquire(&route->rq->posted) == route->posted;
}
