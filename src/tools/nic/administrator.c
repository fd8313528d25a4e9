/* Questions to the subnet administrator, through libibumad. Whoever asks repeats them. */
#include "abi/subnet.h"
#include "proto/bth.h"
#include "tools/nic/ipoib.h"
#include "tools/nic/session.h"
#include "util/os.h"

#include <infiniband/umad.h>

#define PATIENCE_MS 1000

union envelope {
	struct ib_user_mad header;
	uint8_t bytes[sizeof(struct ib_user_mad) + MAD_BYTES];
};

static int port, agent;

bool administrator_open(void)
{
	port = umad_open_port(nic.place.context->device->name, nic.place.number);
	agent = port < 0 ? port : umad_register(port, CLASS_SA, SA_VERSION, 0, NULL);
	if (agent < 0)
		return place_fail(&nic.place, "a management agent");
	nic.link_fd = umad_get_fd(port);
	return true;
}

void administrator_ask(struct hop *hop, uint8_t mad[MAD_BYTES])
{
	static uint32_t serial;
	uint32_t own = fabric_subnet_port(nic_session.fabric, nic.place.id);
	int index = subnet_find_partition(nic_session.subnet, own, DEFAULT_PKEY);
	union envelope whole = { 0 };

	field_put(mad, MAD_TID_OWN, ++serial);
	if (hop) {
		hop->question = serial;
		hop->asked_ns = os_now_ns();
	}
	memcpy(umad_get_mad(&whole), mad, MAD_BYTES);
	umad_set_addr(&whole, (int)subnet_get(nic_session.subnet, own, PORT_SM_LID), 1,
		      (int)subnet_get(nic_session.subnet, own, PORT_SM_SL), (int)GSI_QKEY);
	umad_set_pkey(&whole, index < 0 ? 0 : index);
	umad_send(port, agent, &whole, MAD_BYTES, hop ? PATIENCE_MS : 0, 0);
}

void administrator_take_answers(void)
{
	union envelope whole;
	const uint8_t *mad = umad_get_mad(&whole);

	for (int length = MAD_BYTES; umad_recv(port, &whole, &length, 0) >= 0; length = MAD_BYTES) {
		const uint8_t *record = field_get(mad, MAD_STATUS) ? NULL : mad + SA_DATA;

		if (umad_status(&whole))
			continue;
		list_for_each(struct hop, hop, &ipoib.hops, node) {
			if (hop->question != field_get(mad, MAD_TID_OWN) || hop->ah)
				continue;
			(hop_is_group(hop) ? group_take_answer : neighbour_take_path)(hop, record);
			break;
		}
	}
}
