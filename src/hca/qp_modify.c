#include "hca/qp_modify.h"

#include "hca/migration.h"
#include "hca/qp_state.h"
#include "hca/sq_run.h"
#include "proto/bth.h"

#define MAX_TIMER_CODE 31

#define PATH (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)
#define PLACE (IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define PEER (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RC_SENDER (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define RC_RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RUNNING_UC (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | PATH)
#define RUNNING                                                                                \
	{                                                                                      \
		RUNNING_UC | IBV_QP_MIN_RNR_TIMER, RUNNING_UC, IBV_QP_CUR_STATE | IBV_QP_QKEY, \
			IBV_QP_CUR_STATE, IBV_QP_CUR_STATE | IBV_QP_MIN_RNR_TIMER              \
	}
#define AT_INIT                                                                                \
	{                                                                                      \
		PLACE | IBV_QP_ACCESS_FLAGS, PLACE | IBV_QP_ACCESS_FLAGS, PLACE | IBV_QP_QKEY, \
			IBV_QP_PORT, PLACE, PLACE | IBV_QP_ACCESS_FLAGS                        \
	}
#define AT_RTR (IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX)
#define AT_SQD (IBV_QP_AV | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | PATH)

/* Masks for RC, UC, UD, the queue pairs that need only a port, DCI and DCT. */
struct transition {
	enum ibv_qp_state from, to;
	int required[6], optional[6];
};

/* Beside these, any state may go to RESET, and any but RESET to ERR, with no attribute. */
static const struct transition transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT, .required = AT_INIT },
	{ IBV_QPS_INIT, IBV_QPS_INIT, .optional = AT_INIT },
	{ IBV_QPS_INIT, IBV_QPS_RTR,
	  .required = { PEER | RC_RESPONDER, PEER, 0, 0, IBV_QP_PATH_MTU,
			IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER },
	  .optional = { AT_RTR, AT_RTR, IBV_QP_PKEY_INDEX | IBV_QP_QKEY, 0, IBV_QP_PKEY_INDEX } },
	{ IBV_QPS_RTR, IBV_QPS_RTS,
	  .required = { IBV_QP_SQ_PSN | RC_SENDER, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN, 0,
			IBV_QP_SQ_PSN | RC_SENDER },
	  .optional = RUNNING },
	{ IBV_QPS_RTS, IBV_QPS_RTS, .optional = RUNNING },
	{ IBV_QPS_RTS, IBV_QPS_SQD,
	  .optional = { IBV_QP_EN_SQD_ASYNC_NOTIFY, IBV_QP_EN_SQD_ASYNC_NOTIFY,
			IBV_QP_EN_SQD_ASYNC_NOTIFY, IBV_QP_EN_SQD_ASYNC_NOTIFY } },
	{ IBV_QPS_SQD, IBV_QPS_RTS, .optional = RUNNING },
	{ IBV_QPS_SQD, IBV_QPS_SQD,
	  .optional = { AT_SQD | IBV_QP_PORT | RC_SENDER | RC_RESPONDER, AT_SQD,
			IBV_QP_PKEY_INDEX | IBV_QP_QKEY } },
	{ IBV_QPS_SQE, IBV_QPS_RTS,
	  .optional = { 0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS, IBV_QP_CUR_STATE | IBV_QP_QKEY,
			IBV_QP_CUR_STATE } },
};

