#include "transport/shm/path_check.h"

#include "hca/migration.h"
#include "ipc/doorbell.h"

const char path_check_again[] = "its state has just changed";

uint16_t path_check_slid(const struct qp *qp, const struct address *address)
{
	return (uint16_t)subnet_lid(qp->session->subnet,
				    fabric_subnet_port(qp->session->fabric, qp->record->port),
				    address->path_bits);
}

static void report(const struct qp *qp, const struct route *route, const struct address *address,
		   struct violation *violation)
{
	violation->slid = path_check_slid(qp, address);
	violation->sl = address->sl;
	violation->source_qpn = qp->source->qpn;
	violation->qpn = route->qpn;
	if (subnet_report(qp->session->fabric, qp->session->subnet, violation))
		os_signal(qp->session->manager_doorbell);
}

/* A request that waits is tried again and again, but is counted as one packet. */
static bool is_first_try(const struct qp *qp)
{
	return qp->sq.wait != WAIT_RESPONDER;
}

static const char *check_partition(const struct qp *qp, const struct route *route,
				   const struct address *address, struct qp_way way)
{
	uint32_t port = fabric_subnet_port(qp->session->fabric, way.port);
	uint16_t pkey = subnet_pkey(qp->session->subnet,
				    fabric_subnet_port(qp->session->fabric, qp->record->port),
				    qp->attr.pkey_index);

	if (pkeys_match(pkey, subnet_pkey(qp->session->subnet, port, way.pkey_index)))
		return NULL;
	if (is_first_try(qp))
		report(qp, route, address, &(struct violation){ port, VIOLATION_P_KEY, pkey });
	return explain_as_text("its P_Key is %#x and ours %#x: they must be of one partition, and "
			       "one a full member's",
			       subnet_pkey(qp->session->subnet, port, way.pkey_index), pkey);
}

/* Returns NULL if a packet from the queue pair comes to some end port. */
static const char *set_out(const struct qp *qp, const struct address *address, struct trace *trace)
{
	uint32_t from = fabric_subnet_port(qp->session->fabric, qp->record->port);

	if (subnet_get(qp->session->subnet, from, PORT_STATE) != IBV_PORT_ACTIVE)
		return "our port is not active";
	if (!trace_route(qp->session->subnet, trace, from, address->dlid, address->sl) &&
	    is_first_try(qp))
		trace_count(qp->session->subnet, trace, 0);
	return trace->why;
}

static const char *arrive(const struct qp *qp, const struct route *route,
			  const struct address *address, const struct trace *trace,
			  struct qp_way way)
{
	if (trace->end != fabric_subnet_port(qp->session->fabric, way.port))
		return explain_as_text("its port has LID %u, and our dlid is %u",
				       subnet_lid(qp->session->subnet,
						  fabric_subnet_port(qp->session->fabric, way.port),
						  0),
				       address->dlid);
	if (!address->lacks_grh &&
	    subnet_find_gid(qp->session->subnet, trace->end, &address->dgid) < 0)
		return "its port does not have the destination GID";
	return check_partition(qp, route, address, way);
}

static const char *cross_subnet(const struct qp *qp, struct route *route,
				const struct address *address)
{
	struct trace trace;
	const char *why = set_out(qp, address, &trace);

	if (why || (why = arrive(qp, route, address, &trace, route->target->ways[0])))
		return why;
	route_counter_follow(qp->session, &route->route_counter, &trace.trail, NULL);
	return NULL;
}

