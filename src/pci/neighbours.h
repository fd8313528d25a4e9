/*
 * Proxy ARP and neighbour discovery. A guest's kernel sends RoCE only to an address whose MAC it
 * has learned, and neither the host's programs nor other hosts are on its Ethernet.
 */
#pragma once

#include "pci/state.h"

/* For its SQs: it sends frames as any raw queue pair does, and notes the questions among them. */
extern const struct transport neighbours_transport;

/* With no lock of a queue: sends the answers that are due. */
void neighbours_answer(struct function *function);
