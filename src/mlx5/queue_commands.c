/* The commands for PDs, CQs and shared receive queues. */
#include "hca/cq_setup.h"
#include "hca/cqe_ring.h"
#include "hca/internal.h"
#include "hca/srq_setup.h"
#include "mlx5/command.h"
#include "mlx5/queues.h"

struct own_pd {
	struct fw_object object;
	struct pd pd;
};

static int end_pd(struct fw_object *object)
{
	pd_fini(fw_pd(object));
	return 0;
}

static int allocate_pd(struct command *command)
{
	struct own_pd *own = container_of(command->object, struct own_pd, object);
	int ret = pd_init(&own->pd, command->context);

	if (ret)
		return ret;
	own->object.core = &own->pd.object;
	own->object.end = end_pd;
	return 0;
}

#define CQC_AT 0x10
enum {
	CQC_CQE_SZ = FIELD(0x8, 3),
	CQC_CC = FIELD(0xb, 1),
	CQC_OI = FIELD(0xe, 1),
	CQC_DBR_UMEM_ID = FIELD(0x20, 32),
	CQC_PAGE_OFFSET = FIELD(0x54, 6),
	CQC_CQ_TIMESTAMP_FORMAT = FIELD(0x5e, 2),
	CQC_LOG_CQ_SIZE = FIELD(0x63, 5),
	CQC_UAR_PAGE = FIELD(0x68, 24),
	CQC_CQ_PERIOD = FIELD(0x84, 12),
	CQC_CQ_MAX_COUNT = FIELD(0x90, 16),
	CQC_C_EQN = FIELD(0xa0, 32),
	CQC_LOG_PAGE_SIZE = FIELD(0xc3, 5),
	CQC_PRODUCER_COUNTER = FIELD(0x168, 24),
	CQC_DBR_ADDR = FIELD(0x1c0, 64),
	IN_CQ_UMEM_OFFSET = FIELD(0x280, 64),
	IN_CQ_UMEM_ID = FIELD(0x2c0, 32),
	IN_MODIFY_FIELD_SELECT = FIELD(0x60, 32),
};
enum { CQE_OF_64, CQE_OF_128, CQE_OF_128_PADDED };
enum { TIME_IS_REAL = 2 };

struct own_cq {
	struct fw_cq fw;
	struct cq cq;
};

static int end_cq(struct fw_object *object)
{
	cq_fini(container_of(object, struct fw_cq, object)->cq);
	return 0;
}

static int moderate(struct cq *cq, uint32_t count, uint32_t period)
{
	return cq_moderate(cq,
			   &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE,
							 { (uint16_t)count, (uint16_t)period } });
}

/* A device may leave any CQE uncompressed, and this one leaves all. */
static int read_cq_spec(const struct command *command, struct fw_cq_spec *spec)
{
	const uint8_t *cqc = command->in + CQC_AT;

	*spec = (struct fw_cq_spec){ .log_size = field_get(cqc, CQC_LOG_CQ_SIZE),
				     field_get(cqc, CQC_CQE_SZ) == CQE_OF_64 ? 64 : 128,
				     field_get(cqc, CQC_OI) };

	if (field_get(cqc, CQC_CQE_SZ) > CQE_OF_128_PADDED)
		return bad_field(cqc, CQC_CQE_SZ, "and a CQE has 64 bytes or 128");
	if (field_get(cqc, CQC_CQ_TIMESTAMP_FORMAT) >= TIME_IS_REAL)
		return bad_field(cqc, CQC_CQ_TIMESTAMP_FORMAT, "and the device's clock runs free");
	if ((1ULL << spec->log_size) - 1 > session_limits(command->context->session)->cqe)
		return bad_field(cqc, CQC_LOG_CQ_SIZE, "and max_cqe is %u",
				 session_limits(command->context->session)->cqe);
	return check_zero(cqc, CQC_CC) ? refuse_as(-EINVAL) : 0;
}

static int find_cqes(const struct command *command, struct fw_cq_spec *spec)
{
	const uint8_t *in = command->in;

	spec->cqes = FIND_RING(command, in, IN_CQ_UMEM_ID, field_get64(in, IN_CQ_UMEM_OFFSET),
			       (uint64_t)spec->cqe_bytes << spec->log_size, in + CQC_AT,
			       CQC_LOG_PAGE_SIZE, CQC_PAGE_OFFSET);
	return spec->cqes ? 0 : refuse_as(-ENOENT);
}

