#include "abi/identity.h"

struct node_facts identity_node(const struct subnet *subnet, const struct device *device)
{
	struct node_facts facts = { 0 };

	if (subnet) {
		memcpy(facts.info, subnet_node_of(subnet, device->ports[0].subnet_port)->info,
		       sizeof(facts.info));
		return facts;
	}
	field_put(facts.info, NODE_SYSTEM_GUID, be64toh(device->guid));
	field_put(facts.info, NODE_VENDOR_ID, VENDOR_ID);
	field_put(facts.info, NODE_DEVICE_ID, PART_ID);
	return facts;
}

struct port_facts identity_port(const struct fabric *fabric, const struct subnet *subnet,
				const struct port *port)
{
	struct port_facts facts = { 0 };
	uint8_t *info = facts.info;

	if (subnet) {
		memcpy(info, subnet_port(subnet, port->subnet_port)->info, sizeof(facts.info));
		subnet_describe_port(subnet, port->subnet_port, info);
		return facts;
	}
	link_rate_offer(info, (struct link_rate){ 4, EDR });
	field_put(info, PORT_STATE, port->state);
	field_put(info, PORT_PHYSICAL_STATE,
		  port->state == IBV_PORT_ACTIVE ? PHYSICAL_UP : PHYSICAL_DISABLED);
	field_put(info, PORT_MTU, port->mtu);
	field_put(info, PORT_VL_CAPABILITY, 1);
	field_put(info, PORT_CAPABILITIES, fabric_link(fabric)->port_capabilities);
	field_put_count(info, PORT_P_KEY_VIOLATIONS, port->counters[COUNT_BAD_PKEY]);
	field_put_count(info, PORT_Q_KEY_VIOLATIONS, port->qkey_violations);
	return facts;
}

uint16_t identity_pkey(const struct subnet *subnet, const struct port *port, uint32_t index)
{
	return subnet ? subnet_pkey(subnet, port->subnet_port, index) : DEFAULT_PKEY;
}
