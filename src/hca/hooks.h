/* What the core calls in the layers above it. They are set before any verb is called. */
#pragma once

#include "hca/qp.h"

struct segment;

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

	/* Only while debugging(), with the queue pair's lock. `count` is the request's in its
	 * queue.
	 */
	void (*posted)(struct qp *qp, const struct request *request, uint32_t count);
	/* Returns 0, WAIT_TIME, or the status that the request ends with. It may be asked again. */
	int (*admit)(struct qp *qp, struct request *request, uint32_t count);
	/* Admits the oldest request, and then does what sq_perform() does. */
	int (*execute)(struct qp *qp, struct request *request, bool will_sleep);
	/* For a capture. */
	void (*show_datagram)(struct qp *qp, struct request *request);
	void (*show_segment)(const struct qp *qp, const struct segment *segment,
			     const struct scatter_list *payload, bool is_inbound);

	/* For a queue pair that has a debug state, as it is reset. */
	void (*reset)(struct qp *qp);

	/* Only with --check. */
	const struct stack *(*stack)(void);
	void (*bury)(void *whole, struct object *object);
	int (*check_alive)(const struct object *object);
};

extern struct hooks hooks;
