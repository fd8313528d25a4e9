#include "mlx5/qpc.h"

#include "hca/qp_flush.h"
#include "hca/qp_modify.h"
#include "mlx5/doorbells.h"
#include "proto/bth.h"

#define ADS_AT 0x18
#define ADS_GID_AT 0x10
enum {
	ADS_FL = FIELD(0x0, 1),
	ADS_PKEY_INDEX = FIELD(0x10, 16),
	ADS_GRH = FIELD(0x28, 1),
	ADS_MLID = FIELD(0x29, 7),
	ADS_RLID = FIELD(0x30, 16),
	ADS_ACK_TIMEOUT = FIELD(0x40, 5),
	ADS_SRC_ADDR_INDEX = FIELD(0x48, 8),
	ADS_HOP_LIMIT = FIELD(0x58, 8),
	ADS_TCLASS = FIELD(0x64, 8),
	ADS_FLOW_LABEL = FIELD(0x6c, 20),
	ADS_DSCP = FIELD(0x10a, 6),
	ADS_UDP_SPORT = FIELD(0x110, 16),
	ADS_SL = FIELD(0x124, 4),
	ADS_VHCA_PORT_NUM = FIELD(0x128, 8),
};

enum {
	IN_OPT_PARAM_MASK = FIELD(0x80, 32),
	IN_OPT_PARAM_MASK_95_32 = FIELD(0x840, 64),
	EXT_DCI_STREAM_CHANNEL_ID = FIELD(0x890, 16),
};

/* The optional parameters. Those that are not listed cannot be given. */
enum {
	SETS_RRE = 1 << 1,
	SETS_RAE = 1 << 2,
	SETS_RWE = 1 << 3,
	SETS_PKEY = 1 << 4,
	SETS_Q_KEY = 1 << 5,
	SETS_RNR_TIMER = 1 << 6,
	SETS_DRAINING = 1 << 11,
	SETS_PORT = 1 << 16,
	KNOWN_OPTIONS = SETS_RRE | SETS_RAE | SETS_RWE | SETS_PKEY | SETS_Q_KEY | SETS_RNR_TIMER |
			SETS_DRAINING | SETS_PORT,
};
enum { REVIVES_STREAM = 1 << 0, SETS_UDP_SPORT = 1 << 2, ALLOWS_COPIES = 1 << 3 };

#define PEER (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define SENDER (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define PLACE (IBV_QP_PKEY_INDEX | IBV_QP_PORT)

static const struct service {
	uint8_t code;
	enum ibv_qp_type type;
	int attributes;
} services[] = {
	{ 0, IBV_QPT_RC, PLACE | IBV_QP_ACCESS_FLAGS | PEER | RESPONDER | SENDER | IBV_QP_SQ_PSN },
	{ 1, IBV_QPT_UC, PLACE | IBV_QP_ACCESS_FLAGS | PEER | IBV_QP_SQ_PSN },
	{ 2, IBV_QPT_UD, PLACE | IBV_QP_QKEY | IBV_QP_SQ_PSN },
	{ 5, QPT_DCI, PLACE | IBV_QP_PATH_MTU | SENDER | IBV_QP_SQ_PSN },
	{ SERVICE_XRC, IBV_QPT_XRC_SEND,
	  PLACE | IBV_QP_ACCESS_FLAGS | PEER | SENDER | IBV_QP_SQ_PSN },
	{ SERVICE_XRC, IBV_QPT_XRC_RECV,
	  PLACE | IBV_QP_ACCESS_FLAGS | PEER | RESPONDER | IBV_QP_TIMEOUT | IBV_QP_SQ_PSN },
};

static const struct transition {
	uint16_t opcode;
	enum ibv_qp_state from, to; /* from any, for IBV_QPS_UNKNOWN */
	int attributes;
} transitions[] = {
	{ 0x502, IBV_QPS_RESET, IBV_QPS_INIT, PLACE | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY },
	{ 0x503, IBV_QPS_INIT, IBV_QPS_RTR, PEER | RESPONDER },
	{ 0x504, IBV_QPS_RTR, IBV_QPS_RTS, SENDER | IBV_QP_SQ_PSN },
	{ 0x505, IBV_QPS_RTS, IBV_QPS_RTS },
	{ 0x506, IBV_QPS_SQE, IBV_QPS_RTS },
	{ 0x507, IBV_QPS_UNKNOWN, IBV_QPS_ERR },
	{ 0x50a, IBV_QPS_UNKNOWN, IBV_QPS_RESET },
	{ 0x50c, IBV_QPS_SQD, IBV_QPS_RTS },
	{ 0x50e, IBV_QPS_INIT, IBV_QPS_INIT },
};

