#include "hca/responder.h"

static int check_length(const struct admission *a)
{
	return unlikely(a->range.length > MAX_MESSAGE_BYTES)
		       ? refuse(QP_ERROR_INVALID_REQUEST, "a peer's request is longer than 2 GiB")
		       : 0;
}

enum qp_error responder_check_depth(const struct qp_record *qp, uint32_t replies_due,
				    uint32_t max_replies)
{
	if (likely(!max_replies || replies_due < max_replies))
		return QP_ERROR_NONE;
	return refuse(QP_ERROR_INVALID_REQUEST,
		      "QP %#x got more reads and atomics than its max_dest_rd_atomic, %u", qp->qpn,
		      max_replies);
}

enum qp_error responder_check_rights(const struct qp_record *qp, uint32_t access)
{
	if (likely(responder_allows(qp, access)))
		return QP_ERROR_NONE;
	if (qp->access & access)
		return refuse(QP_ERROR_INVALID_REQUEST,
			      "QP %#x has a max_dest_rd_atomic of 0, and needs at least 1",
			      qp->qpn);
	return refuse(QP_ERROR_INVALID_REQUEST, "QP %#x has qp_access_flags %s, and needs %s",
		      qp->qpn, access_text(qp->access).text, access_text(access).text);
}

static ALWAYS_INLINE int check_rights(const struct admission *a)
{
	if (likely(responder_allows(a->qp, a->access)) ||
	    (!a->range.length && fabric_link(a->arena->session->fabric)->has_ready_message))
		return 0;
	return (int)responder_check_rights(a->qp, a->access);
}

/* Both the address that the request names, and the one that its key turns that into. */
static int check_alignment(const struct admission *a, uint64_t address)
{
	if (likely(!a->is_atomic || (address & (a->range.length - 1)) == 0))
		return 0;
	return refuse(QP_ERROR_INVALID_REQUEST, "an atomic at %#" PRIx64 " is not %u-byte aligned",
		      a->range.addr, a->range.length);
}

/* IBTA C9-88: the key and address of an empty request are not checked. */
static ALWAYS_INLINE int check_key(struct admission *a)
{
	struct key_use use = responder_key_use(a->qp, a->access);

	if (unlikely(!a->range.length)) {
		a->span = (struct span){ 0 };
		return 0;
	}

	enum key_verdict verdict = key_resolve(a->arena, use, a->range, &a->span);

	if (likely(!verdict))
		return 0;
	key_explain(a->arena, verdict, use, a->range, "rkey");
	return refuse_as(QP_ERROR_ACCESS);
}

/* A bad key that comes with immediate data is told by the receive that the message has taken. */
static ALWAYS_INLINE int check_key_and_receive(struct admission *a)
{
	if (likely(!a->take_receive))
		return check_key(a);
	if (a->is_key_first || !responder_is_reliable(a->qp))
		return check_key(a) ?: a->take_receive(a->owner);
	return a->take_receive(a->owner) ?: check_key(a) ? refuse_as(QP_ERROR_RECEIVE_ACCESS) : 0;
}

/* Inlined, so that each caller drops the checks that cannot apply to it. */
ALWAYS_INLINE int responder_admit(struct admission *a)
{
	return check_length(a)
		?: (int)responder_check_depth(a->qp, a->replies_due, a->max_replies)
		?: check_rights(a)
		?: check_alignment(a, a->range.addr)
		?: check_key_and_receive(a)
		?: check_alignment(a, a->span.address);
}

int responder_lacks_receive(struct session *session, const struct qp_record *qp)
{
	const struct link_traits *link = fabric_link(session->fabric);

	if (!responder_is_reliable(qp)) {
		fabric_port(session->fabric, qp->port)->receive_drops++;
		return refuse(RESPONDER_DROPS, "it had no receive");
	}
	if (link->has_rnr_nak)
		return RESPONDER_NOT_READY;
	return refuse(QP_ERROR_FATAL, "QP %#x had no receive for a message, and %s does not retry",
		      load_relaxed(&qp->qpn), link->name);
}

bool responder_survives(const struct qp_record *qp, enum qp_error error)
{
	return !responder_is_reliable(qp) && error != QP_ERROR_RECEIVE_LENGTH &&
	       error != QP_ERROR_RECEIVE_PROTECTION;
}

bool responder_admits_qkey(const struct qp_record *qp, uint32_t qkey)
{
	uint32_t wanted = load_relaxed(&qp->qkey);

	return qkey == wanted ||
	       refuse(false, "its Q_Key is %#x, and the receiver's is %#x", qkey, wanted);
}

/* NO-REASON: it only translates. */
const struct error_effects *responder_effects(enum qp_error error)
{
	static const struct error_effects effects[] = {
		[QP_ERROR_NONE] = { IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR },
		[QP_ERROR_INVALID_REQUEST] = { IBV_WC_REM_INV_REQ_ERR, IBV_WC_WR_FLUSH_ERR, true,
					       IBV_EVENT_QP_REQ_ERR },
		[QP_ERROR_ACCESS] = { IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR, true,
				      IBV_EVENT_QP_ACCESS_ERR },
		[QP_ERROR_RECEIVE_ACCESS] = { IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR },
		[QP_ERROR_RECEIVE_LENGTH] = { IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR },
		[QP_ERROR_RECEIVE_PROTECTION] = { IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR },
		[QP_ERROR_FATAL] = { IBV_WC_REM_OP_ERR, IBV_WC_WR_FLUSH_ERR, true,
				     IBV_EVENT_QP_FATAL },
		[QP_ERROR_REPORTED] = { IBV_WC_REM_OP_ERR, IBV_WC_WR_FLUSH_ERR },
	};

	return &effects[error < ARRAY_SIZE(effects) ? error : QP_ERROR_FATAL];
}
