/* What the two halves of the UD transport share. */
#pragma once

#include "transport/shm/dispatch.h"
#include "transport/shm/path_check.h"

#define ROUTES 64

/* Recent destinations, by QP number. */
struct route_cache {
	struct addressed_route *routes[ROUTES];
	bool is_waiting;	   /* the oldest datagram has been tried */
	struct dispatch *dispatch; /* once it has used an offload, or met rules */
	/* What is sent for a request with offloads: the frame that `dispatch` has loaded. */
	bool has_part;
	struct request part;
	struct ibv_sge part_sge;
	struct addressed_route *steered; /* by which the last part came to rules, or NULL */
};

static inline bool datagram_is_to_group(struct session *session, const struct address *address)
{
	return session->subnet ? lid_is_multicast(address->dlid) : gid_is_multicast(&address->dgid);
}

static inline uint32_t datagram_mtu_bytes(const struct qp *qp)
{
	return 1U << mtu_shift(qp_port(qp)->mtu);
}

static inline void datagram_count_on_way(const struct addressed_route *entry, uint32_t length)
{
	if (entry->route.route_counter && entry->generation)
		traffic_count_out(&entry->route.route_counter->traffic, length);
}

/* local_datagram.c */

void datagram_write_grh(struct session *session, const struct request *request, uint8_t *grh);
struct datagram_trailer datagram_trailer_for(const struct qp *qp, const struct address *address,
					     const struct route *route, bool checksum_ok);
/* One datagram as it is. This and those below return what a transport's `execute` does. */
int datagram_send(struct qp *qp, struct request *request, bool will_sleep);

/* datagram_frames.c */

/* Takes a datagram that the route's target has accepted through that one's rules. */
int datagram_steer(struct qp *qp, struct request *request, const struct route *route,
		   bool will_sleep);
int datagram_send_offloaded(struct qp *qp, struct request *request, bool will_sleep);
