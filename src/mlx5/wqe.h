/* Send WQEs, as requests of the adapter's. Callers hold the queue pair's lock. */
#pragma once

#include "mlx5/rings.h"
#include "mlx5/segments.h"

/*
 * Fills in all but the wr_id. The request may point into the WQE, and into `sges`. Returns the
 * status with which a malformed WQE ends.
 */
enum ibv_wc_status wqe_decode(struct fw_qp *qp, const struct wqe *wqe, struct request *request,
			      struct ibv_sge sges[MAX_SGE]);

/*
 * Carries out a plain send, write or read of one buffer, if the transport can do that at once, and
 * it has no more than `limit` bytes. It reads each field once, so it may be given the ring itself.
 */
bool wqe_try_express(struct fw_qp *qp, const uint8_t *wqe, uint32_t limit);

/* For one that sends nothing, and has become WR_OF_RING with a copy of itself as its `extra`. */
enum ibv_wc_status wqe_perform(struct fw_qp *qp, const struct wqe *wqe);
