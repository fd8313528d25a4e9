/* What injected faults do to IDs. */
#include "manager/cm/cm_private.h"

#include "abi/injection_match.h"

bool cm_meets_fault(struct cm *cm, struct cm_id *id)
{
	struct fabric *fabric = cm->fabric;

	if (!(fabric->debug_flags & DEBUG_FAULTS))
		return false;

	uint16_t far_port = id->is_remote && !cm->management && !fabric_is_cluster(fabric)
				    ? 0
				    : fabric_find_port(fabric, &id->dgid);
	const struct cm_id *listener =
		far_port || cm->management
			? cm_find_listener(cm, id->port_space, id->is_datagram, &id->destination,
					   fabric_is_cluster(fabric) ? far_port : 0)
			: NULL;
	struct fault_context fault_context = {
		{ injection_party(fabric, id->channel->member_id, id->port, 0),
		  injection_party(fabric, listener ? listener->channel->member_id : 0, far_port,
				  0) },
		2,
		OPERATIONS,
		.draw = id->channel->draws
	};
	bool is_silent = fabric_port(fabric, id->port)->is_cut ||
			 (far_port && (fabric_port(fabric, far_port)->is_cut ||
				       ports_are_split(fabric, id->port, far_port))) ||
			 injection_strikes(fabric, INJECT_CM_TIMEOUT, &fault_context);
	bool is_rejected =
		!is_silent && injection_strikes(fabric, INJECT_CM_REJECT, &fault_context);

	id->channel->draws = fault_context.draw;
	if (!is_silent && !is_rejected)
		return false;
	cm_enter(cm, id, CM_FAILED);
	if (is_silent || id->is_datagram)
		cm_event_queue(id, CM_EVENT_UNREACHABLE, is_silent ? -ETIMEDOUT : SIDR_REJECTED);
	else
		cm_event_queue(id, CM_EVENT_REJECTED, cm->protocol->rejection);
	return true;
}

void cm_report_removal(struct cm *cm, uint32_t device)
{
	table_for_each(struct cm_id, id, &cm->ids)
		if (id->port && port_id_device(id->port) == device)
			cm_event_queue(id, CM_EVENT_DEVICE_REMOVAL, 0);
}
