/*
 * An XRC receive queue pair is a hidden target in the process that made it, and programs have only
 * handles on it. This is what the two share.
 */
#pragma once

#include "ipc/peer.h"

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

/*
 * These two take the record of a target of the session's own. The first gives NULL for any other
 * queue pair.
 */
struct xrc_share *xrc_share_of(struct session *session, const struct qp_record *target);
void xrc_share_raise(struct session *session, const struct qp_record *target,
		     enum ibv_event_type type);

/* Forgets the holders that have gone. */
bool xrc_is_held(struct session *session, struct xrc_share *share);
void xrc_alert_holders(struct session *session, const struct xrc_share *share);
