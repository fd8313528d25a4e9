#include "proto/netlink.h"

#include "util/util.h"

void netlink_begin(struct netlink_message *message, uint16_t type, uint16_t flags,
		   uint32_t sequence)
{
	message->header = (struct nlmsghdr){ sizeof(message->header), type, flags, sequence };
}

void netlink_put(struct netlink_message *message, uint16_t type, const void *value, size_t length)
{
	struct nlattr attribute = { (uint16_t)(sizeof(attribute) + length), type };
	size_t padded = align_up(sizeof(attribute) + length, NLA_ALIGNTO);
	uint8_t *at = (uint8_t *)message + message->header.nlmsg_len;

	if (message->header.nlmsg_len + padded > sizeof(*message))
		return;
	memset(at, 0, padded);
	memcpy(at, &attribute, sizeof(attribute));
	memcpy(at + sizeof(attribute), value, length);
	message->header.nlmsg_len += (uint32_t)padded;
}

void netlink_put_text(struct netlink_message *message, uint16_t type, const char *text)
{
	netlink_put(message, type, text, strlen(text) + 1);
}

size_t netlink_open(struct netlink_message *message, uint16_t type)
{
	size_t start = message->header.nlmsg_len;

	netlink_put(message, type, "", 0);
	return start;
}

void netlink_close(struct netlink_message *message, size_t start)
{
	uint16_t length = (uint16_t)(message->header.nlmsg_len - start);

	if (length)
		memcpy((uint8_t *)message + start, &length, sizeof(length));
}

bool netlink_find(const uint8_t *message, size_t length, uint16_t type, uint32_t *value)
{
	struct nlattr attribute;

	for (size_t at = sizeof(struct nlmsghdr); at + sizeof(attribute) <= length;
	     at += align_up(attribute.nla_len, NLA_ALIGNTO)) {
		memcpy(&attribute, message + at, sizeof(attribute));
		if (attribute.nla_len < sizeof(attribute) || attribute.nla_len > length - at)
			break;
		if (attribute.nla_type == type &&
		    attribute.nla_len == sizeof(attribute) + sizeof(*value)) {
			memcpy(value, message + at + sizeof(attribute), sizeof(*value));
			return true;
		}
	}
	return false;
}
