/* Taking completions. Polling also tries the sends again that wait, and takes packets in. */
#pragma once

#include "hca/cq.h"

/* Each returns how many it has polled, or a negative errno. */
int cq_poll(struct cq *cq, int max, struct ibv_wc *wc);

/* For a CQ whose program has found nothing in its ring. Returns whether to look again. */
bool cq_poll_in_vain(struct cq *cq);

/* Polls one. `extras` is left as it is by a CQ that keeps none. */
int cq_poll_with_extras(struct cq *cq, struct ibv_wc *wc, struct completion_extras *extras);
