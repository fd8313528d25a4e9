/* What the core calls in the layers above it. They are set before any verb is called. */
#pragma once

#include "core/qp.h"

struct hooks {
	/* In the progress thread, with the adapter lock. */
	void (*member_left)(void);
	void (*fabric_lost)(void);
	/* Returns when it must be called again, and sets the descriptor to wait on, or -1. */
	uint64_t (*serve)(int *network_fd);

	/*
	 * With the adapter's and the queue pair's locks, as the last step that can fail on the way
	 * to RTR. It may change the transport. Returns 0 or a negative errno.
	 */
	int (*choose_path)(struct qp *qp, const struct ibv_qp_attr *attr,
			   const struct address *address);

	/* For a CQ that packets can reach, with no lock of a queue. */
	void (*poll)(bool is_armed);
	void (*stop_polling)(void);
	void (*take_in)(void);
};

extern struct hooks hooks;
