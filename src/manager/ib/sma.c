#include "manager/ib/sma.h"

#include "manager/ib/traps.h"
#include "util/os.h"

#define PKEYS_IN_BLOCK 32
#define MLIDS_IN_BLOCK 32
#define SL_MAP_OF_ALL_EXITS (1U << 16)
#define SL_MAP_OF_ALL_ENTRIES (1U << 17)

struct smp_call {
	struct management *management;
	struct subnet *subnet;
	struct subnet_node *node;
	const struct mad_address *address;
	uint32_t modifier;
	bool is_set, knows_m_key;
	uint8_t *data;
};

static bool knows_m_key(const uint8_t *info, const uint8_t *smp)
{
	uint64_t key = field_get64(info, PORT_M_KEY);

	return !key || key == field_get64(smp, SMP_M_KEY);
}

/* IBTA 14.2.4. A lease runs from a bad key until a good one, and at its end the key can be read. */
bool sma_admits(struct management *management, const struct mad_address *address,
		const uint8_t *smp)
{
	uint8_t *info = subnet_port(management->subnet, address->port)->info;
	struct subnet_end *end = subnet_end(management->subnet, address->port);
	uint32_t lease_s = field_get(info, PORT_M_KEY_LEASE_S);

	if (end->lease_end_ns && end->lease_end_ns <= management->now_ns)
		field_put(info, PORT_M_KEY_PROTECTION, 0);
	if (knows_m_key(info, smp)) {
		end->lease_end_ns = 0;
		return true;
	}
	if (field_get(smp, MAD_METHOD) == METHOD_GET && field_get(info, PORT_M_KEY_PROTECTION) < 2)
		return true;
	if (lease_s && !end->lease_end_ns)
		end->lease_end_ns = management->now_ns + lease_s * NS_PER_S;
	traps_bad_m_key(management, address, smp);
	return false;
}

/* For an attribute that is kept as it is sent. */
static int keep(struct smp_call *call, void *kept, size_t length, uint32_t changes)
{
	if (call->is_set && memcmp(kept, call->data, length) != 0) {
		memcpy(kept, call->data, length);
		management_publish(call->management, call->address->port, changes);
	}
	memset(call->data, 0, SMP_DATA_BYTES);
	memcpy(call->data, kept, length);
	return 0;
}

/* Returns 0 for no such port. To an adapter, port 0 is the one that was asked. */
static uint32_t named_port(const struct smp_call *call, uint32_t number)
{
	return number || node_is_switch(call->node) ? node_port(call->node, number)
						    : call->address->port;
}

static int node_description(struct smp_call *call)
{
	return keep(call, call->node->description, NODE_DESCRIPTION_BYTES, 0);
}

void sma_describe_node(const struct subnet *subnet, uint32_t port, uint32_t entry, uint8_t *info)
{
	memcpy(info, subnet_node_of(subnet, port)->info, NODE_INFO_BYTES);
	field_put(info, NODE_PORT_GUID, be64toh(subnet_end(subnet, port)->guids[0]));
	field_put(info, NODE_LOCAL_PORT, subnet_port(subnet, entry)->number);
}

static int node_info(struct smp_call *call)
{
	memset(call->data, 0, SMP_DATA_BYTES);
	sma_describe_node(call->subnet, call->address->port, call->address->entry, call->data);
	return 0;
}

static int switch_info(struct smp_call *call)
{
	uint8_t info[SWITCH_INFO_BYTES];

	memcpy(info, call->node->switch_info, sizeof(info));
	field_copy(info, call->data, SWITCH_TOP_LID);
	field_copy(info, call->data, SWITCH_DEFAULT_PORTS);
	field_copy(info, call->data, SWITCH_LIFETIME);
	if (field_get(call->data, SWITCH_PORT_CHANGED))
		field_put(info, SWITCH_PORT_CHANGED, 0);
	memcpy(call->data, info, sizeof(info));
	if (call->is_set && field_get(info, SWITCH_TOP_LID) >= LID_MULTICAST)
		return STATUS_BAD_VALUE;
	return keep(call, call->node->switch_info, sizeof(info), 0);
}

static int guid_info(struct smp_call *call)
{
	__be64 *guids = subnet_end(call->subnet, call->address->port)->guids;

	memcpy(call->data, guids, sizeof(*guids)); /* the first is the port's own for good */
	return call->modifier
		       ? STATUS_BAD_VALUE
		       : keep(call, guids, GUID_TABLE_SIZE * sizeof(*guids), 1U << CHANGE_GID);
}

static int port_info(struct smp_call *call)
{
	uint32_t port = named_port(call, call->modifier & 0xffff);

	if (!port)
		return STATUS_BAD_VALUE;

	int status = call->is_set ? sma_set_port_info(call->management, port, call->data) : 0;

	subnet_describe_port(call->subnet, port, call->data);
	field_put(call->data, PORT_LOCAL_PORT,
		  subnet_port(call->subnet, call->address->entry)->number);
	if (!call->knows_m_key && field_get(call->data, PORT_M_KEY_PROTECTION))
		field_put(call->data, PORT_M_KEY, 0);
	if (call->management->restarting && subnet_port(call->subnet, port)->peer)
		field_put(call->data, PORT_STATE, IBV_PORT_DOWN);
	return status;
}

/* Switches do not enforce partitions, so only their port 0 has a table. */
static int pkey_table(struct smp_call *call)
{
	size_t first = (size_t)(call->modifier & 0xffff) * PKEYS_IN_BLOCK;

	if (first >= PKEY_TABLE_SIZE || (node_is_switch(call->node) && call->modifier >> 16))
		return STATUS_BAD_VALUE;
	return keep(call, &subnet_end(call->subnet, call->address->port)->pkeys[first],
		    SMP_DATA_BYTES, 1U << CHANGE_PKEY);
}

