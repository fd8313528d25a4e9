/* XRC receive queue pairs that outlive their process, in one that has a handle on them. */
#pragma once

#include "hca/qp.h"

/*
 * Unless another process does, takes over the block of numbers that a target of a member that has
 * gone was in, with each of its targets that somebody still holds.
 */
void xrc_inherit(struct hca *hca, struct peer *owner, uint32_t qpn, uint32_t index,
		 const struct transport *transport);
