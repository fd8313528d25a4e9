#include "manager/ib/links.h"

#include "manager/ib/traps.h"

static void set_state(struct management *management, uint32_t port, enum ibv_port_state state)
{
	field_put(subnet_port(management->subnet, port)->info, PORT_STATE, state);
	management_publish(management, port, 0);
}

static bool is_disabled(const struct subnet_port *port)
{
	return field_get(port->info, PORT_PHYSICAL_STATE) == PHYSICAL_DISABLED;
}

/* Both ends change before either sends its trap, which may have to cross the link. */
static void change(struct management *management, uint32_t port, enum ibv_port_state state)
{
	struct subnet *subnet = management->subnet;
	const uint32_t ends[] = { port, subnet_port(subnet, port)->peer };

	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		struct subnet_port *end = subnet_port(subnet, ends[i]);

		if (!is_disabled(end))
			field_put(end->info, PORT_PHYSICAL_STATE,
				  state == IBV_PORT_DOWN ? PHYSICAL_POLLING : PHYSICAL_UP);
		end->counters[PORT_LINK_DOWNS] += state == IBV_PORT_DOWN;
		set_state(management, ends[i], state);
	}
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		struct subnet_node *node = subnet_node_of(subnet, ends[i]);

		if (!node_is_switch(node))
			continue;
		field_put(node->switch_info, SWITCH_PORT_CHANGED, 1);
		traps_link_change(management, node->port_base);
	}
}

void link_start(struct management *management, uint32_t port)
{
	struct subnet_port *own = subnet_port(management->subnet, port);
	struct subnet_port *peer = subnet_port(management->subnet, own->peer);

	if (own->peer && field_get(own->info, PORT_STATE) == IBV_PORT_DOWN && !own->is_cut &&
	    !peer->is_cut && !is_disabled(own) && !is_disabled(peer) &&
	    link_rate_agree(own->info, peer->info) && link_rate_agree(peer->info, own->info))
		change(management, port,
		       management->builtin_port ? IBV_PORT_ACTIVE : IBV_PORT_INIT);
}

void link_restart(struct management *management, uint32_t port)
{
	if (!subnet_port(management->subnet, port)->peer)
		return;
	if (subnet_get(management->subnet, port, PORT_STATE) != IBV_PORT_DOWN)
		change(management, port, IBV_PORT_DOWN);
	link_start(management, port);
}

void link_cut(struct management *management, uint32_t port, bool is_cut)
{
	struct subnet_port *end = subnet_port(management->subnet, port);

	for (int i = 0; i < 2; i++, end = subnet_port(management->subnet, end->peer)) {
		end->is_cut = is_cut;
		if (!is_cut && is_disabled(end))
			field_put(end->info, PORT_PHYSICAL_STATE, PHYSICAL_POLLING);
	}
	(is_cut ? link_restart : link_start)(management, port);
}
