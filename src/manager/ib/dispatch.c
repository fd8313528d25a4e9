#include "manager/ib/dispatch.h"

#include "manager/ib/agents.h"
#include "manager/ib/builtin.h"
#include "manager/ib/links.h"
#include "manager/ib/pma.h"
#include "manager/ib/sma.h"
#include "manager/ib/traps.h"

int management_init(struct management *management, struct fabric *fabric, struct subnet *subnet)
{
	management->fabric = fabric;
	management->subnet = subnet;
	list_init(&management->arrivals);
	list_init(&management->traps);
	list_init(&management->groups);

	int ret = fabric->settings.sm == SM_BUILTIN ? builtin_start(management) : 0;

	for (uint32_t port = 1; port < subnet->port_end; port++)
		link_start(management, port);
	return ret;
}

void management_fini(struct management *management)
{
	builtin_retire(management);
	traps_forget(management);
	list_for_each(struct mad_arrival, arrival, &management->arrivals, node)
		free(arrival);
	table_fini(&management->agents);
}

void management_set_sm(struct management *management, uint32_t port, bool runs)
{
	uint8_t *info = subnet_port(management->subnet, port)->info;
	uint32_t others = field_get(info, PORT_CAPABILITIES) & ~(uint32_t)IBV_PORT_SM;

	builtin_retire(management);
	field_put(info, PORT_CAPABILITIES, others | (runs ? IBV_PORT_SM : 0));
	management_publish(management, port, 0);
	traps_local_change(management, port, false);
}

bool management_describe_node(struct management *management, struct subnet_node *node,
			      const char *description)
{
	if (!strncmp(node->description, description, NODE_DESCRIPTION_BYTES))
		return false;
	strncpy(node->description, description, NODE_DESCRIPTION_BYTES);
	for (uint32_t number = 1; number <= node_port_count(node); number++)
		traps_local_change(management, node_port(node, number), true);
	return true;
}

static void dispatch(struct management *management, const struct mad_address *address, uint8_t *mad)
{
	bool is_asked = mad_is_get_or_set(mad), is_smp = mad_is_smp(mad);
	int status = STATUS_BAD_ATTRIBUTE;

	if (field_get(mad, MAD_BASE_VERSION) != 1 ||
	    (is_smp && is_asked && !sma_admits(management, address, mad)))
		return;
	if (is_smp && field_get(mad, MAD_METHOD) == METHOD_TRAP_REPRESS &&
	    traps_repress(management, address->port, mad))
		return;
	if (is_asked && is_smp && field_get(mad, MAD_ATTRIBUTE) != SMP_SM_INFO)
		status = sma_answer(management, address, mad);
	else if (is_asked && field_get(mad, MAD_CLASS) == CLASS_PERFORMANCE)
		status = pma_answer(management->subnet, address->port, mad);
	else if (agents_receive(management, address, mad) || !is_asked)
		return;
	else if (is_smp && builtin_describe(management, address->port, mad + SMP_DATA))
		status = 0;
	mad_turn(mad, (uint32_t)status);
	mad_transmit(management, address, mad);
	if (management->restarting)
		link_restart(management, management->restarting);
	management->restarting = 0;
}

uint64_t management_advance(struct management *management, uint64_t now_ns)
{
	uint64_t deadline_ns;

	management->now_ns = now_ns;
	do {
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses list_remove()'s effect */
		list_for_each(struct mad_arrival, arrival, &management->arrivals, node) {
			list_remove(&arrival->node);
			dispatch(management, &arrival->address, arrival->mad);
			free(arrival);
		}
		deadline_ns = min_u64(agents_advance(management), traps_advance(management));
	} while (!list_empty(&management->arrivals));
	return deadline_ns;
}
