/* IP over InfiniBand (RFC 4391): its groups. */
#pragma once

#include "util/gid.h"

#define IPOIB_QKEY 0xb1b

/* The MGID of an IP multicast address, or of 255.255.255.255. */
union ibv_gid ipoib_group(union ibv_gid ip, uint16_t pkey);
