/* What an XRC receive queue pair and its handles share, and what the parts of xrc.h do. */
#pragma once

#include "hca/xrc.h"

#define XRC_MAX_HANDLES 384
#define XRC_EVENTS 16

/* In the target's arena. It stays for as long as any handle has a place in it. */
struct xrc_share {
	_Atomic uint64_t holders[XRC_MAX_HANDLES]; /* member IDs; 0 in a free place */
	_Atomic bool is_closing;
	_Atomic uint32_t event_count;
	uint8_t events[XRC_EVENTS];

	/* One handle at a time has the owner's progress thread modify the target, and query it. */
	_Atomic uint32_t caller, asked, answered;
	int mask, result;
	struct ibv_qp_attr attr;

	struct ibv_qp_attr latest; /* for a holder that takes the target over */
};

/* The number for DOORBELL_XRC that is for the handles. A target's is its index plus one. */
#define XRC_FOR_HANDLES 0

/* xrc_target.c */

/* `index` is QP_ANY_INDEX, or a reserved one. A new target is known to no domain. */
int xrc_make_target(uint32_t device, uint32_t index, const struct transport *transport,
		    struct qp **target);
struct xrc_share *xrc_share_of(const struct qp *target);
bool xrc_is_held(struct xrc_share *share);
void xrc_destroy_if_unheld(struct qp *target);
int xrc_modify_and_query(struct qp *target, struct ibv_qp_attr *attr, int mask);
void xrc_alert_holders(const struct xrc_share *share);

/* xrc_handle.c */

/* Passes on events, and follows the targets that have moved. */
void xrc_serve_handles(void);
void xrc_forget_handles(void);

/* xrc_heir.c */

/*
 * Unless another process does, takes over the block of numbers that a target of a member that has
 * gone was in, with each of its targets that somebody still holds.
 */
void xrc_inherit(struct peer *owner, uint32_t qpn, uint32_t index,
		 const struct transport *transport);
