/* Datagrams from another host for QP1, while a program answers what it is asked. */
#include "../simulation/cm_host.h"
#include "fuzz.h"

const char *const fuzz_words[] = { NULL };

static struct cm_host host;

/* The last that the host has sent, from which an answer learns the IDs. */
static struct cm_message heard;

static void listen_in(struct cm_network *network, const struct address *address, const uint8_t *mad)
{
	(void)network, (void)address;
	require(cm_mad_decode(mad, MAD_BYTES, &heard));
}

static void receive_plausible(struct input *input, const struct address *address)
{
	uint8_t mad[MAD_BYTES], choice = take(input);
	struct cm_message message = {
		CM_REQ + choice % 9U,
		.service_id =
			(uint64_t)(choice % 9 ? RDMA_PS_UDP : RDMA_PS_TCP) << 16 | SERVICE_PORT,
		.local_id = 1 + take(input) % 3U,
		.remote_id = choice < 224 ? heard.local_id : 0,
		.qpn = 100,
		.pkey = DEFAULT_PKEY,
		.mtu = IBV_MTU_1024,
		.reason = choice / 9 % 2 * REJ_INVALID_SERVICE,
		.sgid = address->sgid,
		.source = gid_to_ip(&address->sgid, 1),
		.destination = gid_to_ip(&address->dgid, 0),
	};

	cm_mad_encode(&message, mad);
	for (int flips = take(input) % 8 - 4; flips > 0; flips--) {
		uint8_t place = take(input);

		mad[place] ^= take(input);
	}
	cm_receive(&host.cm, address, mad, sizeof(mad));
}

static void act_as_program(uint8_t choice)
{
	struct rdma_ucm_event_resp event;
	struct cm_command command = { .header.cmd = RDMA_USER_CM_CMD_ACCEPT };
	union cm_response response;

	if (cm_event_get(&host.channel, &event) < 0)
		return;
	command.accept = (struct rdma_ucm_accept){
		1, { .qp_num = 100, .valid = event.event == CM_EVENT_CONNECT_REQUEST }, event.id
	};
	if (choice % 4 == 0)
		command = (struct cm_command){ .header.cmd = RDMA_USER_CM_CMD_DESTROY_ID,
					       .destroy_id.id = event.id };
	else if (event.event == CM_EVENT_ESTABLISHED)
		command = (struct cm_command){ .header.cmd = RDMA_USER_CM_CMD_DISCONNECT,
					       .disconnect.id = event.id };
	cm_execute(&host.cm, &host.channel, &command, 0, &response);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	uint8_t mad[MAD_BYTES];

	cm_host_init(&host, 1, 1, listen_in);

	struct address address = { gid_from_ipv4(htobe32(0xc0000202)), host.gid };

	cm_host_listen(&host, false);
	cm_host_listen(&host, true);
	cm_host_connect(&host, &address.sgid, size % 2);
	cm_receive(&host.cm, &address, data, min_u64(size, MAD_BYTES));
	while (input.size) {
		uint8_t choice = take(&input);

		if (choice < 150) {
			receive_plausible(&input, &address);
		} else if (choice < 230) {
			act_as_program(choice);
		} else if (choice < 250) {
			cm_advance(&host.cm, host.cm.now_ns + ((uint64_t)take(&input) << 27));
		} else {
			cm_mad_encode(&heard, mad);
			cm_receive_error(&host.cm, mad, sizeof(mad),
					 choice % 2 ? -ECONNREFUSED : -EHOSTUNREACH);
		}
	}
	cm_host_fini(&host);
	return 0;
}
