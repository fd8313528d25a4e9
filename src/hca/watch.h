/* The progress thread's care for send queues that wait, for as long as nobody polls them. */
#pragma once

#include "hca/qp.h"

/* Needs the queue pair's lock. Its oldest request has begun to wait. */
void watch_stall(struct qp *qp);

/* These need the adapter lock. watch_serve() returns when it must be called again. */
void watch_remove(struct qp *qp);
uint64_t watch_serve(void);

/* In the child of a fork. */
void watch_forget(void);
