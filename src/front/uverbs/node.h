/* /dev/infiniband/uverbsN, as the stock libibverbs and libmlx5 use it. */
#pragma once

#include "front/interpose/kernel_device.h"

extern const struct kernel_device uverbs_node;
