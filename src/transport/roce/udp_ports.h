/* This process's UDP sockets. The manager opens them, in its own network namespace. */
#pragma once

#include "net/udp.h"

/*
 * Needs the adapter lock. Gets the receiving socket if this is the first call, and has the packets
 * for `qpn` steered to it. Returns 0 or a negative errno.
 */
int udp_ports_claim(uint32_t qpn);

/* Good after udp_ports_claim(). */
const struct udp_socket *udp_ports_receiver(void);

/*
 * A network card merges the packets of one flow before they are steered. So those for different
 * processes of a host leave by different source ports, as far as a few sockets allow.
 */
const struct udp_socket *udp_ports_sender(const struct address *address, uint32_t dest_qpn);

/* In the child of a fork. */
void udp_ports_forget(void);
