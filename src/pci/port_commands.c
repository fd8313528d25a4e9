/* The commands for the port: its state, its addresses, its counters and its own agents. */
#include "abi/control_message.h"
#include "abi/identity.h"
#include "mlx5/capabilities.h"
#include "pci/commands.h"
#include "pci/port.h"

static int query_state(struct command *command)
{
	PUT(command->out, IS(admin_state, 0x78, 4, 1),
	    IS(state, 0x7c, 4, port_is_up(function_of(command->context))));
	return 0;
}

static int query_context(struct command *command)
{
	const struct function *function = function_of(command->context);

	query_ethernet_port(command);
	PUT(command->out + OUT_CONTEXT_AT, IS(mtu, 0x130, 16, function->settings.frame_bytes),
	    IS(qkey_violation_counter, 0x340, 16, function_port(function)->qkey_violations));
	return 0;
}

/* All that it sets is for an embedded switch, which there is not. The flow tables filter frames. */
static int modify_context(struct command *command)
{
	enum { IN_OTHER_VPORT = FIELD(0x40, 1) };

	return check_zero(command->in, IN_OTHER_VPORT);
}

static int set_address(struct command *command)
{
	enum { IN_ROCE_ADDRESS_INDEX = FIELD(0x40, 16) };
	struct function *function = function_of(command->context);
	uint32_t index = field_get(command->in, IN_ROCE_ADDRESS_INDEX);
	union ibv_gid gid;

	if (command->context->session->subnet)
		return refuse(-EOPNOTSUPP, "the port is InfiniBand");
	if (index >= GID_TABLE_SIZE)
		return bad_field(command->in, IN_ROCE_ADDRESS_INDEX, "and the table has %u entries",
				 GID_TABLE_SIZE);
	memcpy(&gid, command->in + OUT_CONTEXT_AT, sizeof(gid));
	function->settings.port.gids[index] = gid;
	port_publish(function);
	return 0;
}

static int query_pkey(struct command *command)
{
	enum { IN_PKEY_INDEX = FIELD(0x70, 16) };
	const struct session *session = command->context->session;
	uint32_t index = field_get(command->in, IN_PKEY_INDEX);

	if (index < fabric_link(session->fabric)->pkey_count)
		PUT(command->out,
		    IS(pkey, 0x90, 16,
		       identity_pkey(session->subnet, function_port(function_of(command->context)),
				     index)));
	return 0;
}

static int ask_own_agents(struct command *command)
{
	struct control_message message = { .code = CONTROL_GUEST_MAD, .length = MAD_BYTES };

	if (!command->context->session->subnet)
		return refuse(-EOPNOTSUPP, "the port is Ethernet");
	memcpy(message.mad_bytes, command->in + OUT_CONTEXT_AT, MAD_BYTES);

	int ret = session_call(command->context->session, &message, NULL, NULL);

	memcpy(command->out + OUT_CONTEXT_AT, message.mad_bytes, MAD_BYTES);
	return ret;
}

/* The fabric does not count frames apart from RDMA. */
static int query_traffic(struct command *command)
{
	struct traffic traffic;
	int ret = port_read_traffic(function_of(command->context), &traffic);

	PUT(command->out, IS(received_ib_unicast_packets, 0x180, 64, traffic.in_packets),
	    IS(received_ib_unicast_octets, 0x1c0, 64, traffic.in_bytes),
	    IS(transmitted_ib_unicast_packets, 0x200, 64, traffic.out_packets),
	    IS(transmitted_ib_unicast_octets, 0x240, 64, traffic.out_bytes));
	return ret;
}

/* ---- Queue counters. Each counts for the whole port, from when it was made or cleared. ---- */

static const struct {
	uint32_t field;
	enum counter counter; /* COUNTERS for what had no receive */
} queue_counts[] = {
	{ FIELD(0x180, 32), COUNTERS },		  { FIELD(0x1c0, 32), COUNT_OUT_OF_SEQUENCE },
	{ FIELD(0x200, 32), COUNT_DUPLICATE },	  { FIELD(0x240, 32), COUNT_RNR_NAK },
	{ FIELD(0x280, 32), COUNT_SEQUENCE_NAK }, { FIELD(0x300, 32), COUNT_TIMEOUT },
};

struct q_counter {
	struct fw_object object;
	uint64_t start[ARRAY_SIZE(queue_counts)];
};

/* `out` may be NULL. */
static void read_counts(struct fw_object *object, uint8_t *out, bool clears)
{
	struct q_counter *counter = container_of(object, struct q_counter, object);
	const struct port *port = function_port(function_of(object->context));

	for (size_t i = 0; i < ARRAY_SIZE(queue_counts); i++) {
		enum counter kind = queue_counts[i].counter;
		uint64_t count = kind == COUNTERS ? port->receive_drops : port->counters[kind];

		if (out)
			field_put(out, queue_counts[i].field, count - counter->start[i]);
		if (clears)
			counter->start[i] = count;
	}
}

static int allocate_q_counter(struct command *command)
{
	read_counts(command->object, NULL, true);
	return guest_give_number(command->object);
}

static int query_q_counter(struct command *command)
{
	enum { IN_CLEAR = FIELD(0xc0, 1) };

	read_counts(command->object, command->out, field_get(command->in, IN_CLEAR));
	return 0;
}

const struct command_entry port_commands[] = {
	{ 0x50d, "MAD_IFC", ask_own_agents, OUT_CONTEXT_AT + MAD_BYTES },
	{ 0x750, "QUERY_VPORT_STATE", query_state },
	{ 0x754, "QUERY_NIC_VPORT_CONTEXT", query_context },
	{ 0x755, "MODIFY_NIC_VPORT_CONTEXT", modify_context },
	{ 0x761, "SET_ROCE_ADDRESS", set_address },
	{ 0x765, "QUERY_HCA_VPORT_PKEY", query_pkey },
	{ 0x770, "QUERY_VPORT_COUNTER", query_traffic },
	{ 0x771, "ALLOC_Q_COUNTER", allocate_q_counter, 0, COMMAND_CREATE, FW_Q_COUNTER,
	  sizeof(struct q_counter) },
	{ 0x773, "QUERY_Q_COUNTER", query_q_counter, 0, COMMAND_QUERY, FW_Q_COUNTER,
	  .number_field = FIELD(0xf8, 8) },
	{ 0 },
};
