#include "manager/requests.h"

struct view *call_view(const struct call *call)
{
	return call->client->view ? call->client->view : &call->service->views.whole;
}

uint32_t call_host(const struct call *call)
{
	return host_of_device(call->service->fabric, call_view(call)->sysfs.devices.first);
}

int call_give_fd(struct call *call, int fd)
{
	if (fd < 0)
		return fd;
	*call->to_send = (struct message_fds){ 1, { fd } };
	return 0;
}

int call_give_fd_away(struct call *call, int fd)
{
	if (fd < 0)
		return fd;
	message_close_fds(call->received);
	*call->to_send = *call->received = (struct message_fds){ 1, { fd } };
	return 0;
}

static const struct handler *find_handler(uint32_t op)
{
	static const struct handler *const tables[] = { life_requests, member_requests,
							view_requests, debug_requests,
							cm_requests,   guest_requests };

	for (size_t i = 0; i < ARRAY_SIZE(tables) && op < CONTROL_OPS; i++)
		if (tables[i][op].handle)
			return &tables[i][op];
	return NULL;
}

void service_handle(struct service *service, struct client *client, struct exchange *exchange)
{
	struct call call = { service,
			     client,
			     exchange->message,
			     &exchange->message,
			     &exchange->received,
			     &exchange->to_send };
	enum standing standing = client->member ? MEMBER : client->greeted ? GREETED : ANYONE;
	const struct handler *handler = find_handler((uint32_t)call.request.code);

	memset(call.reply, 0, CONTROL_HEADER_BYTES);
	exchange->to_send.count = 0;
	explain_forget();
	if (!handler || (handler->needs_subnet && !service->subnet))
		call.reply->code = -EOPNOTSUPP;
	else if (standing < handler->needs)
		call.reply->code = -EPERM;
	else if (handler->length && call.request.length != handler->length)
		call.reply->code = -EINVAL;
	else
		call.reply->code = handler->handle(&call);
	if (call.reply->code && !call.reply->length && explain_has_reason())
		control_set_data(call.reply, explain_reason(), strlen(explain_reason()));
}
