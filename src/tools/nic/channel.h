/* A channel's thread, which carries packets between its TUN queue and the adapter. */
#pragma once

#include "tools/nic/nic.h"

/* Of each receive. */
size_t channel_buffer_bytes(void);

void channel_post_receive(struct channel *channel, uint64_t number);

bool channel_start(struct channel *channel);

/* Gives the kernel a packet that starts at its IP header, as if it had come in. For IPoIB. */
void channel_inject(const uint8_t *bytes, size_t length);