COLD const char *path_check_reach(const struct qp *qp, struct addressed_route *entry,
				  const struct address *address)
{
	uint64_t generation = load_acquire(&qp->session->fabric->generation);
	struct route *route = &entry->route;
	const struct port *port = fabric_port(qp->session->fabric, route->target->port);
	const char *why = NULL;

	if (qp->session->subnet)
		why = lid_is_multicast(address->dlid)
			      ? check_partition(qp, route, address, route->target->ways[0])
			      : cross_subnet(qp, route, address);
	else if (!gid_is_multicast(&address->dgid) && port_find_gid(port, &address->dgid) < 0)
		why = explain_as_text("its port does not have the dgid, %s",
				      gid_to_text(&address->dgid).text);

	if (port->is_cut)
		why = "a fault has cut the link of its port";
	if (ports_are_split(qp->session->fabric, qp->record->port, route->target->port))
		why = "a fault has come between the two hosts";
	entry->address = *address;
	entry->generation = why ? 0 : generation;
	return why;
}

void path_check_refuse_qkey(const struct qp *qp, const struct route *route,
			    const struct address *address, uint32_t qkey)
{
	report(qp, route, address,
	       &(struct violation){ fabric_subnet_port(qp->session->fabric, route->target->port),
				    VIOLATION_Q_KEY, qkey });
}

static const char *change_target(struct route *route, struct visit *visit, uint64_t cleared,
				 uint64_t set)
{
	uint64_t expected = route->state_word;

	if (guard_cas64(&visit->guard, &route->target->state_word, &expected,
			(route->state_word & ~cleared) | set) == GUARD_DONE)
		doorbell_ring(route->peer, DOORBELL_QP, route->index);
	return path_check_again;
}

static bool face_each_other(struct session *session, struct qp_way ours, struct qp_way theirs)
{
	return subnet_has_lid(session->subnet, fabric_subnet_port(session->fabric, ours.port),
			      theirs.dlid) &&
	       subnet_has_lid(session->subnet, fabric_subnet_port(session->fabric, theirs.port),
			      ours.dlid);
}

/* What the MigReq bit of our packet does to the target (IBTA 17.2.8.2), and its answer's to us. */
static const char *agree_on_path(struct qp *qp, struct route *route, struct visit *visit)
{
	enum ibv_mig_state ours = migration_state(load_acquire(&qp->record->state_word));
	enum ibv_mig_state theirs = migration_state(route->state_word);

	if (ours != IBV_MIG_MIGRATED && theirs == IBV_MIG_REARM)
		return change_target(route, visit, WORD_REARMING, WORD_ARMED);
	if (ours == IBV_MIG_REARM && theirs == IBV_MIG_ARMED)
		migration_arm(qp);
	if (ours != IBV_MIG_MIGRATED || theirs != IBV_MIG_ARMED)
		return NULL;
	if (face_each_other(qp->session, qp->record->ways[0], route->target->ways[1]))
		return change_target(route, visit, WORD_ARMED, WORD_MOVED);
	if (is_first_try(qp))
		change_target(route, visit, 0, WORD_NOT_MOVED);
	return "its alternate path is not the one that we have migrated to";
}

const char *path_check_connect(struct qp *qp, struct route *route, struct visit *visit)
{
	struct qp_way way = route->target->ways[!!(route->state_word & WORD_MOVED)];
	struct trace out, back;
	const char *why;

	migration_notice(qp);
	if (migration_state(route->state_word) == IBV_MIG_MIGRATED &&
	    load_acquire(&qp->record->state_word) & WORD_ARMED &&
	    face_each_other(qp->session, qp->record->ways[1], way))
		migration_move(qp);
	if ((why = set_out(qp, &qp->address, &out)) || (why = agree_on_path(qp, route, visit)) ||
	    (why = arrive(qp, route, &qp->address, &out, way)))
		return why;
	if (qp_is_reliable(qp) &&
	    (!trace_route(qp->session->subnet, &back, out.end, way.dlid, way.sl) ||
	     back.end != out.trail.from))
		return "its acknowledgements find no way back";
	store_relaxed(&qp->record->remote_port, way.port);
	route_counter_follow(qp->session, &route->route_counter, &out.trail,
			     qp_is_reliable(qp) ? &back.trail : NULL);
	return NULL;
}
