/* Steers what comes in for a TCP or UDP flow to the channel by which its socket sends. */
#pragma once

#include "tools/nic/nic.h"

/* For each packet that the kernel sends. */
void flows_follow(struct channel *channel, const struct frame_fields *sent);

void flows_expire(void);