/* The attributes that are one number: where each is, and the most that it may be. */
static const struct attribute {
	int bit;
	const char *name;
	size_t offset, size;
	uint32_t max; /* 0 if any value will do, or if check_values() knows better */
} attributes[] = {
#define ATTRIBUTE(bit, field, max)                                   \
	{                                                            \
		bit, #field, offsetof(struct ibv_qp_attr, field),    \
			sizeof((struct ibv_qp_attr){ 0 }.field), max \
	}
	ATTRIBUTE(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, 0),
	ATTRIBUTE(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0),
	ATTRIBUTE(IBV_QP_PKEY_INDEX, pkey_index, 0),
	ATTRIBUTE(IBV_QP_PORT, port_num, 0),
	ATTRIBUTE(IBV_QP_QKEY, qkey, 0),
	ATTRIBUTE(IBV_QP_AV, ah_attr, 0),
	ATTRIBUTE(IBV_QP_PATH_MTU, path_mtu, 0),
	ATTRIBUTE(IBV_QP_TIMEOUT, timeout, MAX_TIMER_CODE),
	ATTRIBUTE(IBV_QP_RETRY_CNT, retry_cnt, MAX_RETRIES),
	ATTRIBUTE(IBV_QP_RNR_RETRY, rnr_retry, MAX_RETRIES),
	ATTRIBUTE(IBV_QP_RQ_PSN, rq_psn, 0),
	ATTRIBUTE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0),
	ATTRIBUTE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, MAX_TIMER_CODE),
	ATTRIBUTE(IBV_QP_SQ_PSN, sq_psn, 0),
	ATTRIBUTE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0),
	ATTRIBUTE(IBV_QP_DEST_QPN, dest_qp_num, 0),
	ATTRIBUTE(IBV_QP_ALT_PATH, alt_ah_attr, 0),
	ATTRIBUTE(IBV_QP_ALT_PATH, alt_pkey_index, 0),
	ATTRIBUTE(IBV_QP_ALT_PATH, alt_port_num, 0),
	ATTRIBUTE(IBV_QP_ALT_PATH, alt_timeout, MAX_TIMER_CODE),
	ATTRIBUTE(IBV_QP_PATH_MIG_STATE, path_mig_state, 0),
#undef ATTRIBUTE
};

static struct flags_text mask_text(int mask)
{
	static const char *const names[] = { "STATE",
					     "CUR_STATE",
					     "EN_SQD_ASYNC_NOTIFY",
					     "ACCESS_FLAGS",
					     "PKEY_INDEX",
					     "PORT",
					     "QKEY",
					     "AV",
					     "PATH_MTU",
					     "TIMEOUT",
					     "RETRY_CNT",
					     "RNR_RETRY",
					     "RQ_PSN",
					     "MAX_QP_RD_ATOMIC",
					     "ALT_PATH",
					     "MIN_RNR_TIMER",
					     "SQ_PSN",
					     "MAX_DEST_RD_ATOMIC",
					     "PATH_MIG_STATE",
					     "CAP",
					     "DEST_QPN" };

	return flags_text((uint32_t)mask, "IBV_QP_", names, ARRAY_SIZE(names));
}