static int create_cq(struct command *command)
{
	struct own_cq *own = container_of(command->object, struct own_cq, fw.object);
	const uint8_t *cqc = command->in + CQC_AT;
	struct fw_object *eq = NULL;
	struct fw_cq_spec spec;
	int ret = read_cq_spec(command, &spec);

	if (ret)
		return ret;
	if (!FIND(command, FW_UAR, cqc, CQC_UAR_PAGE) || find_cqes(command, &spec) ||
	    (command->firmware->guest && !(eq = FIND(command, FW_EQ, cqc, CQC_C_EQN))) ||
	    !(spec.doorbell_record = FIND_RECORD(command, cqc, CQC_DBR_UMEM_ID, CQC_DBR_ADDR)))
		return refuse_as(-ENOENT);
	if (eq) {
		fw_use(&own->fw.object, eq);
		own->fw.eqn = eq->number;
	}
	ret = cq_init(&own->cq, command->context,
		      &(struct cq_spec){ (int64_t)max_u64((1ULL << spec.log_size) - 1, 1), NULL,
					 true, spec.ignores_overrun, .wants_times = true });

	if (ret)
		return ret;
	own->fw.object.end = end_cq;
	return fw_cq_attach(&own->fw, &own->cq, &spec)
		       ?: moderate(&own->cq, field_get(cqc, CQC_CQ_MAX_COUNT),
				   field_get(cqc, CQC_CQ_PERIOD));
}

static int resize_cq(struct command *command)
{
	struct fw_object *object = command->object;
	struct mkey *old = object->ring_key;
	struct fw_cq_spec spec;

	object->ring_key = NULL;

	int ret = read_cq_spec(command, &spec) ?: find_cqes(command, &spec)
			  ?: fw_cq_resize(container_of(object, struct fw_cq, object), &spec);

	guest_drop_ring_key(command->firmware, ret ? object->ring_key : old);
	if (ret)
		object->ring_key = old;
	return ret;
}

static int modify_cq(struct command *command)
{
	enum { SETS_PERIOD = 1, SETS_COUNT = 2, RESIZES = 1 };
	struct cq *cq = container_of(command->object, struct fw_cq, object)->cq;
	const uint8_t *in = command->in, *cqc = in + CQC_AT;
	uint32_t select = field_get(in, IN_MODIFY_FIELD_SELECT);

	if (command->firmware->guest && field_get(in, IN_OP_MOD) == RESIZES)
		return resize_cq(command);
	if (select & ~(uint32_t)(SETS_PERIOD | SETS_COUNT))
		return bad_field(in, IN_MODIFY_FIELD_SELECT,
				 "and only cq_period and cq_max_count can change");
	return check_zero(in, IN_OP_MOD)
		       ?: moderate(cq,
				   select & SETS_COUNT ? field_get(cqc, CQC_CQ_MAX_COUNT)
						       : cq->moderation.count,
				   select & SETS_PERIOD ? field_get(cqc, CQC_CQ_PERIOD)
							: cq->moderation.period_us);
}

static int query_cq(struct command *command)
{
	enum { CQC_STATUS = FIELD(0x0, 4), HAS_OVERRUN = 9 };
	const struct cq *cq = container_of(command->object, struct fw_cq, object)->cq;
	const struct cqe_buffer *buffer = cqe_ring_buffer(cq->ring);
	uint8_t *cqc = command->out + CQC_AT;

	field_put(cqc, CQC_STATUS, load_relaxed(&cq->ring->failure) ? HAS_OVERRUN : 0);
	field_put(cqc, CQC_CQE_SZ, buffer->log_stride > log2_ceil(sizeof(struct cqe)));
	field_put(cqc, CQC_OI, cq->ring->ignores_overrun);
	field_put(cqc, CQC_LOG_CQ_SIZE, buffer->log_size);
	field_put(cqc, CQC_CQ_PERIOD, cq->moderation.period_us);
	field_put(cqc, CQC_CQ_MAX_COUNT, cq->moderation.count);
	field_put(cqc, CQC_PRODUCER_COUNTER, cqe_ring_written(cq->ring));
	return 0;
}

#define RMPC_AT 0x20
enum {
	RMPC_STATE = FIELD(0x8, 4),
	RMPC_BASIC_CYCLIC_RCV_WQE = FIELD(0x20, 1),
	IN_BITMASK = FIELD(0x80, 64)
};
enum { RMP_IS_READY = 1 };

