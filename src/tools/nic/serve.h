/* The interface's start, and its main thread. */
#pragma once

#include "tools/nic/nic.h"

/* Once `place` is open: makes the interface and its queues. Returns false after reporting. */
bool nic_open(enum frame_link link, const struct link_ops *ops, const char *name,
	      uint32_t channel_count);

/* Brings the interface up, and serves it until the end. Returns the exit status. */
int nic_run(void);
