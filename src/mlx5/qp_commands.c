/* The commands for queue pairs and DC targets. */
#include "hca/internal.h"
#include "hca/multicast.h"
#include "hca/qp_modify.h"
#include "hca/qpn.h"
#include "mlx5/qpc.h"
#include "mlx5/queues.h"
#include "proto/bth.h"
#include "transport/shm/local.h"

enum { IN_WQ_UMEM_OFFSET = FIELD(0x800, 64), IN_WQ_UMEM_ID = FIELD(0x840, 32) };
enum { IPOIB_UNDERLAY = 2 };
enum { RQ_IS_OWN, RQ_IS_SHARED, RQ_IS_NONE = 3 };

struct own_qp {
	struct fw_qp fw;
	struct qp qp;
};

static int end_qp(struct fw_object *object)
{
	struct qp *qp = container_of(object, struct fw_qp, object)->qp;

	multicast_detach_all(qp);
	qp_fini(qp);
	return 0;
}

static int make_qp(struct command *command, struct qp_spec *spec, const struct fw_qp_spec *rings)
{
	struct own_qp *own = container_of(command->object, struct own_qp, fw.object);

	if (!spec->transport)
		spec->transport =
			local_transport_for(command->context->session->fabric, spec->type);

	int ret = qp_init(&own->qp, command->context, spec);

	if (ret)
		return ret;
	own->fw.object.end = end_qp;
	return fw_qp_attach(&own->fw, &own->qp, rings);
}

static int find_parts(const struct command *command, const uint8_t *qpc, struct qp_spec *spec)
{
	uint32_t rq_type = field_get(qpc, QPC_RQ_TYPE);
	struct pd *pd = FIND_PD(command, qpc, QPC_PD);
	struct fw_cq *send_cq = pd ? FIND(command, FW_CQ, qpc, QPC_CQN_SND) : NULL;
	struct fw_cq *recv_cq =
		send_cq && rq_type != RQ_IS_NONE ? FIND(command, FW_CQ, qpc, QPC_CQN_RCV) : send_cq;

	if (!recv_cq ||
	    (rq_type == RQ_IS_SHARED && field_get(qpc, QPC_ST) != SERVICE_XRC &&
	     !(spec->srq = fw_srq(FIND(command, FW_SRQ, qpc, QPC_SRQN_RMPN_XRQN)))) ||
	    (!field_get(qpc, QPC_NO_SQ) && !FIND(command, FW_UAR, qpc, QPC_UAR_PAGE)))
		return refuse_as(-ENOENT);
	spec->pd = pd;
	spec->send_cq = send_cq->cq;
	spec->recv_cq = recv_cq->cq;
	return 0;
}

/* IPoIB's, which lends its number to SQs and TIRs, and has no queue itself. */
static int create_underlay(struct command *command)
{
	struct cq *cq = internal_cq(command->firmware->hca, command->context->device);

	if (!command->context->session->subnet)
		return refuse(-EOPNOTSUPP, "the port is Ethernet, and has no IPoIB");
	return make_qp(command,
		       &(struct qp_spec){ IBV_QPT_UD, NULL, &command->firmware->guest->pd, cq, cq },
		       &(struct fw_qp_spec){ 0 });
}

static int create_for_guest(struct command *command, struct qp_spec *spec,
			    const struct fw_qp_spec *rings)
{
	struct fw_qp *qp = container_of(command->object, struct fw_qp, object);
	const uint8_t *qpc = command->in + QPC_AT;
	struct fw_xrcd *xrcd = NULL;

	qp->service = (uint8_t)field_get(qpc, QPC_ST);
	if ((qp->changes_any_key = qp->service == SERVICE_UMR))
		spec->transport = &fw_local_only;
	else if (qp->service >= SERVICE_QP0 ||
		 (spec->type == IBV_QPT_UD && field_get(qpc, QPC_DETH_SQPN) == GSI_QPN))
		spec->transport = command->firmware->guest->mads;
	if (spec->type == IBV_QPT_XRC_RECV && !(xrcd = FIND(command, FW_XRCD, qpc, QPC_XRCD)))
		return refuse_as(-ENOENT);

	int ret = make_qp(command, spec, rings);

	if (!ret && xrcd) {
		fw_use(&qp->object, &xrcd->object);
		qp->qp->record->xrc_domain = xrcd->xrcd.id;
	}
	return ret;
}

