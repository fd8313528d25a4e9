/* A queue pair's traffic, as injected faults see it. Callers hold the queue pair's lock. */
#pragma once

#include "hca/qp.h"

/* `draws` counts the choices that the caller has made so far. */
struct fault_context fault_context_of(const struct qp *qp, const struct address *address,
				      uint32_t far_qpn, uint32_t operation, uint32_t draws);

/* Gives `draws` back, for the next fault context. */
static inline uint32_t fault_context_draws(const struct fault_context *fault_context)
{
	return (uint32_t)fault_context->draw;
}

/* The ID of the port at the far end, or 0 if it is not of this fabric. */
static inline uint16_t fault_context_far_port(const struct fault_context *fault_context)
{
	const struct party *far = &fault_context->ends[1];

	return far->port_number ? port_id((uint32_t)far->device, far->port_number) : 0;
}

/* Whether a fault has cut the link of either end. */
bool fault_context_is_cut(struct session *session, const struct fault_context *fault_context);
