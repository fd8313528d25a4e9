/* The requests of connection management, and the event channels that they use. */
#include "manager/requests.h"

#include "util/os.h"
#include "util/tokens.h"

struct service_channel {
	struct cm_channel cm;
	struct client *client;
	struct list node;
	uint32_t id;
	int fd;
};

static void close_channel(struct service *service, struct service_channel *channel)
{
	cm_channel_fini(&service->cm, &channel->cm);
	table_remove(&service->channels, channel->id);
	list_remove(&channel->node);
	os_close(&channel->fd);
	free(channel);
}

void cm_requests_close_channels(struct service *service, struct client *client)
{
	list_for_each(struct service_channel, channel, &client->channels, node)
		close_channel(service, channel);
}

static void count_event(struct cm_channel *cm_channel, int change)
{
	int fd = container_of(cm_channel, struct service_channel, cm)->fd;

	if (change > 0)
		tokens_add(fd);
	else
		tokens_withdraw(fd);
}

static int cm_open(struct call *call)
{
	int fd = tokens_create();

	if (fd < 0)
		return fd;

	struct service_channel *channel = malloc(sizeof(*channel));
	int id = channel ? table_add(&call->service->channels, channel, TABLE_CAPACITY) : -ENOMEM;

	if (id < 0) {
		free(channel);
		os_close(&fd);
		return id;
	}
	cm_channel_init(&call->service->cm, &channel->cm, count_event);
	channel->cm.address_count = (uint32_t)min_u64(call->request.length / sizeof(union ibv_gid),
						      CM_CHANNEL_ADDRESSES);
	memcpy(channel->cm.addresses, call->request.data,
	       channel->cm.address_count * sizeof(union ibv_gid));
	channel->cm.member_id = call->client->member ? call->client->member->id : 0;
	channel->cm.devices = call_view(call)->sysfs.devices;
	channel->cm.namespace = call->request.namespace;
	channel->client = call->client;
	channel->id = call->reply->opened.channel = (uint32_t)id;
	call->reply->opened.is_open = 1;
	channel->fd = fd;
	list_append(&call->client->channels, &channel->node);
	return call_give_fd(call, fd);
}

static struct service_channel *own_channel(const struct call *call)
{
	struct service_channel *channel =
		table_get(&call->service->channels, call->request.cm.channel);

	return channel && channel->client == call->client ? channel : NULL;
}

static int cm_close(struct call *call)
{
	struct service_channel *channel = own_channel(call);

	if (!channel)
		return -EBADF;
	close_channel(call->service, channel);
	return 0;
}

static int cm_command(struct call *call)
{
	struct service_channel *channel = own_channel(call);
	struct cm_command command;
	union cm_response response;

	if (!channel)
		return -EBADF;
	memset(&command, 0, sizeof(command));
	memcpy(&command, call->request.data, min_u64(call->request.length, sizeof(command)));

	int length = cm_execute(&call->service->cm, &channel->cm, &command, call->request.cm.hints,
				&response);

	if (length < 0)
		return length;

	struct cm_detailed_event details;

	_Static_assert(sizeof(details) <= CONTROL_DATA_BYTES, "it is one reply");
	if (command.header.cmd == RDMA_USER_CM_CMD_GET_EVENT &&
	    cm_detail_event(&call->service->cm, &response.event, &details))
		control_set_data(call->reply, &details, sizeof(details));
	else
		control_set_data(call->reply, &response, (size_t)length);
	return 0;
}

static int cm_stream(struct call *call)
{
	const struct service_channel *channel = own_channel(call);
	struct stream_terms terms;
	int fd = channel ? streams_hand_over(&call->service->cm, &channel->cm, call->request.cm.id,
					     &terms)
			 : -EBADF;

	if (fd >= 0)
		control_put(call->reply, stream, terms);
	return call_give_fd(call, fd);
}

static int cm_listener(struct call *call)
{
	struct control_listener listener;
	struct cm_channel *channel =
		cm_next_listener(&call->service->cm, &call->request.place, &listener);

	if (!channel)
		return -ENOENT;
	listener.pid = container_of(channel, struct service_channel, cm)->client->pid;
	call->reply->place = call->request.place;
	control_put(call->reply, listener, listener);
	return 0;
}

static int cm_unanswered(struct call *call)
{
	if (!cm_next_unanswered(&call->service->cm, call->client->member->id, &call->request.place))
		return -ENOENT;
	call->reply->place = call->request.place;
	control_set_data(call->reply, explain_reason(), strlen(explain_reason()));
	return 0;
}

const struct handler cm_requests[CONTROL_OPS] = {
	[CONTROL_CM_OPEN] = { cm_open, GREETED },
	[CONTROL_CM_CLOSE] = { cm_close, GREETED },
	[CONTROL_CM_COMMAND] = { cm_command, GREETED },
	[CONTROL_CM_STREAM] = { cm_stream, MEMBER },
	[CONTROL_CM_LISTENER] = { cm_listener, GREETED },
	[CONTROL_CM_UNANSWERED] = { cm_unanswered, MEMBER },
};