/* An iWARP queue pair gets its peer, and goes to RTS, only by a connection. */
static int check_iwarp_transition(const struct qp *qp, enum ibv_qp_state to, int mask)
{
	enum ibv_qp_state from = qp->state;

	if (mask & (PEER | IBV_QP_SQ_PSN | IBV_QP_QKEY) || (to == IBV_QPS_RTS && from != to))
		return refuse(-EINVAL, "QP %#x is iWARP's, and only librdmacm can connect it",
			      qp->qpn);
	if (to == from || to == IBV_QPS_RESET || (to == from + 1 && to <= IBV_QPS_RTR) ||
	    (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return 0;
	return refuse(-EINVAL, "QP %#x cannot go from %s to %s", qp->qpn, qp_state_name(from),
		      qp_state_name(to));
}

/* An XRC queue pair is half of an RC one. As in Linux, the other half's attributes are ignored. */
static int ignored_attributes(const struct qp *qp)
{
	if (qp->source != qp)
		return PLACE | IBV_QP_QKEY | IBV_QP_SQ_PSN;
	/* Each of DC's requests has its own address. */
	if (qp->type == QPT_DCI || qp->type == QPT_DCT)
		return IBV_QP_AV;
	return qp->type == IBV_QPT_XRC_SEND   ? RC_RESPONDER
	       : qp->type == IBV_QPT_XRC_RECV ? RC_SENDER & ~IBV_QP_TIMEOUT
					      : 0;
}

static int check_transition(const struct qp *qp, enum ibv_qp_state to, int mask)
{
	enum ibv_qp_state from = qp->state;
	bool needs_only_port = qp->type == IBV_QPT_RAW_PACKET || qp->source != qp || qp->is_wq;
	unsigned type = qp->type == QPT_DCT   ? 5
			: qp->type == QPT_DCI ? 4
			: needs_only_port     ? 3
			: qp_is_reliable(qp)  ? 0
					      : qp->type - IBV_QPT_RC;
	bool known = to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
	int required = 0, optional = 0;

	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		if (transitions[i].from == from && transitions[i].to == to) {
			known = true;
			required = transitions[i].required[type] & ~ignored_attributes(qp);
			optional = transitions[i].optional[type];
		}
	}

	int missing = required & ~mask, extra = mask & ~(required | optional | IBV_QP_STATE);

	if (!known || (qp->type == QPT_DCT && to == IBV_QPS_RTS))
		return refuse(-EINVAL, "QP %#x cannot go from %s to %s", qp->qpn,
			      qp_state_name(from), qp_state_name(to));
	if (missing || extra)
		return refuse(-EINVAL, "%s QP %#x from %s to %s: attr_mask %#x %s %s",
			      qp_type_name(qp->type), qp->qpn, qp_state_name(from),
			      qp_state_name(to), (unsigned)mask,
			      missing ? "lacks" : "must not have",
			      mask_text(missing ? missing : extra).text);
	if (qp->attr.sq_draining && to != IBV_QPS_RESET && to != IBV_QPS_ERR)
		return refuse(-EINVAL, "QP %#x has not drained yet", qp->qpn);
	return 0;
}

/* Checks the attributes as they would be afterwards. */
static int check_values(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	uint32_t rd_atomic = session_limits(qp->session)->rd_atomic;
	const struct port *port = NULL;

#pragma GCC unroll 32
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		uint8_t value = *((const uint8_t *)attr + attributes[i].offset);

		if (attributes[i].max && value > attributes[i].max)
			return refuse(-EINVAL, "%s is %u, above %u", attributes[i].name, value,
				      attributes[i].max);
	}
	if (attr->max_rd_atomic > rd_atomic || attr->max_dest_rd_atomic > rd_atomic)
		return refuse(-EINVAL, "max_rd_atomic is %u and max_dest_rd_atomic %u, above %u",
			      attr->max_rd_atomic, attr->max_dest_rd_atomic, rd_atomic);
	if (max_u64(attr->pkey_index, attr->alt_pkey_index) >=
	    fabric_link(qp->session->fabric)->pkey_count)
		return refuse(-EINVAL,
			      "pkey_index is %u and alt_pkey_index %u, but the table ends at %u",
			      attr->pkey_index, attr->alt_pkey_index,
			      fabric_link(qp->session->fabric)->pkey_count - 1);
	if (mask & (IBV_QP_PORT | IBV_QP_PATH_MTU) &&
	    !(port = context_port(qp->object.context, attr->port_num)))
		return refuse_as(-EINVAL);

	/* Linux's CM takes on the MTU that a peer asks for, whatever its own port has. */
	uint32_t mtu =
		!port || context_device(qp->object.context)->has_guest ? IBV_MTU_4096 : port->mtu;

	if (mask & IBV_QP_PATH_MTU && (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > mtu))
		return refuse(-EINVAL, "path_mtu is %u, outside %u to the port's %u",
			      attr->path_mtu, IBV_MTU_256, mtu);
	if (mask & IBV_QP_AV && attr->ah_attr.port_num != attr->port_num)
		return refuse(-EINVAL, "ah_attr.port_num is %u, but the queue pair is on port %u",
			      attr->ah_attr.port_num, attr->port_num);
	return migration_check(qp, attr, mask);
}

