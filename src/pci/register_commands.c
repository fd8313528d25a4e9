/* ACCESS_REG, and the registers of the port. */
#include "abi/identity.h"
#include "mlx5/capabilities.h"
#include "pci/commands.h"
#include "pci/eq.h"
#include "pci/port.h"
#include "proto/bth.h"

#include <linux/if_ether.h>

enum { IN_REGISTER_ID = FIELD(0x50, 16) };

/* `given` is NULL for a read. `out` begins with the word that says which port is meant. */
typedef int register_handler(struct function *function, const uint8_t *given, uint8_t *out);

/* A frame's length, as a driver gives it, has room for a VLAN tag and for the FCS. */
static int access_mtu(struct function *function, const uint8_t *given, uint8_t *out)
{
	enum {
		PMTU_ADMIN_MTU = FIELD(0x40, 16),
		OVERHEAD = ETH_HLEN + VLAN_TAG_BYTES + ETH_FCS_LEN
	};
	struct function_settings *settings = &function->settings;

	if (given && field_get(given, PMTU_ADMIN_MTU) > MAX_FRAME_BYTES)
		return bad_field(given, PMTU_ADMIN_MTU, "above the limit of %u", MAX_FRAME_BYTES);
	if (given) {
		settings->frame_bytes = field_get(given, PMTU_ADMIN_MTU);
		for (settings->port.mtu = IBV_MTU_4096;
		     settings->port.mtu > IBV_MTU_256 &&
		     (1U << mtu_shift(settings->port.mtu)) + ROCE_OVERHEAD_BYTES + OVERHEAD >
			     settings->frame_bytes;)
			settings->port.mtu--;
		port_publish(function);
	}

	/* On InfiniBand the subnet manager sets it. */
	bool is_subnets = function_session(function)->subnet;
	uint32_t bytes = is_subnets ? 1U << mtu_shift(function_port(function)->mtu) : settings->frame_bytes ?: ETH_DATA_LEN + OVERHEAD;

	PUT(out,
	    IS(max_mtu, 0x20, 16, is_subnets ? 1U << mtu_shift(IBV_MTU_4096) : MAX_FRAME_BYTES),
	    IS(admin_mtu, 0x40, 16, bytes), IS(oper_mtu, 0x60, 16, bytes));
	return 0;
}

static int access_speed(struct function *function, const uint8_t *given, uint8_t *out)
{
	enum { PTYS_ETH_PROTO_ADMIN = FIELD(0xc0, 32), COPPER_100G = 1 << 20, WIDTH_2X = 16 };
	const struct session *session = function_session(function);
	struct port_facts facts =
		identity_port(session->fabric, session->subnet, function_port(function));

	/* Here the bits of both are in order, from 1x and from SDR on. PortInfo has 2x last. */
	uint32_t width = field_get(facts.info, PORT_WIDTH);
	uint32_t speed =
		field_get(facts.info, PORT_FAST_SPEED) << 4 ?: field_get(facts.info, PORT_SPEED);

	if (given && !(field_get(given, PTYS_ETH_PROTO_ADMIN) & COPPER_100G))
		return bad_field(given, PTYS_ETH_PROTO_ADMIN, "and the port has only %#x",
				 COPPER_100G);
	if (session->subnet)
		PUT(out,
		    IS(ib_link_width_oper, 0x140, 16,
		       width == WIDTH_2X ? 2
		       : width > 1	 ? 2 * width
					 : width),
		    IS(ib_proto_oper, 0x150, 16, speed));
	else
		PUT(out, IS(eth_proto_capability, 0x60, 32, COPPER_100G),
		    IS(eth_proto_admin, 0xc0, 32, COPPER_100G),
		    IS(eth_proto_oper, 0x120, 32, port_is_up(function) ? COPPER_100G : 0));
	return 0;
}

