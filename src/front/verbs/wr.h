/* The ibv_wr_* calls. A batch is built in the send queue, and runs whole or not at all. */
#pragma once

#include "front/verbs/verbs.h"

/* For a new queue pair that has asked for them. */
void wr_start_using(struct qp_handle *handle);

/* Adds to the batch. Returns the new request, or NULL if the batch has failed. */
struct request *wr_add(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t immediate);
