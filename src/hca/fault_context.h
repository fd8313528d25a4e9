/* A queue pair's traffic, as injected faults see it. Callers hold the queue pair's lock. */
#pragma once

#include "hca/qp.h"

/* `draws` counts the choices that this series of encounters has made. */
struct encounter encounter_of(const struct qp *qp, const struct address *address, uint32_t far_qpn,
			      uint32_t operation, uint32_t draws);

/* Gives `draws` back, for the next encounter. */
static inline uint32_t encounter_draws(const struct encounter *encounter)
{
	return (uint32_t)encounter->draw;
}

/* The ID of the port at the far end, or 0 if it is not of this fabric. */
static inline uint16_t encounter_far_port(const struct encounter *encounter)
{
	const struct party *far = &encounter->ends[1];

	return far->port_number ? port_id((uint32_t)far->device, far->port_number) : 0;
}

/* Whether a fault has cut the link of either end. */
bool encounter_is_cut(const struct encounter *encounter);
