/*
 * A small front end: adapters in this process, on a fabric that has no manager, with no libibverbs
 * and no progress thread. Each function aborts if anything fails.
 */
#pragma once

#include "hca/cq_poll.h"
#include "hca/mr.h"
#include "hca/qp_setup.h"
#include "transport/shm/producer.h"

#define FRONT_MAX_EVENTS 8

struct adapter {
	struct hca hca;
	struct producers producers;
	struct context context;
	struct pd pd;

	/* What it has told its front end. Later events are only counted. */
	uint32_t notifications, event_count;
	struct {
		const struct object *object;
		enum ibv_event_type type;
	} events[FRONT_MAX_EVENTS];
};

/* Makes an adapter on the fabric's next device. It lasts, and can reach all the others. */
struct adapter *front_add_adapter(void);

/* Does what a progress thread would. */
void front_serve(struct adapter *adapter);

/* Returns 0 or a negative errno. The request's `sges` and `num_sge` give its buffers. */
int front_post(struct qp *qp, struct request request);

/* Takes a RoCE queue pair to INIT, and then to RTS with the rest of its attributes from `attr`. */
void front_open_qp(struct qp *qp);
void front_connect_qp(struct qp *qp, struct ibv_qp_attr attr);