static int sl_to_vl(struct smp_call *call)
{
	bool is_switch = node_is_switch(call->node);
	uint32_t modifier = is_switch ? call->modifier : 0, entry = modifier >> 8 & 0xff;
	uint32_t exit = named_port(call, modifier & 0xff), last = node_port_count(call->node);

	if (!exit || entry > last)
		return STATUS_BAD_VALUE;
	for (uint32_t in = 0; call->is_set && in <= last; in++)
		for (uint32_t out = 0; out <= last; out++)
			if ((in == entry || modifier & SL_MAP_OF_ALL_ENTRIES) &&
			    (call->node->port_base + out == exit ||
			     (out && modifier & SL_MAP_OF_ALL_EXITS)))
				sl_map_set(call->subnet, call->node->port_base + out, in,
					   call->data);
	if (call->is_set)
		management_publish(call->management, exit, 0);
	sl_map_get(call->subnet, exit, entry, call->data);
	return 0;
}

static int vl_arbitration(struct smp_call *call)
{
	uint32_t port = named_port(call, node_is_switch(call->node) ? call->modifier & 0xffff : 0);
	uint32_t block = call->modifier >> 16;

	if (!port || (block != 1 && block != 3))
		return STATUS_BAD_VALUE;
	return keep(call, subnet_port(call->subnet, port)->arbitration[block / 2],
		    ARBITRATION_BYTES, 0);
}

static void invert(uint8_t *data)
{
	for (size_t i = 0; i < SMP_DATA_BYTES; i++)
		data[i] = (uint8_t)~data[i];
}

static int unicast_table(struct smp_call *call)
{
	size_t first = (size_t)call->modifier * SMP_DATA_BYTES;

	if (first >= LID_MULTICAST)
		return STATUS_BAD_VALUE;
	invert(call->data);
	keep(call, &subnet_tables(call->subnet, call->node)->inverted_exits[first], SMP_DATA_BYTES,
	     0);
	invert(call->data);
	return 0;
}

static int multicast_table(struct smp_call *call)
{
	uint32_t first = (call->modifier & 0x1ff) * MLIDS_IN_BLOCK, position = call->modifier >> 28;

	if (first >= MLID_COUNT || position > node_port_count(call->node) / 16)
		return STATUS_BAD_VALUE;
	for (size_t i = 0; i < MLIDS_IN_BLOCK; i++) {
		__be16 *exits = &subnet_tables(call->subnet, call->node)
					 ->multicast_exits[first + i][position];

		if (call->is_set)
			memcpy(exits, call->data + i * sizeof(*exits), sizeof(*exits));
		memcpy(call->data + i * sizeof(*exits), exits, sizeof(*exits));
	}
	return 0;
}

static int fdr10_info(struct smp_call *call)
{
	uint32_t port = named_port(call, call->modifier & 0xffff);
	uint8_t *info = subnet_port(call->subnet, port)->info,
		given[sizeof((struct subnet_port){ 0 }.info)];

	if (!port)
		return STATUS_BAD_VALUE;
	memcpy(given + PORT_INFO_BYTES, call->data, FDR10_INFO_BYTES);
	if (call->is_set)
		field_put(info, PORT_FDR10_ENABLED,
			  field_get(given, PORT_FDR10_ENABLED) &
				  field_get(info, PORT_FDR10_SUPPORTED));
	call->is_set = false;
	return keep(call, info + PORT_INFO_BYTES, FDR10_INFO_BYTES, 0);
}

static const struct {
	enum mad_attribute id;
	bool is_read_only, is_of_switches;
	int (*handle)(struct smp_call *call);
} attributes[] = {
	{ SMP_PORT_INFO, .handle = port_info },
	{ SMP_UNICAST_TABLE, .is_of_switches = true, .handle = unicast_table },
	{ SMP_NODE_INFO, .is_read_only = true, .handle = node_info },
	{ SMP_NODE_DESCRIPTION, .is_read_only = true, .handle = node_description },
	{ SMP_SWITCH_INFO, .is_of_switches = true, .handle = switch_info },
	{ SMP_GUID_INFO, .handle = guid_info },
	{ SMP_PKEY_TABLE, .handle = pkey_table },
	{ SMP_SL_TO_VL, .handle = sl_to_vl },
	{ SMP_VL_ARBITRATION, .handle = vl_arbitration },
	{ SMP_MULTICAST_TABLE, .is_of_switches = true, .handle = multicast_table },
	{ SMP_FDR10_INFO, .handle = fdr10_info },
};

int sma_answer(struct management *management, const struct mad_address *address, uint8_t *smp)
{
	struct subnet *subnet = management->subnet;
	struct smp_call call = { management,
				 subnet,
				 subnet_node_of(subnet, address->port),
				 address,
				 field_get(smp, MAD_MODIFIER),
				 field_get(smp, MAD_METHOD) == METHOD_SET,
				 knows_m_key(subnet_port(subnet, address->port)->info, smp),
				 smp + SMP_DATA };

	if (field_get(smp, MAD_CLASS_VERSION) != 1)
		return STATUS_BAD_VERSION;
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++)
		if (attributes[i].id == field_get(smp, MAD_ATTRIBUTE) &&
		    !(attributes[i].is_read_only && call.is_set) &&
		    (!attributes[i].is_of_switches || node_is_switch(call.node)))
			return attributes[i].handle(&call);
	return STATUS_BAD_ATTRIBUTE;
}
