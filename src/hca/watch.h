/* The progress thread's care for send queues that wait, for as long as nobody polls them. */
#pragma once

#include "hca/qp.h"

/* These need the adapter lock. watch_serve() returns when it must be called again. */
void watch_remove(struct qp *qp);
uint64_t watch_serve(struct hca *hca);
