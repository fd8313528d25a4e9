/* Requests to the manager from two clients, most of them CM commands on a few IDs. */
#include "fuzz.h"

#include "manager/requests.h"
#include "manager/service.h"
#include "manager/service_life.h"
#include "manager/settings.h"

#include <string.h>

#define CLIENTS 2

const char *const fuzz_words[] = { NULL };

static struct fabric fabric;
static struct service service;
static struct client clients[CLIENTS];

static void call(uint32_t client, struct control_message message)
{
	struct exchange exchange = { .message = message };

	service_handle(&service, &clients[client], &exchange);
	require(exchange.message.code <= 0 && exchange.message.length <= CONTROL_DATA_BYTES);
}

/* Fills in the fields that a command needs to get anywhere, from few enough values to collide. */
static struct cm_command plausible_command(struct input *input, uint32_t id)
{
	static const uint8_t weighted[] = { 0, 0, 1, 2, 2,  3,	3,  4,	4,  5,	6,  6,	7, 7,
					    8, 8, 8, 9, 10, 11, 12, 12, 14, 15, 16, 17, 18 };
	uint8_t choice = take(input);
	struct cm_command command = { .header.cmd = weighted[take(input) % sizeof(weighted)] };
	struct rdma_ucm_conn_param param = { .valid = choice % 4 != 0,
					     .private_data_len = choice % 64 };
	struct sockaddr_in6 address = { .sin6_family = choice % 8 ? AF_INET : AF_INET6,
					.sin6_port = choice / 128 + 1 };

	switch (command.header.cmd) {
	case RDMA_USER_CM_CMD_CREATE_ID:
		command.create_id =
			(struct rdma_ucm_create_id){ .uid = 1,
						     .ps = choice % 4 ? RDMA_PS_TCP : RDMA_PS_UDP };
		break;
	case RDMA_USER_CM_CMD_BIND_IP:
		command.bind_ip = (struct rdma_ucm_bind_ip){ .addr = address, .id = id };
		break;
	case RDMA_USER_CM_CMD_RESOLVE_IP:
		command.resolve_ip = (struct rdma_ucm_resolve_ip){ .dst_addr = address, .id = id };
		break;
	case RDMA_USER_CM_CMD_CONNECT:
		command.connect = (struct rdma_ucm_connect){ .conn_param = param, .id = id };
		break;
	case RDMA_USER_CM_CMD_ACCEPT:
		command.accept =
			(struct rdma_ucm_accept){ .uid = 1, .conn_param = param, .id = id };
		break;
	case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
		address.sin6_flowinfo = htobe32(0xef000001); /* where IPv4 has its address */
		command.join =
			(struct rdma_ucm_join_ip_mcast){ .uid = 1, .addr = address, .id = id };
		break;
	case RDMA_USER_CM_CMD_RESOLVE_ROUTE:
	case RDMA_USER_CM_CMD_LISTEN:
	case RDMA_USER_CM_CMD_REJECT:
	case RDMA_USER_CM_CMD_DISCONNECT:
	case RDMA_USER_CM_CMD_NOTIFY:
		command.notify =
			(struct rdma_ucm_notify){ id, choice % 2 ? IBV_EVENT_COMM_EST : 0 };
		break;
	default:
		command.init_qp_attr =
			(struct rdma_ucm_init_qp_attr){ .id = id, .qp_state = choice % 8 };
	}
	return command;
}

static void step(struct input *input)
{
	uint8_t choice = take(input);
	uint32_t client = choice % 16 == 0;
	struct control_message message = { .code = CONTROL_CM_COMMAND, .cm.channel = client };

	if (choice >= 250) {
		message = (struct control_message){ .code = take(input) % (CONTROL_OPS + 2) - 1,
						    .words = { take(input) % 3 } };
		for (size_t left = take(input) % 48; left; left--)
			message.data[message.length++] = take(input);
	} else if (choice >= 248) {
		cm_advance(&service.cm, service.cm.now_ns + ((uint64_t)take(input) << 30));
		return;
	} else {
		struct cm_command command = plausible_command(input, take(input) % 3);

		control_set_data(&message, &command, sizeof(command));
	}
	call(client, message);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct control_message hello = { .code = CONTROL_HELLO };
	struct input input = { data, size };

	if (!fabric.device_count)
		settings_build_fabric(&(struct fabric_settings){ "fuzz", 1, 1, MEMORY_AUTO },
				      &fabric);
	service_init(&service, &fabric, -1, -1);
	control_set_data(&hello, control_version(), strlen(control_version()));
	for (uint32_t i = 0; i < CLIENTS; i++) {
		service_client_init(&clients[i], 0);
		call(i, hello);
		call(i, (struct control_message){ .code = CONTROL_CM_OPEN });
	}
	while (input.size)
		step(&input);
	for (uint32_t i = 0; i < CLIENTS; i++)
		service_client_fini(&service, &clients[i]);

	uint32_t id = 0, join = 0;

	require(!table_next(&service.cm.ids, &id) && !table_next(&service.cm.joins, &join));
	require(cm_advance(&service.cm, service.cm.now_ns) == UINT64_MAX);
	table_fini(&service.cm.ids);
	table_fini(&service.cm.joins);
	table_fini(&service.channels);
	return 0;
}
