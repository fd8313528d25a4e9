/* What faults and captures do to RoCE packets. Callers hold the queue pair's lock. */
#pragma once

#include "hca/qp.h"
#include "net/udp.h"

/* A packet that another is to overtake. */
struct held_packet;

/* All zeros is a start. */
struct udp_debug {
	uint32_t draws;
	struct held_packet *held;
};

/* Stands for udp_batch_add(). */
void udp_debug_add(struct udp_debug *debug_state, struct qp *qp, struct udp_batch *batch,
		   const struct packet *packet, const struct iovec *payload, uint32_t pieces);

/* Sends a held packet that nothing has overtaken by its time. */
void udp_debug_expire(struct udp_debug *debug_state, struct qp *qp, uint64_t now_ns);

/* Returns false if a packet that has come is lost after all. */
bool udp_debug_admits(struct udp_debug *debug_state, const struct qp *qp,
		      const struct udp_arrival *arrival);

/* Shows a packet to the captures, unless its sender is of this fabric, and so has. */
void udp_debug_show(struct session *session, const struct udp_arrival *arrival);
