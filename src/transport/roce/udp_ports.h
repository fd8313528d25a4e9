/* An adapter's UDP sockets. The manager opens them, in its own network namespace. */
#pragma once

#include "ipc/session.h"
#include "net/udp.h"

#define PLAIN_SENDERS 16 /* half for each family */
#define LABELLED_SENDERS 64
#define SENDERS (PLAIN_SENDERS + LABELLED_SENDERS)

struct udp_ports {
	struct session *session;
	pthread_mutex_t mutex;			      /* for opening a sender */
	struct udp_socket receiver, senders[SENDERS]; /* open if the port is not 0 */
	_Atomic uint32_t keys[SENDERS]; /* 0 until it has been asked for; see key_for() */
	uint64_t claimed[QPN_BLOCKS / 64];
};

/* Takes zeroed memory. */
void udp_ports_init(struct udp_ports *ports, struct session *session);

/*
 * Needs the adapter lock. Gets the receiving socket if this is the first call, and has the packets
 * for `qpn` steered to it. Returns 0 or a negative errno.
 */
int udp_ports_claim(struct udp_ports *ports, uint32_t qpn);

/*
 * A network card merges the packets of one flow before they are steered. So those for different
 * processes of a host leave by different source ports, as far as a few sockets allow.
 */
const struct udp_socket *udp_ports_sender(struct udp_ports *ports, const struct address *address,
					  uint32_t dest_qpn);