enum ibv_qp_type qpc_type(const uint8_t *qpc, bool is_guests)
{
	uint32_t service = field_get(qpc, QPC_ST);

	if (service == SERVICE_XRC)
		return !is_guests		   ? 0
		       : field_get(qpc, QPC_NO_SQ) ? IBV_QPT_XRC_RECV
						   : IBV_QPT_XRC_SEND;
	if (service == SERVICE_QP0 || service == SERVICE_QP1 || service == SERVICE_UMR)
		return is_guests ? IBV_QPT_UD : 0;
	for (size_t i = 0; i < ARRAY_SIZE(services); i++)
		if (services[i].code == service)
			return services[i].type;
	return 0;
}

static const struct service *service_of(const struct qp *qp)
{
	for (size_t i = 0; i < ARRAY_SIZE(services); i++)
		if (services[i].type == qp->type)
			return &services[i];
	return refuse(NULL, "QP %#x is %s, for which the device has no context", qp->qpn,
		      qp_type_name(qp->type));
}

static struct ibv_ah_attr read_path(const struct qp *qp, const uint8_t *ads)
{
	struct ibv_ah_attr path = { .grh = { .flow_label = field_get(ads, ADS_FLOW_LABEL),
					     (uint8_t)field_get(ads, ADS_SRC_ADDR_INDEX),
					     (uint8_t)field_get(ads, ADS_HOP_LIMIT),
					     (uint8_t)field_get(ads, ADS_TCLASS) },
				    (uint16_t)field_get(ads, ADS_RLID),
				    (uint8_t)field_get(ads, ADS_SL),
				    (uint8_t)field_get(ads, ADS_MLID),
				    .is_global = (uint8_t)field_get(ads, ADS_GRH),
				    (uint8_t)(field_get(ads, ADS_VHCA_PORT_NUM)
						      ?: qp->attr.port_num) };

	memcpy(&path.grh.dgid, ads + ADS_GID_AT, sizeof(path.grh.dgid));
	if (!qp->session->subnet) {
		path.is_global = true;
		path.grh.traffic_class = (uint8_t)(field_get(ads, ADS_DSCP) << 2);
		path.grh.flow_label = field_get(ads, ADS_UDP_SPORT) & ~ROCE_SOURCE_PORTS;
	}
	return path;
}

static uint32_t read_access(const uint8_t *qpc, uint32_t access, uint32_t options)
{
	static const struct {
		uint32_t option, field, right;
	} rights[] = { { SETS_RRE, QPC_RRE, IBV_ACCESS_REMOTE_READ },
		       { SETS_RWE, QPC_RWE, IBV_ACCESS_REMOTE_WRITE },
		       { SETS_RAE, QPC_RAE, IBV_ACCESS_REMOTE_ATOMIC } };

	for (size_t i = 0; i < ARRAY_SIZE(rights); i++)
		if (options & rights[i].option)
			access = (access & ~rights[i].right) |
				 field_get(qpc, rights[i].field) * rights[i].right;
	return access;
}

static struct ibv_qp_attr read_attributes(const struct qp *qp, const uint8_t *qpc, uint32_t options)
{
	const uint8_t *ads = qpc + ADS_AT;
	struct ibv_ah_attr path = read_path(qp, ads);

	return (struct ibv_qp_attr){
		.path_mtu = field_get(qpc, QPC_MTU),
		.qkey = field_get(qpc, QPC_Q_KEY),
		.rq_psn = field_get(qpc, QPC_NEXT_RCV_PSN),
		.sq_psn = field_get(qpc, QPC_NEXT_SEND_PSN),
		.dest_qp_num = field_get(qpc, QPC_REMOTE_QPN),
		.qp_access_flags = read_access(qpc, qp->attr.qp_access_flags, options),
		.ah_attr = path,
		.pkey_index = (uint16_t)field_get(ads, ADS_PKEY_INDEX),
		.max_rd_atomic = (uint8_t)(1U << field_get(qpc, QPC_LOG_SRA_MAX)),
		.max_dest_rd_atomic = (uint8_t)(1U << field_get(qpc, QPC_LOG_RRA_MAX)),
		.min_rnr_timer = (uint8_t)field_get(qpc, QPC_MIN_RNR_NAK),
		.port_num = path.port_num ?: 1,
		.timeout = (uint8_t)field_get(ads, ADS_ACK_TIMEOUT),
		.retry_cnt = (uint8_t)field_get(qpc, QPC_RETRY_COUNT),
		.rnr_retry = (uint8_t)field_get(qpc, QPC_RNR_RETRY)
	};
}

