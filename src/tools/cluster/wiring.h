/*
 * The hosts' Ethernet. Each has a veth pair to a bridge, of which there is one for each side of a
 * split. With shaped links it has a TAP interface instead, for switch.h. Failures are reported.
 */
#pragma once

#include "tools/cluster/cluster.h"

#define CLUSTER_MTU 9000

bool wiring_open(struct cluster *cluster);

/* For a caller in the host's new network namespace. */
bool wiring_connect(struct cluster *cluster, uint32_t host);

/* The kernel lets a link carry frames only a moment after it has come up. */
bool wiring_await_links(struct cluster *cluster);

/* Gives a host its carrier or takes that away, and moves it to a side. */
void wiring_plug(struct cluster *cluster, uint32_t host, bool is_plugged, uint32_t side);

bool wiring_address_ipoib(const struct cluster *cluster, uint32_t host);
