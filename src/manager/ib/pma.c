#include "manager/ib/pma.h"

#include "ipc/route_counter.h"
#include "proto/mad.h"

#define ALL_PORTS 0xff
#define RESPONSE_TIME 18

enum {
	CLASS_VERSIONS = FIELD(0, 16),
	CLASS_CAPABILITIES = FIELD(16, 16),
	CLASS_RESPONSE_TIME = FIELD(59, 5),
	COUNTERS_PORT = FIELD(8, 8),
	COUNTERS_SELECTED = FIELD(16, 16),
	COUNTERS_HEADER_BYTES = 4,
};

enum { CAN_SUM_ALL_PORTS = 1 << 8, HAS_WIDE_COUNTERS = 1 << 9, HAS_TRANSMIT_WAIT = 1 << 12 };

/* Where each counter is in PortCounters and in PortCountersExtended, and the bit that resets it. */
static const struct place {
	uint32_t field, bit;
} places[PORT_COUNTERS][2] = {
	[PORT_BYTES_OUT] = { { FIELD(192, 32), 12 }, { FIELD(64, 64), 0 } },
	[PORT_BYTES_IN] = { { FIELD(224, 32), 13 }, { FIELD(128, 64), 1 } },
	[PORT_PACKETS_OUT] = { { FIELD(256, 32), 14 }, { FIELD(192, 64), 2 } },
	[PORT_PACKETS_IN] = { { FIELD(288, 32), 15 }, { FIELD(256, 64), 3 } },
	[PORT_UNICASTS_OUT] = { { 0 }, { FIELD(320, 64), 4 } },
	[PORT_UNICASTS_IN] = { { 0 }, { FIELD(384, 64), 5 } },
	[PORT_MULTICASTS_OUT] = { { 0 }, { FIELD(448, 64), 6 } },
	[PORT_MULTICASTS_IN] = { { 0 }, { FIELD(512, 64), 7 } },
	[PORT_LINK_DOWNS] = { { FIELD(56, 8), 2 } },
	[PORT_RELAY_ERRORS] = { { FIELD(96, 16), 5 } },
	[PORT_DISCARDS] = { { FIELD(112, 16), 6 } },
};

static int answer_counters(struct subnet *subnet, uint32_t port, uint8_t *mad)
{
	const struct subnet_node *node = subnet_node_of(subnet, port);
	uint8_t *data = mad + PMA_DATA;
	uint32_t number = field_get(data, COUNTERS_PORT);
	uint32_t resets =
		field_get(mad, MAD_METHOD) == METHOD_SET ? field_get(data, COUNTERS_SELECTED) : 0;
	uint32_t first = number == ALL_PORTS		  ? node_port(node, 1)
			 : number || node_is_switch(node) ? node_port(node, number)
							  : port;
	uint32_t last = number == ALL_PORTS ? node_port(node, node_port_count(node)) : first;

	if (!first)
		return STATUS_BAD_VALUE;
	route_counters_settle(subnet, 0);
	memset(data + COUNTERS_HEADER_BYTES, 0, MAD_BYTES - PMA_DATA - COUNTERS_HEADER_BYTES);
	for (enum port_counter counter = 0; counter < PORT_COUNTERS; counter++) {
		struct place place = places[counter][field_get(mad, MAD_ATTRIBUTE) != PMA_COUNTERS];
		uint64_t sum = 0;

		if (!place.field)
			continue;
		for (port = first; port <= last; port++) {
			if (resets >> place.bit & 1)
				subnet_port(subnet, port)->counters[counter] = 0;
			sum += subnet_port(subnet, port)->counters[counter];
		}
		/* Data is counted in words of four bytes. */
		field_put_count(data, place.field, counter <= PORT_BYTES_IN ? sum / 4 : sum);
	}
	return 0;
}

int pma_answer(struct subnet *subnet, uint32_t port, uint8_t *mad)
{
	uint32_t attribute = field_get(mad, MAD_ATTRIBUTE);
	uint8_t *data = mad + PMA_DATA;

	if (field_get(mad, MAD_CLASS_VERSION) != 1)
		return STATUS_BAD_VERSION;
	if (attribute == PMA_COUNTERS || attribute == PMA_WIDE_COUNTERS)
		return answer_counters(subnet, port, mad);
	if (attribute != ATTRIBUTE_CLASS_PORT_INFO || field_get(mad, MAD_METHOD) != METHOD_GET)
		return STATUS_BAD_ATTRIBUTE;
	memset(data, 0, MAD_BYTES - PMA_DATA);
	field_put(data, CLASS_VERSIONS, 0x0101);
	field_put(data, CLASS_CAPABILITIES,
		  CAN_SUM_ALL_PORTS | HAS_WIDE_COUNTERS | HAS_TRANSMIT_WAIT);
	field_put(data, CLASS_RESPONSE_TIME, RESPONSE_TIME);
	return 0;
}