struct own_srq {
	struct fw_object object;
	struct srq srq;
	struct qp
		*reservation; /* of its number, which a guest must not confuse with an XRC SRQ's */
};

static int end_srq(struct fw_object *object)
{
	struct own_srq *own = container_of(object, struct own_srq, object);

	if (own->reservation)
		qp_destroy_hidden(own->reservation);
	srq_fini(&own->srq);
	return 0;
}

static int create_rmp(struct command *command)
{
	struct own_srq *own = container_of(command->object, struct own_srq, object);
	const uint8_t *rmpc = command->in + RMPC_AT, *wq = rmpc + WQ_AT;
	bool is_list = field_get(wq, WQ_WQ_TYPE) == WQ_IS_LIST;
	struct wq_memory memory;

	if (field_get(rmpc, RMPC_STATE) != RMP_IS_READY)
		return bad_field(rmpc, RMPC_STATE, "and a new RMP is ready, %u", RMP_IS_READY);

	int ret = command_read_wq(command, wq, &memory)
			  ?: srq_init(&own->srq, command->context,
				      &(struct srq_spec){ IBV_SRQT_BASIC, 1U << memory.log_size, 1,
							  memory.pd });

	if (ret)
		return ret;
	own->object.end = end_srq;
	if (command->firmware->guest) {
		if ((ret = internal_qp_create(command->firmware->hca, command->context->device,
					      (struct qp_spec){ IBV_QPT_RC, &qp_sends_nothing },
					      &own->reservation)))
			return ret;
		own->object.number = own->reservation->qpn;
	}
	return fw_srq_attach(
		&own->object, &own->srq,
		&(struct fw_receive_ring){ memory.wqes, memory.log_size, memory.log_stride,
					   is_list || !field_get(rmpc, RMPC_BASIC_CYCLIC_RCV_WQE),
					   is_list },
		memory.doorbell_record);
}

static int modify_rmp(struct command *command)
{
	enum { SETS_LIMIT = 1 };
	const uint8_t *in = command->in, *rmpc = in + RMPC_AT;

	if (field_get(rmpc, RMPC_STATE) != RMP_IS_READY)
		return bad_field(rmpc, RMPC_STATE, "and an RMP stays ready, %u", RMP_IS_READY);
	if (field_get64(in, IN_BITMASK) != SETS_LIMIT)
		return bad_field(in, IN_BITMASK, "and only lwm can change");
	return srq_modify(fw_srq(command->object),
			  &(struct ibv_srq_attr){ .srq_limit = field_get(rmpc + WQ_AT, WQ_LWM) },
			  IBV_SRQ_LIMIT);
}

static int query_rmp(struct command *command)
{
	const struct rq *rq = &fw_srq(command->object)->rq;
	uint8_t *rmpc = command->out + RMPC_AT, *wq = rmpc + WQ_AT;

	field_put(rmpc, RMPC_STATE, RMP_IS_READY);
	field_put(wq, WQ_WQ_TYPE, rq->ring->is_list ? WQ_IS_LIST : WQ_IS_CYCLIC);
	field_put(wq, WQ_LWM, load_relaxed(&rq->record->limit));
	field_put(wq, WQ_LOG_WQ_STRIDE, rq->ring->log_stride);
	field_put(wq, WQ_LOG_WQ_SZ, rq->record->log_slots);
	return 0;
}

const struct command_entry queue_commands[] = {
	{ 0x800, "ALLOC_PD", allocate_pd, 0, COMMAND_CREATE, FW_PD, sizeof(struct own_pd) },
	{ 0x400, "CREATE_CQ", create_cq, 0x110, COMMAND_CREATE, FW_CQ, sizeof(struct own_cq) },
	{ 0x402, "QUERY_CQ", query_cq, 0, COMMAND_QUERY, FW_CQ },
	{ 0x403, "MODIFY_CQ", modify_cq, 0x110, COMMAND_MODIFY, FW_CQ },
	{ 0x90c, "CREATE_RMP", create_rmp, 0x110, COMMAND_CREATE, FW_SRQ, sizeof(struct own_srq) },
	{ 0x90d, "MODIFY_RMP", modify_rmp, 0x110, COMMAND_MODIFY, FW_SRQ },
	{ 0x90f, "QUERY_RMP", query_rmp, 0, COMMAND_QUERY, FW_SRQ },
	{ 0 },
};
