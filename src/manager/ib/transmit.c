/* A management datagram's way from one end port to another. */
#include "ipc/capture_feed.h"
#include "manager/ib/management.h"

#define OWN_QKEY 0x80000000

/* IBTA 14.2.2. The route may have a part by LID before its directed part, and one after. */
static bool direct(const struct subnet *subnet, struct trace *trace, uint32_t dlid, uint8_t *mad)
{
	bool returns = field_get(mad, SMP_IS_RETURNING);
	uint32_t count = field_get(mad, SMP_HOP_COUNT);
	uint32_t last_lid = field_get(mad, returns ? SMP_DR_SLID : SMP_DR_DLID);

	if (count >= MAX_HOPS ||
	    (field_get(mad, returns ? SMP_DR_DLID : SMP_DR_SLID) != LID_PERMISSIVE &&
	     dlid != LID_PERMISSIVE && !trace_to_lid(subnet, trace, dlid, SL_MANAGEMENT)))
		return false;
	for (uint32_t hop = 1; hop <= count; hop++) {
		if (!trace_step(subnet, trace,
				returns ? mad[SMP_RETURN_PATH + count + 1 - hop]
					: mad[SMP_PATH + hop],
				SL_MANAGEMENT))
			return false;
		if (!returns)
			mad[SMP_RETURN_PATH + hop] = subnet_port(subnet, trace->entry)->number;
	}
	field_put(mad, SMP_HOP_POINTER, returns ? 0 : count + 1);
	if (last_lid != LID_PERMISSIVE)
		return trace_to_lid(subnet, trace, last_lid, SL_MANAGEMENT);

	const struct subnet_node *node = subnet_node_of(subnet, trace->entry);

	trace->end = node_is_switch(node) ? node->port_base : trace->entry;
	return true;
}

/* The checks of QP1, which is in every partition of its port. */
static bool admit(struct management *management, const struct mad_address *sent,
		  struct mad_address *got)
{
	struct subnet *subnet = management->subnet;
	uint16_t pkey = subnet_pkey(subnet, sent->port, sent->pkey_index);
	int pkey_index = subnet_match_pkey(subnet, got->port, pkey);
	int gid_index =
		sent->way.lacks_grh ? 0 : subnet_find_gid(subnet, got->port, &sent->way.dgid);

	if (sent->qpn != 1 || gid_index < 0)
		return false;
	/* A port can always reach its own agents. */
	if ((pkey_index < 0 && got->port != sent->port) || !(sent->qkey & OWN_QKEY)) {
		subnet_report(management->fabric, subnet,
			      &(struct violation){
				      got->port, pkey_index < 0 ? VIOLATION_P_KEY : VIOLATION_Q_KEY,
				      pkey_index < 0 ? pkey : sent->qkey, got->way.dlid,
				      got->way.sl, 1, 1 });
		return false;
	}
	got->pkey_index = pkey_index < 0 ? sent->pkey_index : (uint16_t)pkey_index;
	got->gid_index = (uint8_t)gid_index;
	got->qpn = 1;
	got->qkey = GSI_QKEY;
	got->way.dgid = subnet_gid(subnet, sent->port, sent->gid_index);
	return true;
}

/* A directed one is shown as it arrives, with its way back filled in. */
static void show(struct management *management, const struct mad_address *address,
		 const uint8_t *mad)
{
	const struct subnet *subnet = management->subnet;
	bool is_directed = field_get(mad, MAD_CLASS) == CLASS_SMP_DIRECTED;
	struct address way = address->way;

	way.sgid = subnet_gid(subnet, address->port, address->gid_index);
	way.lacks_grh |= mad_is_smp(mad);
	capture_send_mad(management->fabric, &way,
			 (uint16_t)(is_directed ? LID_PERMISSIVE
						: subnet_lid(subnet, address->port, way.path_bits)),
			 mad_is_smp(mad) ? DEFAULT_PKEY
					 : subnet_pkey(subnet, address->port, address->pkey_index),
			 mad);
}

static bool is_split(const struct management *management, uint32_t from, uint32_t to)
{
	uint16_t first = subnet_end(management->subnet, from)->adapter_port;
	uint16_t second = subnet_end(management->subnet, to)->adapter_port;

	return first && second && ports_are_split(management->fabric, first, second);
}

void mad_transmit(struct management *management, const struct mad_address *address,
		  const uint8_t mad[MAD_BYTES])
{
	struct subnet *subnet = management->subnet;
	struct mad_arrival *arrival = malloc(sizeof(*arrival));
	uint32_t class = field_get(mad, MAD_CLASS), dlid = address->way.dlid;
	uint32_t slid = subnet_lid(subnet, address->port, address->way.path_bits);
	struct trace trace;

	if (!arrival)
		return;
	memcpy(arrival->mad, mad, MAD_BYTES);
	trace_begin(&trace, address->port);
	if (class == CLASS_SMP_DIRECTED) {
		slid = LID_PERMISSIVE;
		if (!direct(subnet, &trace, dlid, arrival->mad))
			trace.end = 0;
	} else if (class == CLASS_SA && management->builtin_port &&
		   subnet_has_lid(subnet, management->builtin_port, dlid)) {
		/* The built-in administrator is at every port, so that no cut link hides it. */
		trace.end = address->port;
		slid = dlid;
	} else {
		trace_to_lid(subnet, &trace, dlid,
			     class == CLASS_SMP ? SL_MANAGEMENT : address->way.sl % SERVICE_LEVELS);
	}
	trace_count(subnet, &trace, MAD_BYTES);
	if (capture_is_on(management->fabric))
		show(management, address, arrival->mad);
	arrival->address = (struct mad_address){ trace.end, trace.entry, .way = address->way };
	arrival->address.way.dlid = (uint16_t)slid;
	arrival->address.way.path_bits = subnet_path_bits(subnet, trace.end, dlid);
	if (trace.end && !is_split(management, address->port, trace.end) &&
	    (mad_is_smp(mad) || admit(management, address, &arrival->address)))
		list_append(&management->arrivals, &arrival->node);
	else
		free(arrival);
}
