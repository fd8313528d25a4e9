/*
 * Whether a message gets across the subnet: routes, link states, partitions and path migration.
 * A sender asks only when something has changed, and counts its traffic on the route's route
 * counter.
 */
#pragma once

#include "transport/shm/route.h"

/* A result beside NULL and a reason: the visit must start again. */
extern const char path_check_again[];

/* On a visit, with a current route. Each returns NULL if the message arrives, else why not. */
const char *path_check_connect(struct qp *qp, struct route *route, struct visit *visit);
/* For a message that has its own address, on any link. A group's has reached the member's port. */
const char *path_check_reach(const struct qp *qp, struct route *route,
			     const struct address *address);

uint16_t path_check_slid(const struct qp *qp, const struct address *address);

/* Counts a datagram with the wrong Q_Key. */
void path_check_refuse_qkey(const struct qp *qp, const struct route *route,
			    const struct address *address, uint32_t qkey);
