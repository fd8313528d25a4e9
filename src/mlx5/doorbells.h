/* What a store to a UAR page does: it runs a send queue, or arms a CQ. */
#pragma once

#include "mlx5/rings.h"

/* Offsets in the page. Each of the send registers takes the first 8 bytes of a WQE. */
#define UAR_ARM_CQ 0x20
#define UAR_SEND 0x800
#define UAR_SEND_STRIDE 0x100

/* Needs no lock. `value` is as it was stored. Returns the queue pair that it was for, or NULL. */
const struct fw_object *fw_ring_doorbell(struct firmware *firmware, uint64_t offset, __be64 value);

/* The same, for a queue pair that is known. Returns whether its record has more than before. */
bool fw_ring_send(struct fw_qp *qp);

/*
 * With the adapter lock, where stores cannot be seen: acts on what is new in the doorbell records.
 * Returns whether anything was.
 */
bool fw_poll_doorbells(struct firmware *firmware);
/* For a new CQ there. Its first arming would otherwise leave its record as it is. */
void fw_mark_unarmed(struct fw_cq *cq);

/* With the queue pair's lock. Returns false if the stream was not in error. */
bool fw_revive_stream(struct fw_qp *qp, uint32_t stream);

extern const struct send_ring fw_send_ring;
