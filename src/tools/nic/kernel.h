/* The kernel's side of an interface: its TUN queues, and what routing netlink says of it. */
#pragma once

#include "abi/interface.h"
#include "proto/frame.h"

struct kernel_route {
	struct interface_address destination;
	union ibv_gid gateway; /* all zeros for one that is on the link */
	uint32_t metric;
	bool is_broadcast;
};

struct kernel {
	int queues[MAX_CHANNELS];
	struct nl_sock *socket, *news;
	int news_fd;
	FILE *groups[2]; /* of IPv4 and IPv6, or NULL */
	bool is_up, is_gone;
	struct kernel_route *routes;
	size_t route_count;
};

/* Makes the interface that `record` names, and sets its name and index. False after reporting. */
bool kernel_open(struct kernel *kernel, struct interface *record, enum frame_link link);

bool kernel_has_news(const struct kernel *kernel);

/* Reads the link, its addresses and its routes anew, in whichever namespace it is now. */
void kernel_read(struct kernel *kernel, struct interface *record);

/* The best route to an address through the interface, or NULL. */
const struct kernel_route *kernel_route(const struct kernel *kernel, const union ibv_gid *ip);

/* What is 0 or NULL stays as it is. */
struct link_change {
	uint32_t mtu;
	const uint8_t *mac;
	const char *alias;
	bool stops_own_addresses, brings_up;
};

/* These do what they can. */
void kernel_change(struct kernel *kernel, struct interface *record, struct link_change change);
void kernel_set_carrier(const struct kernel *kernel, struct interface *record, bool is_on);
void kernel_add_link_local(struct kernel *kernel, const struct interface *record,
			   const union ibv_gid *ip);

/* Calls `take` for each IP multicast group that the kernel has joined on the interface. */
void kernel_list_groups(const struct kernel *kernel, const struct interface *record,
			void (*take)(union ibv_gid ip));