static int optional_attributes(uint32_t options)
{
	return (options & (SETS_RRE | SETS_RAE | SETS_RWE) ? IBV_QP_ACCESS_FLAGS : 0) |
	       (options & SETS_PKEY ? IBV_QP_PKEY_INDEX : 0) |
	       (options & SETS_Q_KEY ? IBV_QP_QKEY : 0) |
	       (options & SETS_RNR_TIMER ? IBV_QP_MIN_RNR_TIMER : 0) |
	       (options & SETS_PORT ? IBV_QP_PORT : 0);
}

static int check_options(const struct fw_qp *qp, const uint8_t *in)
{
	uint64_t more = field_get64(in, IN_OPT_PARAM_MASK_95_32);

	if (field_get(in, IN_OPT_PARAM_MASK) & ~(uint32_t)KNOWN_OPTIONS)
		return bad_field(in, IN_OPT_PARAM_MASK, "and the device knows bits %#x",
				 KNOWN_OPTIONS);
	if (more & ~(uint64_t)(REVIVES_STREAM | SETS_UDP_SPORT | ALLOWS_COPIES))
		return bad_field(in, IN_OPT_PARAM_MASK_95_32, "and the device knows bits %#x",
				 REVIVES_STREAM | SETS_UDP_SPORT | ALLOWS_COPIES);
	if (more & SETS_UDP_SPORT && qp->qp->session->subnet)
		return bad_field(in, IN_OPT_PARAM_MASK_95_32, "which sets udp_sport on InfiniBand");
	return check_zero(in + QPC_AT + ADS_AT, ADS_FL);
}

/* What the verbs have no attribute for. */
static int apply_extensions(struct fw_qp *qp, const uint8_t *in, bool is_first)
{
	uint64_t more = field_get64(in, IN_OPT_PARAM_MASK_95_32);

	scoped_lock(&qp->qp->lock, LOCK_QP);
	if (is_first || field_get(in, IN_OPT_PARAM_MASK) & SETS_DRAINING)
		qp->drains_at_signature_error = field_get(in + QPC_AT, QPC_DRAIN_SIGERR);
	if (more & REVIVES_STREAM &&
	    !fw_revive_stream(qp, field_get(in, EXT_DCI_STREAM_CHANNEL_ID)))
		return bad_field(in, EXT_DCI_STREAM_CHANNEL_ID, "a stream that is not in error");
	if (more & SETS_UDP_SPORT)
		qp->qp->address.flow_label = qp->qp->attr.ah_attr.grh.flow_label =
			read_path(qp->qp, in + QPC_AT + ADS_AT).grh.flow_label;
	return 0;
}

int qpc_modify(struct command *command)
{
	struct fw_qp *qp = container_of(command->object, struct fw_qp, object);
	const struct service *service = service_of(qp->qp);
	const struct transition *transition = transitions;
	const uint8_t *in = command->in;
	struct ibv_qp_attr attr;

	while (transition->opcode != field_get(in, IN_OPCODE))
		transition++;

	int ret = service ? check_options(qp, in) ?: qp_query(qp->qp, &attr) : refuse_as(-EINVAL);
	bool is_first = transition->from == IBV_QPS_RESET;
	uint32_t options =
		is_first ? SETS_RRE | SETS_RAE | SETS_RWE : field_get(in, IN_OPT_PARAM_MASK);

	if (ret)
		return ret;
	if (transition->from != IBV_QPS_UNKNOWN && attr.qp_state != transition->from)
		return refuse(-EBADFD, "QP %#x is in %s", qp->qp->qpn,
			      qp_state_name(attr.qp_state));
	/* Hardware takes that, and a queue pair in RESET has nothing to flush. */
	if (attr.qp_state == IBV_QPS_RESET && transition->to == IBV_QPS_ERR &&
	    (ret = qp_modify(qp->qp, &(struct ibv_qp_attr){ IBV_QPS_INIT, .port_num = 1 },
			     IBV_QP_STATE | (transitions->attributes & service->attributes))))
		return ret;
	attr = read_attributes(qp->qp, in + QPC_AT, options);
	attr.qp_state = transition->to;
	if ((ret = qp_modify(qp->qp, &attr,
			     IBV_QP_STATE |
				     ((transition->attributes | optional_attributes(options)) &
				      service->attributes))))
		return ret;
	/* A kernel drains a queue pair by posting a receive to it now. */
	if (transition->to == IBV_QPS_ERR)
		qp_watch_failed_rings(qp->qp->object.hca);
	return apply_extensions(qp, in, is_first);
}