static void publish_attributes(struct qp *qp, int mask)
{
	const struct ibv_qp_attr *attr = &qp->attr;
	struct qp_record *record = qp->record;

	if (mask & IBV_QP_PORT)
		record->port = port_id(qp->object.context->device, attr->port_num);
	if (mask & IBV_QP_DEST_QPN) {
		record->dest_qpn = attr->dest_qp_num;
		record->first_psn = attr->rq_psn;
	}
	if (mask & IBV_QP_SQ_PSN)
		qp->sq.psn = record->first_send_psn = attr->sq_psn;
	if (mask & IBV_QP_AV ||
	    (mask & IBV_QP_PKEY_INDEX && qp->type == IBV_QPT_UD && qp->session->subnet))
		qp->transport->disconnect(qp);
	store_relaxed(&record->access, attr->qp_access_flags);
	store_relaxed(&record->qkey, attr->qkey);
	store_relaxed(&record->min_rnr_timer, attr->min_rnr_timer);
	store_relaxed(&record->max_dest_rd_atomic,
		      qp->type == QPT_DCT ? 1 : attr->max_dest_rd_atomic);
}

static void enter(struct qp *qp, enum ibv_qp_state state)
{
	if (state == IBV_QPS_RESET) {
		qp_enter_reset(qp);
	} else if (state == IBV_QPS_ERR) {
		qp_enter_error(qp);
	} else {
		qp->attr.sq_draining = state == IBV_QPS_SQD && qp->state == IBV_QPS_RTS;
		qp_close(qp, state);
		sq_run(qp, false);
	}
}

/* Each change brings a queue pair up to date with its underlay. Returns the mask for that. */
static int follow_source(const struct qp *qp, enum ibv_qp_state to, struct ibv_qp_attr *attr)
{
	if (qp->source == qp || to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return 0;
	attr->port_num = qp->source->attr.port_num;
	attr->pkey_index = qp->source->attr.pkey_index;
	attr->qkey = qp->source->attr.qkey;
	return IBV_QP_PORT | (attr->pkey_index == qp->attr.pkey_index ? 0 : IBV_QP_PKEY_INDEX);
}

static int modify_locked(struct qp *qp, const struct ibv_qp_attr *given, int mask)
{
	qp_notice_state_word(qp);

	enum ibv_qp_state to = mask & IBV_QP_STATE ? given->qp_state : qp->state;
	struct ibv_qp_attr attr = qp->attr;
	struct address address = qp->address;
	const struct network_ops *network = qp->object.hca->network;
	bool is_raw = qp->type == IBV_QPT_RAW_PACKET;
	bool has_stream = fabric_link(qp->session->fabric)->has_streams && !is_raw;

	/* It is how librdmacm closes an iWARP connection. */
	if (has_stream && to == IBV_QPS_SQD)
		to = IBV_QPS_ERR;

	int ret =
		has_stream ? check_iwarp_transition(qp, to, mask) : check_transition(qp, to, mask);

	if (ret)
		return ret;
	if (mask & IBV_QP_CUR_STATE && given->cur_qp_state != qp->state)
		return refuse(-EINVAL, "cur_qp_state is %s, but QP %#x is in %s",
			      qp_state_name(given->cur_qp_state), qp->qpn,
			      qp_state_name(qp->state));

	if (to == IBV_QPS_SQD)
		attr.en_sqd_async_notify = 0;
#pragma GCC unroll 32 /* which makes each copy a single move */
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++)
		if (mask & attributes[i].bit)
			memcpy((char *)&attr + attributes[i].offset,
			       (const char *)given + attributes[i].offset, attributes[i].size);
	/* Programs pass random numbers, and adapters take the low 24 bits. */
	attr.rq_psn &= PSN_MASK;
	attr.sq_psn &= PSN_MASK;
	if (attr.dest_qp_num > QPN_MASK)
		return refuse(-EINVAL, "dest_qp_num %#x has more than 24 bits", attr.dest_qp_num);
	mask |= follow_source(qp, to, &attr);
	ret = check_values(qp, &attr, mask);
	if (ret || (mask & IBV_QP_AV &&
		    (ret = address_resolve(qp->object.context, &attr.ah_attr, &address))))
		return ret;
	if (to == IBV_QPS_RTR && !has_stream && !is_raw && network &&
	    !qp->transport->sends_no_packets && (ret = network->choose_path(qp, &attr, &address)))
		return ret;

	if (to == IBV_QPS_RTR && mask & IBV_QP_DEST_QPN && !qp->wire)
		peer_prepare(qp->session, fabric_qpn_owner(qp->session->fabric, attr.dest_qp_num));
	qp->attr = attr;
	qp->address = address;
	publish_attributes(qp, mask);
	migration_apply(qp, mask);
	enter(qp, to);
	return 0;
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	/* A program that has lost its device must still be able to flush and reset. */
	bool tears_down = mask & IBV_QP_STATE &&
			  (attr->qp_state == IBV_QPS_ERR || attr->qp_state == IBV_QPS_RESET);
	int ret = tears_down && !object_is_inherited(&qp->object) ? 0 : object_check(&qp->object);

	if (ret)
		return ret;
	/* What reached the host before this call must not be flushed by it. */
	if (load_relaxed(&qp->recv_cq->wire_users))
		qp->object.hca->network->take_in(qp->object.hca);
	scoped_lock(&qp->lock, LOCK_QP);
	return modify_locked(qp, attr, mask & ~ignored_attributes(qp));
}

