#include "manager/ib/builtin.h"

#include "manager/ib/agents.h"

enum { SM_GUID = FIELD(0, 64), SM_STATE = FIELD(164, 4), SM_MASTER = 3 };

/* Ports keep the LIDs that the topology gave them, and the rest get the lowest that are free. */
static int give_lids(struct subnet *subnet)
{
	bool *is_taken = calloc(LID_MULTICAST + 1, sizeof(*is_taken));
	uint32_t next = 1;

	if (!is_taken)
		return -ENOMEM;
	subnet_for_each_end(end, subnet) {
		struct range lids = subnet_lids(subnet, end->port);

		memset(is_taken + lids.start, true, range_length(lids));
	}
	subnet_for_each_end(end, subnet) {
		struct subnet_port *port = subnet_port(subnet, end->port);

		if (field_get(port->info, PORT_LID) || (port->number && !port->peer))
			continue;
		while (is_taken[next])
			next++;
		field_put(port->info, PORT_LMC, 0);
		field_put(port->info, PORT_LID, next < LID_MULTICAST ? next++ : 0);
	}
	free(is_taken);
	return 0;
}

int builtin_start(struct management *management)
{
	struct subnet *subnet = management->subnet;
	int ret = give_lids(subnet);

	if (ret || (ret = builtin_route(subnet)))
		return ret;

	/* It seems to run on the first switch, or else on the first port that has a LID. */
	subnet_for_each_end(end, subnet)
		if (subnet_get(subnet, end->port, PORT_LID) &&
		    (!management->builtin_port ||
		     (!subnet_port(subnet, end->port)->number &&
		      subnet_port(subnet, management->builtin_port)->number)))
			management->builtin_port = end->port;
	if (!management->builtin_port)
		return 0;
	subnet_for_each_end(end, subnet) {
		struct subnet_port *port = subnet_port(subnet, end->port);

		field_put(port->info, PORT_SM_LID,
			  subnet_get(subnet, management->builtin_port, PORT_LID));
		if (!port->number)
			field_put(port->info, PORT_STATE, IBV_PORT_ACTIVE);
	}
	management->administrator =
		(struct mad_agent){ .class = CLASS_SA,
				    .class_version = SA_VERSION,
				    .methods = { 1U << METHOD_GET | 1U << METHOD_SET |
						 1U << METHOD_GET_TABLE | 1U << METHOD_DELETE },
				    .has_rmpp = true,
				    .receive = builtin_administer };
	return agent_register(management, &management->administrator);
}

void builtin_retire(struct management *management)
{
	if (!management->builtin_port)
		return;
	management->builtin_port = 0;
	agent_unregister(management, &management->administrator);
	builtin_forget_groups(management);
}

int builtin_add_pkey(struct management *management, uint32_t port, uint16_t pkey)
{
	__be16 *pkeys = subnet_end(management->subnet, port)->pkeys;

	if (subnet_find_partition(management->subnet, port, pkey) >= 0)
		return 0;
	if (!management->builtin_port)
		return -EPERM;
	for (uint32_t i = 0; i < PKEY_TABLE_SIZE; i++) {
		if (!pkeys[i]) {
			pkeys[i] = htobe16(pkey | PKEY_FULL_MEMBER);
			management_publish(management, port, 1U << CHANGE_PKEY);
			return 0;
		}
	}
	return -ENOSPC;
}

bool builtin_describe(const struct management *management, uint32_t port, uint8_t *info)
{
	if (port != management->builtin_port)
		return false;
	memset(info, 0, SMP_DATA_BYTES);
	field_put(info, SM_GUID, be64toh(subnet_end(management->subnet, port)->guids[0]));
	field_put(info, SM_STATE, SM_MASTER);
	return true;
}