static void write_path(uint8_t *ads, const struct qp *qp, const struct ibv_qp_attr *attr)
{
	const struct ibv_ah_attr *path = &attr->ah_attr;

	field_put(ads, ADS_PKEY_INDEX, attr->pkey_index);
	field_put(ads, ADS_ACK_TIMEOUT, attr->timeout);
	field_put(ads, ADS_VHCA_PORT_NUM, attr->port_num);
	field_put(ads, ADS_SRC_ADDR_INDEX, path->grh.sgid_index);
	field_put(ads, ADS_HOP_LIMIT, path->grh.hop_limit);
	memcpy(ads + ADS_GID_AT, &path->grh.dgid, sizeof(path->grh.dgid));
	if (!qp->session->subnet) {
		field_put(ads, ADS_DSCP, path->grh.traffic_class >> 2);
		field_put(ads, ADS_UDP_SPORT, roce_source_port(path->grh.flow_label));
		return;
	}
	field_put(ads, ADS_GRH, path->is_global);
	field_put(ads, ADS_MLID, path->src_path_bits);
	field_put(ads, ADS_RLID, path->dlid);
	field_put(ads, ADS_TCLASS, path->grh.traffic_class);
	field_put(ads, ADS_FLOW_LABEL, path->grh.flow_label);
	field_put(ads, ADS_SL, path->sl);
}

/* An underlay has none. */
static uint32_t cq_number(const struct cq *cq)
{
	return cq->ring ? cq->ring->number : 0;
}

int qpc_query(struct command *command)
{
	enum { MIGRATED = 3, DRAINING = 7 };
	static const uint8_t states[] = {
		0, 1, 2, 3, [IBV_QPS_SQD] = 5, [IBV_QPS_SQE] = 4, [IBV_QPS_ERR] = 6
	};
	struct fw_qp *qp = container_of(command->object, struct fw_qp, object);
	const struct service *service = service_of(qp->qp);
	uint8_t *qpc = command->out + QPC_AT;
	struct ibv_qp_attr attr;
	int ret = service ? qp_query(qp->qp, &attr) : refuse_as(-EINVAL);

	if (ret)
		return ret;
	scoped_lock(&qp->qp->lock, LOCK_QP);

	const struct sq *sq = &qp->qp->sq;
	const uint32_t fields[][2] = {
		{ QPC_STATE, attr.sq_draining ? DRAINING : states[attr.qp_state] },
		{ QPC_ST, qp->service ?: service->code },
		{ QPC_PM_STATE, MIGRATED },
		{ QPC_DRAIN_SIGERR, qp->drains_at_signature_error },
		{ QPC_MTU, attr.path_mtu },
		{ QPC_LOG_MSG_MAX, MAX_LOG_MESSAGE },
		{ QPC_NO_SQ, !qp->blocks },
		{ QPC_LOG_SQ_SIZE, log2_ceil(qp->blocks) },
		{ QPC_USER_INDEX, qp->qp->record->user_index },
		{ QPC_REMOTE_QPN, attr.dest_qp_num },
		{ QPC_LOG_SRA_MAX, log2_ceil(attr.max_rd_atomic) },
		{ QPC_RETRY_COUNT, attr.retry_cnt },
		{ QPC_RNR_RETRY, attr.rnr_retry },
		{ QPC_NEXT_SEND_PSN, attr.sq_psn },
		{ QPC_CQN_SND, cq_number(qp->qp->send_cq) },
		{ QPC_CQN_RCV, cq_number(qp->qp->recv_cq) },
		{ QPC_LOG_RRA_MAX, log2_ceil(attr.max_dest_rd_atomic) },
		{ QPC_RRE, !!(attr.qp_access_flags & IBV_ACCESS_REMOTE_READ) },
		{ QPC_RWE, !!(attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) },
		{ QPC_RAE, !!(attr.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC) },
		{ QPC_MIN_RNR_NAK, attr.min_rnr_timer },
		{ QPC_NEXT_RCV_PSN, attr.rq_psn },
		{ QPC_Q_KEY, attr.qkey },
		{ QPC_SW_SQ_WQEBB_COUNTER, qp->announced },
		{ QPC_HW_SQ_WQEBB_COUNTER,
		  sq->executed == sq->posted ? qp->fetched
					     : (uint16_t)sq_request(sq, sq->executed)->wr_id },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		field_put(qpc, fields[i][0], fields[i][1]);
	write_path(qpc + ADS_AT, qp->qp, &attr);
	return 0;
}
