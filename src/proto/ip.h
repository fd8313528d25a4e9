/* IP headers. InfiniBand's GRH has the form of IPv6's. */
#pragma once

#include "proto/frame.h"
#include "util/gid.h"

#define NEXT_HEADER_INFINIBAND 0x1b

/*
 * Each is for `length` bytes of a protocol, and returns its end. The first has an ID of 0, and DF.
 */
uint8_t *ip_put_version_4(uint8_t *at, const struct address *address, uint8_t protocol,
			  size_t length);
uint8_t *ip_put_version_6(uint8_t *at, const struct address *address, uint8_t protocol,
			  size_t length);

/* Does as a congested switch does to an Ethernet frame. Returns false if it is not ECN-capable. */
bool ip_mark_congestion(uint8_t *frame, size_t length);
