/* The start of the manager's service, its timers, and the life of a client. */
#pragma once

#include "manager/service.h"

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
