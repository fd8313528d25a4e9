/* Netlink messages, as linux/netlink.h lays them out. */
#pragma once

#include <linux/netlink.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NETLINK_MESSAGE_BYTES 4000

/* One that is being built. What does not fit is left out. */
struct netlink_message {
	struct nlmsghdr header;
	uint8_t body[NETLINK_MESSAGE_BYTES];
};

void netlink_begin(struct netlink_message *message, uint16_t type, uint16_t flags,
		   uint32_t sequence);
void netlink_put(struct netlink_message *message, uint16_t type, const void *value, size_t length);
void netlink_put_text(struct netlink_message *message, uint16_t type, const char *text);

#define netlink_put_as(message, type, kind, value) \
	netlink_put(message, type, &(kind){ (kind)(value) }, sizeof(kind))

/* netlink_open() starts a nested attribute, and returns what netlink_close() needs to end it. */
size_t netlink_open(struct netlink_message *message, uint16_t type);
void netlink_close(struct netlink_message *message, size_t start);

/* Finds a 32-bit attribute in a message of `length` bytes, which may be malformed. */
bool netlink_find(const uint8_t *message, size_t length, uint16_t type, uint32_t *value);
