/* Finds and runs the method that an ioctl asks for. */
#pragma once

#include "front/uverbs/call.h"

/* With uverbs_lock(). Returns 0 or a negative errno. */
int uverbs_dispatch(struct ufile *file, struct ib_uverbs_ioctl_hdr *header);