/* Its buffer has the receive queue first. */
static int create_qp(struct command *command)
{
	const uint8_t *in = command->in, *qpc = in + QPC_AT;
	uint32_t rq_type = field_get(qpc, QPC_RQ_TYPE);
	struct qp_spec spec = { qpc_type(qpc, command->firmware->guest) };
	struct fw_receive_ring receives = { 0, field_get(qpc, QPC_LOG_RQ_SIZE),
					    field_get(qpc, QPC_LOG_RQ_STRIDE) +
						    log2_ceil(SEGMENT_BYTES),
					    field_get(qpc, QPC_WQ_SIGNATURE) };
	struct fw_qp_spec rings = { .send_blocks = field_get(qpc, QPC_NO_SQ)
							   ? 0
							   : 1U << field_get(qpc, QPC_LOG_SQ_SIZE),
				    rq_type == RQ_IS_OWN && spec.type <= IBV_QPT_UD ? &receives
										    : NULL,
				    field_get(qpc, QPC_USER_INDEX),
				    field_get(qpc, QPC_LOG_NUM_DCI_STREAM_CHANNELS),
				    field_get(qpc, QPC_LOG_NUM_DCI_ERRORED_STREAMS) };
	uint64_t receive_bytes =
		rings.receives ? max_u64(1ULL << (receives.log_size + receives.log_stride),
					 BASIC_BLOCK_BYTES)
			       : 0;

	if (command->firmware->guest &&
	    field_get(qpc, QPC_ULP_STATELESS_OFFLOAD_MODE) == IPOIB_UNDERLAY)
		return create_underlay(command);
	if (!spec.type)
		return bad_field(qpc, QPC_ST,
				 "and commands can make RC, UC, UD and DCI: 0, 1, 2 and 5");
	if (rq_type > RQ_IS_SHARED && rq_type != RQ_IS_NONE)
		return bad_field(qpc, QPC_RQ_TYPE, "which is none of 0, 1 and 3");

	int ret = check_zero(qpc, QPC_SEND_DBR_MODE) ?: find_parts(command, qpc, &spec);

	if (ret)
		return ret;
	if ((rings.send_blocks || rings.receives) &&
	    (!(receives.wqes =
		       FIND_RING(command, in, IN_WQ_UMEM_ID, field_get64(in, IN_WQ_UMEM_OFFSET),
				 receive_bytes + (uint64_t)rings.send_blocks * BASIC_BLOCK_BYTES,
				 qpc, QPC_LOG_PAGE_SIZE, QPC_PAGE_OFFSET)) ||
	     !(rings.doorbell_record = FIND_RECORD(command, qpc, QPC_DBR_UMEM_ID, QPC_DBR_ADDR))))
		return refuse_as(-ENOENT);
	rings.send_wqes = receives.wqes + receive_bytes;
	spec.cap = (struct ibv_qp_cap){ rings.send_blocks,
					rings.receives ? 1U << receives.log_size : 0 };
	if (spec.type == IBV_QPT_UD && field_get(qpc, QPC_BLOCK_LB_MC))
		spec.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	return (command->firmware->guest ? create_for_guest : make_qp)(command, &spec, &rings);
}

#define DCTC_AT 0x10
enum {
	DCTC_STATE = FIELD(0x4, 4),
	DCTC_OFFLOAD_TYPE = FIELD(0x18, 4),
	DCTC_USER_INDEX = FIELD(0x28, 24),
	DCTC_CQN = FIELD(0x48, 24),
	DCTC_RRE = FIELD(0x6c, 1),
	DCTC_RWE = FIELD(0x6d, 1),
	DCTC_RAE = FIELD(0x6e, 1),
	DCTC_MIN_RNR_NAK = FIELD(0x93, 5),
	DCTC_SRQN_XRQN = FIELD(0xa8, 24),
	DCTC_PD = FIELD(0xc8, 24),
	DCTC_DC_ACCESS_KEY = FIELD(0x100, 64),
	DCTC_MTU = FIELD(0x145, 3),
	DCTC_PORT = FIELD(0x148, 8),
	DCTC_PKEY_INDEX = FIELD(0x150, 16),
};