static int access_state(struct function *function, const uint8_t *given, uint8_t *out)
{
	enum { PAOS_ADMIN_STATUS = FIELD(0x14, 4), PAOS_ASE = FIELD(0x20, 1), UP = 1, DOWN = 2 };
	bool was_up = port_is_up(function);
	struct eqe eqe;

	if (given && field_get(given, PAOS_ASE))
		function->settings.is_port_down = field_get(given, PAOS_ADMIN_STATUS) == DOWN;
	if (was_up != port_is_up(function) &&
	    eqe_describe(&eqe, NULL, was_up ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE, 1))
		eq_post(eq_for_event(function, eqe.type), &eqe);
	PUT(out, IS(admin_status, 0x14, 4, function->settings.is_port_down ? DOWN : UP),
	    IS(oper_status, 0x1c, 4, port_is_up(function) ? UP : DOWN));
	return 0;
}

/* A queue without receives always holds its senders up for a while. */
static int access_pause(UNUSED struct function *function, const uint8_t *given, uint8_t *out)
{
	enum { PFCC_PPTX = FIELD(0x40, 1), PFCC_PPRX = FIELD(0x60, 1) };

	if (given && !(field_get(given, PFCC_PPTX) && field_get(given, PFCC_PPRX)))
		return refuse(-EINVAL, "pause frames cannot be turned off");
	field_put(out, PFCC_PPTX, 1);
	field_put(out, PFCC_PPRX, 1);
	return 0;
}

/* The other groups count errors of the wire, of which there are none. */
static int access_counters(struct function *function, UNUSED const uint8_t *given, uint8_t *out)
{
	enum { PPCNT_GRP = FIELD(0x1a, 6), IEEE_802_3 = 0 };
	struct traffic traffic = { 0 };
	int ret =
		field_get(out, PPCNT_GRP) == IEEE_802_3 ? port_read_traffic(function, &traffic) : 0;

	PUT(out, IS(a_frames_transmitted_ok, 0x40, 64, traffic.out_packets),
	    IS(a_frames_received_ok, 0x80, 64, traffic.in_packets),
	    IS(a_octets_transmitted_ok, 0x140, 64, traffic.out_bytes),
	    IS(a_octets_received_ok, 0x180, 64, traffic.in_bytes));
	return ret;
}

static int access_capabilities(struct function *function, const uint8_t *given, UNUSED uint8_t *out)
{
	enum { PCAP_PORT_CAPABILITY_MASK = FIELD(0x20, 32) };

	if (given) {
		function->settings.port.capabilities = field_get(given, PCAP_PORT_CAPABILITY_MASK);
		port_publish(function);
	}
	field_put(out, PCAP_PORT_CAPABILITY_MASK, function->settings.port.capabilities);
	return 0;
}

static int access_description(struct function *function, const uint8_t *given, uint8_t *out)
{
	if (given) {
		memcpy(function->settings.port.description, given, NODE_DESCRIPTION_BYTES);
		port_publish(function);
	}
	memcpy(out, function->settings.port.description, NODE_DESCRIPTION_BYTES);
	return 0;
}

/* No field of the device's depends on it. */
static int access_endianness(UNUSED struct function *function, UNUSED const uint8_t *given,
			     UNUSED uint8_t *out)
{
	return 0;
}

static int access_register(struct command *command)
{
	enum { WRITES };
	static const struct {
		uint16_t id;
		register_handler *handler;
	} registers[] = {
		{ 0x5001, access_capabilities }, { 0x5003, access_mtu },
		{ 0x5004, access_speed },	 { 0x5006, access_state },
		{ 0x5007, access_pause },	 { 0x5008, access_counters },
		{ 0x6001, access_description },	 { 0x7004, access_endianness },
	};
	const uint8_t *data = command->in + OUT_CONTEXT_AT;

	for (size_t i = 0; i < ARRAY_SIZE(registers); i++)
		if (registers[i].id == field_get(command->in, IN_REGISTER_ID))
			return registers[i].handler(
				function_of(command->context),
				field_get(command->in, IN_OP_MOD) == WRITES ? data : NULL,
				memcpy(command->out + OUT_CONTEXT_AT, data, sizeof(__be32)));
	return bad_field(command->in, IN_REGISTER_ID, "which the device does not have");
}

const struct command_entry register_commands[] = {
	{ 0x805, "ACCESS_REG", access_register },
	{ 0 },
};
