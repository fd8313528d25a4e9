/*
 * The CM on an InfiniBand subnet. Its messages are datagrams between QP1s, and its routes and
 * multicast groups come from the subnet administrator. Each port has a loopback address.
 */
#pragma once

#include "manager/cm/cm.h"

/* Returns 0 or a negative errno. */
int cm_subnet_start(struct cm *cm, struct management *management);

/* The administrator no longer knows the port as a member of any group. */
void cm_subnet_lose_groups(struct cm *cm, uint16_t port_id);
