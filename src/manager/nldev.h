/*
 * Answers to the requests of iproute2's `rdma`, as Linux's nldev gives them. Nothing can be
 * changed.
 */
#pragma once

#include "manager/cm/cm.h"
#include "manager/members.h"
#include "manager/sysfs/sysfs.h"
#include "proto/netlink.h"

/* Returns a file of netlink messages, or a negative errno. */
int nldev_answer(struct members *members, struct cm *cm, const struct sysfs *view,
		 const uint8_t *request, size_t length);

/* For nldev_resources.c. */

struct nldev_call {
	struct members *members;
	struct cm *cm;
	const struct sysfs *view;
	const uint8_t *request;
	size_t length;
	struct nlmsghdr header;
	uint32_t device, port; /* the port is 0 if none was named */
	struct netlink_message reply;
	FILE *replies;
};

/* A reply starts with the device, and the port if there is one. */
void nldev_begin(struct nldev_call *call);
void nldev_send(struct nldev_call *call);

int nldev_sum_resources(struct nldev_call *call);

/* Returns -EOPNOTSUPP for a command that lists no resource. */
int nldev_list_resources(struct nldev_call *call);
