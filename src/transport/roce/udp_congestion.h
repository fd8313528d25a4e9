/* RoCEv2's congestion notifications (IBTA annex 17.9.3). Callers hold the queue pair's lock. */
#pragma once

#include "transport/roce/udp_end.h"

#include <netinet/ip.h>

static inline bool udp_is_marked(const struct udp_arrival *arrival)
{
	return IPTOS_ECN(arrival->tuple.address.traffic_class) == IPTOS_ECN_CE &&
	       arrival->from_network;
}

/* Tells the packet's sender that a switch has marked it. */
void udp_congestion_notify(struct qp *qp, const struct udp_arrival *arrival);

/* Takes a notification. */
void udp_congestion_react(struct qp *qp);
