/*
 * Whether a message gets across the subnet: routes, link states, partitions and path migration.
 * A sender asks only when something has changed, and counts its traffic on the route's route
 * counter.
 */
#pragma once

#include "hca/address.h"
#include "transport/shm/route.h"

/* A result beside NULL and a reason: the visit must start again. */
extern const char path_check_again[];

/* On a visit, with a current route. Each returns NULL if the message arrives, else why not. */
const char *path_check_connect(struct qp *qp, struct route *route, struct visit *visit);
/* A route for messages that each have their own address. */
struct addressed_route {
	struct route route;
	struct address address; /* that was last found to lead there */
	uint64_t generation;	/* the fabric's at that time, or 0 */
};

static inline bool path_check_is_known(const struct qp *qp, const struct addressed_route *entry,
				       const struct address *address)
{
	return entry->generation == load_acquire(&qp->session->fabric->generation) &&
	       address_leads_alike(&entry->address, address);
}

/* On any link. A group's message has reached the member's port. It remembers a way that is good. */
const char *path_check_reach(const struct qp *qp, struct addressed_route *entry,
			     const struct address *address);
uint16_t path_check_slid(const struct qp *qp, const struct address *address);

/* Counts a datagram with the wrong Q_Key. */
void path_check_refuse_qkey(const struct qp *qp, const struct route *route,
			    const struct address *address, uint32_t qkey);
