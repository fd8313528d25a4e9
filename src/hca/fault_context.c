#include "hca/fault_context.h"

#include "abi/injection_match.h"
#include "abi/trace.h"

static uint16_t find_far_port(const struct qp *qp, const struct address *address)
{
	struct trace trace;

	if (!qp->session->subnet)
		return fabric_find_port(qp->session->fabric, &address->dgid);
	return !lid_is_multicast(address->dlid) &&
			       trace_route(
				       qp->session->subnet, &trace,
				       fabric_subnet_port(qp->session->fabric, qp->record->port),
				       address->dlid, address->sl)
		       ? subnet_end(qp->session->subnet, trace.end)->adapter_port
		       : 0;
}

struct fault_context fault_context_of(const struct qp *qp, const struct address *address,
				      uint32_t far_qpn, uint32_t operation, uint32_t draws)
{
	struct fabric *fabric = qp->session->fabric;
	uint16_t far_port = qp->type == IBV_QPT_RAW_PACKET ? 0 : find_far_port(qp, address);

	return (struct fault_context){
		{ injection_party(fabric, qp->session->id, qp->record->port, qp->qpn),
		  injection_party(fabric, far_port ? fabric_qpn_owner(fabric, far_qpn) : 0,
				  far_port, far_qpn) },
		far_port ? 2 : 1,
		operation,
		.draw = (uint64_t)qp->index << 32 | draws
	};
}

bool fault_context_is_cut(struct session *session, const struct fault_context *fault_context)
{
	for (const struct party *end = fault_context->ends;
	     end < fault_context->ends + fault_context->end_count; end++)
		if (end->port_number &&
		    fabric_port(session->fabric, port_id((uint32_t)end->device, end->port_number))
			    ->is_cut)
			return true;
	return fault_context_far_port(fault_context) &&
	       ports_are_split(session->fabric, host_first_port(session->fabric, session->host),
			       fault_context_far_port(fault_context));
}
