/* What the handlers of control requests share. Each file of them has a table. */
#pragma once

#include "manager/service.h"

struct call {
	struct service *service;
	struct client *client;
	struct control_message request;
	struct control_message *reply;
	struct message_fds *received, *to_send;
};

/* Any version may end a fabric, and a program that only reads sysfs has no need to greet. */
enum standing { ANYONE, GREETED, MEMBER };

struct handler {
	int (*handle)(struct call *call); /* returns the reply's code */
	enum standing needs;
	bool needs_subnet;
	uint32_t length; /* that the request must have, or 0 for any */
};

extern const struct handler life_requests[CONTROL_OPS], member_requests[CONTROL_OPS],
	view_requests[CONTROL_OPS], debug_requests[CONTROL_OPS], cm_requests[CONTROL_OPS],
	guest_requests[CONTROL_OPS];

struct view *call_view(const struct call *call);
uint32_t call_host(const struct call *call);

/* Both pass a negative errno on. The second is for a descriptor that the service does not keep. */
int call_give_fd(struct call *call, int fd);
int call_give_fd_away(struct call *call, int fd);

void guest_requests_release(struct service *service, struct client *client);
void debug_requests_end_reading(struct service *service, struct client *client);
void cm_requests_close_channels(struct service *service, struct client *client);

/* A request that turns into its reply. */
struct exchange {
	struct control_message message;
	struct message_fds received; /* what the service does not take, the caller closes */
	struct message_fds
		to_send; /* these stay the service's, unless they are in `received` too */
};

void service_handle(struct service *service, struct client *client, struct exchange *exchange);
