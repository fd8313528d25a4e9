/*
 * The responder's rules, in their one order. Every transport calls them: a peer on a visit to the
 * responder's records, and the owner for what comes to it in packets.
 */
#pragma once

#include "hca/match.h"

/* Results beside those of enum qp_error. Each comes with its reason. */
#define RESPONDER_NOT_READY (-50) /* there is no receive, and the requester is to try again */
#define RESPONDER_DROPS (-51)	  /* the requester does not learn of it */

/* A write, a read or an atomic, or a packet of one. */
struct admission {
	struct arena *arena; /* these two are the responder's */
	const struct qp_record *qp;
	uint32_t access;      /* the one remote right that it needs */
	struct ibv_sge range; /* with the rkey */
	bool is_atomic;

	/* For one that is answered later: how many are waiting, and how many may. 0 is no limit. */
	uint32_t replies_due, max_replies;

	/* For immediate data, or NULL. What it returns, if not 0, ends the admission. */
	int (*take_receive)(void *owner);
	void *owner;
	/* On a wire, the key comes in an earlier packet than the immediate data. */
	bool is_key_first;

	struct span span; /* the result */
};

static ALWAYS_INLINE bool responder_is_reliable(const struct qp_record *qp)
{
	return qp->type != IBV_QPT_UC;
}

/* Whether the queue pair itself permits one of the remote access rights. */
static ALWAYS_INLINE bool responder_allows(const struct qp_record *qp, uint32_t access)
{
	return load_relaxed(&qp->access) & access &&
	       (access == IBV_ACCESS_REMOTE_WRITE || load_relaxed(&qp->max_dest_rd_atomic));
}

static ALWAYS_INLINE struct key_use responder_key_use(const struct qp_record *qp, uint32_t access)
{
	return (struct key_use){ .pd = qp->pd, .qpn = load_relaxed(&qp->qpn), .access = access };
}

/* Returns 0, an enum qp_error, or what `take_receive` has. */
int responder_admit(struct admission *admission);

/* Two links of that chain, for XRC, where they are one queue pair's and the keys another's. */
enum qp_error responder_check_depth(const struct qp_record *qp, uint32_t replies_due,
				    uint32_t max_replies);
enum qp_error responder_check_rights(const struct qp_record *qp, uint32_t access);

/*
 * For a message that finds no receive. Returns one of the two results above, or an enum qp_error.
 */
int responder_lacks_receive(struct session *session, const struct qp_record *qp);

/* Whether an error only costs the message, and leaves the queue pair as it is. */
bool responder_survives(const struct qp_record *qp, enum qp_error error);

/* Gives the reason if it returns false. */
bool responder_admits_qkey(const struct qp_record *qp, uint32_t qkey);

/* What each error looks like from both sides (IBTA 9.9). */
struct error_effects {
	enum ibv_wc_status requester;
	enum ibv_wc_status receive; /* of the receive that was being filled, if one was */
	bool has_event;
	enum ibv_event_type event;
};

const struct error_effects *responder_effects(enum qp_error error);
