/*
 * Gives a new CQ, SRQ or queue pair of the adapter's the rings that a program has made for it.
 * Callers hold the adapter lock. Each function returns 0 or a negative errno.
 */
#pragma once

#include "mlx5/rings.h"

/* The counters in a doorbell record have 16 bits. */
#define MAX_LOG_RING 15
#define MAX_RECEIVE_WQE_BYTES 512

struct fw_cq_spec {
	uint64_t cqes, doorbell_record;
	uint32_t log_size, cqe_bytes;
	bool ignores_overrun;
};

int fw_cq_attach(struct fw_cq *cq, struct cq *core, const struct fw_cq_spec *spec);
/* Only the ring and its sizes count. */
int fw_cq_resize(struct fw_cq *cq, const struct fw_cq_spec *spec);

struct fw_receive_ring {
	uint64_t wqes;
	uint32_t log_size, log_stride;
	bool has_header; /* a segment before each WQE's buffers */
	bool is_list;
};

int fw_srq_attach(struct fw_object *srq, struct srq *core, const struct fw_receive_ring *ring,
		  uint64_t doorbell_record);

struct fw_qp_spec {
	uint64_t doorbell_record, send_wqes;
	uint32_t send_blocks;			/* 0, or a power of two */
	const struct fw_receive_ring *receives; /* or NULL */
	uint32_t user_index;
	uint32_t log_streams, log_failed_streams;
	uint64_t dc_key;
};

/* For a queue whose WQEs may only be those that send nothing. */
extern const struct transport fw_local_only;

int fw_qp_attach(struct fw_qp *qp, struct qp *core, const struct fw_qp_spec *spec);
