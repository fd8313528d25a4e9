/*
 * The adapter's work that no verb asks for, which its front end has a thread do. Callers hold the
 * adapter lock.
 */
#pragma once

#include "hca/hca.h"

/* After the session's doorbell has rung. Returns when it is due again without that. */
uint64_t hca_serve(struct hca *hca);

/* After a member has left. */
void hca_sweep(struct hca *hca);

/* The manager has gone, which to a program is an adapter that has been unplugged. */
void hca_lose_fabric(struct hca *hca);
