/* The manager's upkeep of the multicast groups, which senders read without a lock. */
#pragma once

#include "abi/fabric.h"

/* Return 0 or a negative errno. */
int groups_attach(struct fabric *fabric, const union ibv_gid *gid, uint32_t qpn);
int groups_detach(struct fabric *fabric, const union ibv_gid *gid, uint32_t qpn);

/* Before the member's QP numbers are freed. */
void groups_detach_member(struct fabric *fabric, uint32_t member_id);
