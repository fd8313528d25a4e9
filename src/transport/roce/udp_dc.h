/*
 * DC by packets, in a format of our own. Each request is a connection, which its first packet opens
 * and the initiator's next request ends. Callers hold the queue pair's lock.
 */
#pragma once

#include "hca/qp.h"
#include "net/udp.h"

/* For a DCI or a DCT that packets can reach. */
extern const struct transport udp_dc;

void udp_dc_receive(struct qp *qp, const struct udp_arrival *arrival);

/* For a DCI whose deadline has come. */
void udp_dc_transmit(struct qp *qp);
