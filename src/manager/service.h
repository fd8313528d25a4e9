/* What the manager does for each request of the control protocol. */
#pragma once

#include "manager/domains.h"
#include "manager/injector.h"
#include "manager/mad_files.h"
#include "manager/networking.h"
#include "manager/proxy_ack.h"

struct service {
	struct fabric *fabric;
	int fabric_fd;
	bool kept, ended;
	struct members members;
	struct cm cm;
	struct networking networking;
	struct proxy_ack proxy_ack;
	struct table channels;
	struct domains domains;
	struct views views;
	struct injector injector;

	/* For InfiniBand. */
	struct subnet *subnet;
	int subnet_fd;
	struct watcher doorbell;
	struct management management;
	struct mad_files mad_files;
};

/* One connection. */
struct client {
	pid_t pid;
	bool greeted;
	struct member_entry *member; /* once it has joined */
	struct view *view;	     /* once it has chosen one */
	struct list channels;
	struct interface *interface; /* or NULL */
	uint32_t run;		     /* that it holds, or 0 */
	uint32_t capture;	     /* the place of its capture plus one, or 0 */
};

/* A request that turns into its reply. */
struct exchange {
	struct control_message message;
	struct message_fds received; /* what the service does not take, the caller closes */
	struct message_fds
		to_send; /* these stay the service's, unless they are in `received` too */
};

void service_init(struct service *service, struct fabric *fabric, int fabric_fd, int directory_fd);

/* Opens the network or the subnet, and builds the tree. `subnet_fd` is -1 without a topology. */
int service_open(struct service *service, int subnet_fd);

/* Acts on what has expired, and returns the next deadline or NEVER. */
uint64_t service_advance(struct service *service, uint64_t now_ns);

void service_client_init(struct client *client, pid_t pid);
/* Makes `client` hold what `model` does. */
void service_client_imitate(struct service *service, struct client *client,
			    const struct client *model);
void service_client_fini(struct service *service, struct client *client);
void service_handle(struct service *service, struct client *client, struct exchange *exchange);
