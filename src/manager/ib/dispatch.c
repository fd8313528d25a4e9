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

void management_set_services(struct management *management, uint32_t port, uint32_t capabilities)
{
	enum {
		SERVICES =
			IBV_PORT_SNMP_TUNNEL_SUP | IBV_PORT_DEVICE_MGMT_SUP | IBV_PORT_BOOT_MGMT_SUP
	};
	uint8_t *info = subnet_port(management->subnet, port)->info;
	uint32_t old = field_get(info, PORT_CAPABILITIES), changed = old ^ capabilities;

	field_put(info, PORT_CAPABILITIES, old ^ (changed & SERVICES));
	if (changed & IBV_PORT_SM)
		management_set_sm(management, port, capabilities & IBV_PORT_SM);
	else if (changed & SERVICES)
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

/* Returns its status, or -1 for what the agents of the node itself do not answer. */
static int answer(struct management *management, const struct mad_address *address, uint8_t *mad)
{
	if (!mad_is_get_or_set(mad))
		return -1;
	if (mad_is_smp(mad) && field_get(mad, MAD_ATTRIBUTE) != SMP_SM_INFO)
		return sma_answer(management, address, mad);
	return field_get(mad, MAD_CLASS) == CLASS_PERFORMANCE
		       ? pma_answer(management->subnet, address->port, mad)
		       : -1;
}

static void restart_if_asked(struct management *management)
{
	if (management->restarting)
		link_restart(management, management->restarting);
	management->restarting = 0;
}

static bool represses(struct management *management, uint32_t port, const uint8_t *mad)
{
	return mad_is_smp(mad) && field_get(mad, MAD_METHOD) == METHOD_TRAP_REPRESS &&
	       traps_repress(management, port, mad);
}

void management_answer_own(struct management *management, uint32_t port, uint8_t *mad)
{
	int status = answer(management, &(struct mad_address){ port, port }, mad);

	if (!represses(management, port, mad))
		mad_turn(mad, status < 0 ? STATUS_BAD_ATTRIBUTE : (uint32_t)status);
	restart_if_asked(management);
}

static bool is_for_guest(const struct management *management, uint32_t port, const uint8_t *mad)
{
	bool is_for_builtin = management->builtin_port && !mad_is_response(mad) &&
			      (field_get(mad, MAD_CLASS) == CLASS_SA ||
			       (mad_is_smp(mad) && port == management->builtin_port));

	return !is_for_builtin &&
	       port_has_guest(management->fabric,
			      subnet_end(management->subnet, port)->adapter_port);
}

/* Its kernel takes the last step of a directed route itself. */
static void give_to_guest(struct management *management, const struct mad_address *address,
			  uint8_t *mad)
{
	if (field_get(mad, MAD_CLASS) == CLASS_SMP_DIRECTED && field_get(mad, SMP_HOP_COUNT))
		field_put(mad, SMP_HOP_POINTER,
			  field_get(mad, SMP_IS_RETURNING) ?: field_get(mad, SMP_HOP_COUNT));
	management->give_to_guest(management, address, mad);
}

static void dispatch(struct management *management, const struct mad_address *address, uint8_t *mad)
{
	bool is_asked = mad_is_get_or_set(mad), is_smp = mad_is_smp(mad);

	if (field_get(mad, MAD_BASE_VERSION) != 1 ||
	    (is_smp && is_asked && !sma_admits(management, address, mad)) ||
	    represses(management, address->port, mad))
		return;

	int status = answer(management, address, mad);

	if (status < 0 && is_for_guest(management, address->port, mad)) {
		give_to_guest(management, address, mad);
		return;
	}
	if (status < 0 && (agents_receive(management, address, mad) || !is_asked))
		return;
	if (status < 0)
		status = is_smp && builtin_describe(management, address->port, mad + SMP_DATA)
				 ? 0
				 : STATUS_BAD_ATTRIBUTE;
	mad_turn(mad, (uint32_t)status);
	mad_transmit(management, address, mad);
	restart_if_asked(management);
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