int qp_start(struct qp *qp, uint8_t port_number, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { IBV_QPS_INIT, .port_num = port_number };
	int ret = qp_modify(qp, &attr, IBV_QP_STATE | IBV_QP_PORT);

	while (!ret && attr.qp_state++ < state)
		ret = qp_modify(qp, &attr, IBV_QP_STATE);
	return ret;
}

void qp_establish(struct qp *qp, const struct ibv_qp_attr *attr, const union ibv_gid *dgid)
{
	qp->attr.port_num = attr->port_num;
	qp->attr.path_mtu = context_port(qp->object.context, attr->port_num)->mtu;
	qp->attr.qp_access_flags = REMOTE_ACCESS;
	qp->attr.max_rd_atomic = attr->max_rd_atomic;
	qp->attr.max_dest_rd_atomic = attr->max_dest_rd_atomic;
	qp->attr.timeout = 0; /* the stream says when the peer has gone */
	qp->address.dgid = *dgid;
	peer_prepare(qp->session, fabric_qpn_owner(qp->session->fabric, attr->dest_qp_num));
	publish_attributes(qp, IBV_QP_PORT | IBV_QP_SQ_PSN);
	qp_close(qp, IBV_QPS_RTS);

	/* A peer on this host may be trying already, and this is what lets it in. */
	qp->attr.dest_qp_num = attr->dest_qp_num;
	qp->record->first_psn = 0;
	atomic_thread_fence(memory_order_release);
	qp->record->dest_qpn = attr->dest_qp_num;
}

int qp_query(struct qp *qp, struct ibv_qp_attr *attr)
{
	if (object_is_inherited(&qp->object))
		return object_check(&qp->object);
	scoped_lock(&qp->lock, LOCK_QP);
	qp_notice_state_word(qp);

	uint64_t progress = load_relaxed(&qp->record->progress);

	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = qp->state;
	attr->path_mig_state = migration_state(load_relaxed(&qp->record->state_word));
	if (qp->state >= IBV_QPS_RTS)
		attr->sq_psn = qp->sq.psn & PSN_MASK;
	if (qp_progress_is_of(progress, word_incarnation(load_relaxed(&qp->record->state_word))))
		attr->rq_psn = qp_progress_psn(progress);
	return 0;
}
