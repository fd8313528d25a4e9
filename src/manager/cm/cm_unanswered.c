/* Connection requests that a listener has had for long, and has not answered. */
#include "manager/cm/cm_private.h"
#include "util/os.h"

/* Returns NULL if it is on another fabric. */
static const struct cm_id *requester_of(struct cm *cm, const struct cm_id *passive)
{
	union ibv_gid wanted = gid_from_ip(&passive->destination);
	in_port_t port = passive->destination.in.sin_port;

	list_for_each(struct cm_id, id, cm_bucket(cm, port), bound_node) {
		union ibv_gid source = gid_from_ip(&id->source);

		if (id->state == CM_REQ_SENT && id->channel && id->source.in.sin_port == port &&
		    gid_equal(&source, &wanted))
			return id;
	}
	return NULL;
}

static void describe(struct cm *cm, const struct cm_id *active, const struct cm_id *passive)
{
	const struct process *owner =
		&cm->fabric->members[member_slot(passive->channel->member_id)].process;
	const union ip_address *far = active ? &passive->source : &passive->destination;
	union ibv_gid address = gid_from_ip(far);

	explain("%s", passive->is_unannounced
			      ? "listens, and has not read the request; call rdma_get_cm_event or "
				"rdma_get_request"
			      : "has read the request, and called neither rdma_accept nor "
				"rdma_reject");
	if (active)
		explain("rdma_connect of ID %u to %s port %u waits for process %d (%.16s): that %s",
			active->number, gid_to_text(&address).text, be16toh(far->in.sin_port),
			owner->pid, owner->name, explain_reason());
	else
		explain("a connection request from %s port %u waits for it: it %s",
			gid_to_text(&address).text, be16toh(far->in.sin_port), explain_reason());
}

bool cm_next_unanswered(struct cm *cm, uint32_t member_id, uint32_t *number)
{
	for (const struct cm_id *id; (id = table_next(&cm->ids, number));) {
		if (id->state != CM_REQ_RECEIVED || !id->channel ||
		    cm->now_ns - id->requested_ns < HANG_MS * NS_PER_MS)
			continue;

		const struct cm_id *active = requester_of(cm, id);

		if ((active || id->is_remote) &&
		    (active ? active : id)->channel->member_id == member_id) {
			describe(cm, active, id);
			return true;
		}
	}
	return false;
}