static int create_dct(struct command *command)
{
	const uint8_t *dctc = command->in + DCTC_AT;
	struct fw_object *pd = FIND(command, FW_PD, dctc, DCTC_PD);
	struct fw_cq *cq = pd ? FIND(command, FW_CQ, dctc, DCTC_CQN) : NULL;
	struct srq *srq = cq ? fw_srq(FIND(command, FW_SRQ, dctc, DCTC_SRQN_XRQN)) : NULL;
	struct qp *qp = &container_of(command->object, struct own_qp, fw.object)->qp;
	struct ibv_qp_attr attr = { IBV_QPS_INIT,
				    .path_mtu = field_get(dctc, DCTC_MTU),
				    .qp_access_flags =
					    field_get(dctc, DCTC_RRE) * IBV_ACCESS_REMOTE_READ |
					    field_get(dctc, DCTC_RWE) * IBV_ACCESS_REMOTE_WRITE |
					    field_get(dctc, DCTC_RAE) * IBV_ACCESS_REMOTE_ATOMIC,
				    .pkey_index = (uint16_t)field_get(dctc, DCTC_PKEY_INDEX),
				    .min_rnr_timer = (uint8_t)field_get(dctc, DCTC_MIN_RNR_NAK),
				    .port_num = (uint8_t)(field_get(dctc, DCTC_PORT) ?: 1) };

	if (!srq)
		return refuse_as(-ENOENT);

	int ret = check_zero(dctc, DCTC_OFFLOAD_TYPE)
		?: make_qp(command, &(struct qp_spec){ QPT_DCT, NULL, fw_pd(pd), cq->cq, cq->cq, srq },
			   &(struct fw_qp_spec){ .user_index = field_get(dctc, DCTC_USER_INDEX), .dc_key = field_get64(dctc, DCTC_DC_ACCESS_KEY) })
		?: qp_modify(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

	attr.qp_state = IBV_QPS_RTR;
	return ret ?: qp_modify(qp, &attr, IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
}

static int query_dct(struct command *command)
{
	enum { ACTIVE, DRAINED = 2 };
	struct qp *qp = container_of(command->object, struct fw_qp, object)->qp;
	uint8_t *dctc = command->out + DCTC_AT;

	field_put(dctc, DCTC_STATE, qp->state == IBV_QPS_RTR ? ACTIVE : DRAINED);
	field_put(dctc, DCTC_USER_INDEX, qp->record->user_index);
	field_put(dctc, DCTC_CQN, qp->recv_cq->ring->number);
	field_put(dctc, DCTC_MIN_RNR_NAK, qp->attr.min_rnr_timer);
	field_put(dctc, DCTC_DC_ACCESS_KEY, qp->record->dc_key);
	field_put(dctc, DCTC_MTU, qp->attr.path_mtu);
	field_put(dctc, DCTC_PORT, qp->attr.port_num);
	field_put(dctc, DCTC_PKEY_INDEX, qp->attr.pkey_index);
	return 0;
}

static int end_reservation(struct fw_object *object)
{
	qp_destroy_hidden(container_of(object->core, struct qp, object));
	return 0;
}

/* A number that no queue pair will have, which DC gives to librdmacm. */
static int reserve_number(struct command *command)
{
	enum { IN_LOG_OBJ_RANGE = FIELD(0x63, 5) };
	struct qp *qp;
	int ret = check_zero(command->in, IN_LOG_OBJ_RANGE)
			  ?: internal_qp_create(command->firmware->hca, command->context->device,
						(struct qp_spec){ IBV_QPT_RC, &qp_sends_nothing },
						&qp);

	if (ret)
		return ret;
	command->object->core = &qp->object;
	command->object->number = qp->qpn;
	command->object->end = end_reservation;
	return 0;
}

/* It gives an address the congestion control of a queue pair, and all of ours have the same. */
static int map_address(const struct command *command)
{
	enum { MAPPING_QPN = FIELD(0x80 + 0x60, 32) };

	return qpn_find_own(command->firmware->hca, field_get(command->in, MAPPING_QPN))
		       ? 0
		       : refuse_field(-ENOENT, command->in, MAPPING_QPN,
				      "which is no QP of this process");
}

static int create_general_object(struct command *command)
{
	enum { IN_OBJ_TYPE = FIELD(0x30, 16) };

	switch (field_get(command->in, IN_OBJ_TYPE)) {
	case OBJECT_RESERVED_QPN:
		return reserve_number(command);
	case OBJECT_AV_QP_MAPPING:
		return map_address(command);
	default:
		return refuse_field(-EOPNOTSUPP, command->in, IN_OBJ_TYPE,
				    "which the device does not have");
	}
}

#define TRANSITION(opcode, name, least_input)                                \
	{                                                                    \
		opcode, name, qpc_modify, least_input, COMMAND_MODIFY, FW_QP \
	}

const struct command_entry qp_commands[] = {
	{ 0x500, "CREATE_QP", create_qp, 0x110, COMMAND_CREATE, FW_QP, sizeof(struct own_qp) },
	TRANSITION(0x502, "RST2INIT_QP", 0x100),
	TRANSITION(0x503, "INIT2RTR_QP", 0x100),
	TRANSITION(0x504, "RTR2RTS_QP", 0x100),
	TRANSITION(0x505, "RTS2RTS_QP", 0x100),
	TRANSITION(0x506, "SQERR2RTS_QP", 0x100),
	TRANSITION(0x507, "2ERR_QP", 0),
	TRANSITION(0x50a, "2RST_QP", 0),
	TRANSITION(0x50c, "SQD_RTS_QP", 0x100),
	TRANSITION(0x50e, "INIT2INIT_QP", 0x100),
	{ 0x50b, "QUERY_QP", qpc_query, 0, COMMAND_QUERY, FW_QP },
	{ 0x710, "CREATE_DCT", create_dct, 0x80, COMMAND_CREATE, FW_DCT, sizeof(struct own_qp) },
	{ 0x713, "QUERY_DCT", query_dct, 0, COMMAND_QUERY, FW_DCT },
	{ 0xa00, "CREATE_GENERAL_OBJECT", create_general_object, 0, COMMAND_CREATE,
	  FW_GENERAL_OBJECT, sizeof(struct fw_object) },
	{ 0 },
};
