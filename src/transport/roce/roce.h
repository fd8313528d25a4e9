/*
 * The transport of a RoCE queue pair (IBTA chapter 9). It opens no socket and reads no clock: it
 * takes packets and the time, and gives packets, completions and a deadline.
 *
 * The caller holds the queue pair's lock, and is on no visit.
 */
#pragma once

#include "transport/roce/requester.h"
#include "transport/roce/responder.h"

/* One end of an RC or UC connection. */
struct roce {
	struct requester requester;
	struct responder responder;
};

/* The window outlasts it. */
void roce_init(struct roce *roce, struct qp *qp, struct window *window);
void roce_fini(struct roce *roce);

/* Takes a packet of the queue pair's service, from its peer. roce_transmit() must follow. */
void roce_receive(struct roce *roce, const struct turn *turn, const struct packet *packet);

/* Why the engine is run, which decides whether an acknowledgement waits for a request to join. */
enum roce_occasion {
	ROCE_POSTED,
	ROCE_POLLED, /* by a program whose polling will also serve the deadline */
	ROCE_OTHER,
};

/* Sends what is due. Returns when it must be called again, or NEVER. */
uint64_t roce_transmit(struct roce *roce, const struct turn *turn, enum roce_occasion occasion);

/* Sends a whole request of a UC queue pair, or one of a UD queue pair to `qpn`. */
enum ibv_wc_status roce_send_unreliable(const struct turn *turn, struct request *request,
					uint32_t qpn);

/* Takes a packet for a UD queue pair. */
void roce_receive_datagram(struct qp *qp, const struct packet *packet,
			   const struct address *address);
