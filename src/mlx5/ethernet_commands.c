/* The commands for an Ethernet port's queues, and for what spreads frames over them. */
#include "hca/internal.h"
#include "hca/qp_modify.h"
#include "mlx5/command.h"
#include "mlx5/ethernet.h"
#include "mlx5/queues.h"
#include "steering/work_queue.h"
#include "transport/shm/local.h"

/* Where each of these commands has its context. */
#define CONTEXT_AT 0x20

/* A guest has them for IPoIB too. */
static int check_ethernet(const struct command *command)
{
	return command->context->session->subnet && !command->firmware->guest
		       ? refuse(-EOPNOTSUPP, "the port is InfiniBand")
		       : 0;
}

static int allocate_domain(struct command *command)
{
	return check_ethernet(command);
}

static int create_tis(struct command *command)
{
	enum { TISC_TRANSPORT_DOMAIN = FIELD(0x128, 24), TISC_UNDERLAY_QPN = FIELD(0x148, 24) };
	const uint8_t *tisc = command->in + CONTEXT_AT;
	struct fw_object *domain = FIND(command, FW_TRANSPORT_DOMAIN, tisc, TISC_TRANSPORT_DOMAIN);

	if (!domain)
		return refuse_as(-ENOENT);
	fw_use(command->object, domain);
	if (!command->context->session->subnet)
		return 0;

	struct fw_object *underlay = FIND(command, FW_QP, tisc, TISC_UNDERLAY_QPN);

	if (underlay)
		fw_use(command->object, underlay);
	return underlay ? 0 : refuse_as(-ENOENT);
}

/* ---- RQs and SQs, whose contexts begin alike ---- */

enum {
	RQC_SCATTER_FCS = FIELD(0x2, 1),
	RQC_VSD = FIELD(0x3, 1),
	RQC_MEM_RQ_TYPE = FIELD(0x4, 4),
	RQC_STATE = FIELD(0x8, 4),
	RQC_HAIRPIN = FIELD(0xe, 1),
	RQC_USER_INDEX = FIELD(0x28, 24),
	RQC_CQN = FIELD(0x48, 24),
	RQC_HAIRPIN_PEER_SQ = FIELD(0xa8, 24),
	RQC_DELAY_DROP_EN = FIELD(0x1, 1),
	SQC_STATE = RQC_STATE,

	SQC_USER_INDEX = RQC_USER_INDEX,
	SQC_CQN = RQC_CQN,
	SQC_TIS_LST_SZ = FIELD(0x100, 16),
	SQC_TIS_NUM_0 = FIELD(0x168, 24),
	IN_STATE = FIELD(0x40, 4),
	IN_MODIFY_BITMASK = FIELD(0x80, 64),
};
enum queue_state { QUEUE_RESET, QUEUE_READY, QUEUE_ERROR = 3 };

/* An SQ uses only the work queue's queue pair. */
struct own_queue {
	struct fw_qp fw;
	struct work_queue wq;
	struct pd pd; /* a hairpin's, which names none */
	bool is_hairpin;
};

static struct own_queue *queue_in(struct fw_object *object)
{
	return container_of(object, struct own_queue, fw.object);
}

static int end_queue(struct fw_object *object)
{
	struct own_queue *queue = queue_in(object);

	if (queue->fw.qp)
		qp_fini(queue->fw.qp);
	if (queue->is_hairpin)
		pd_fini(&queue->pd);
	return 0;
}

/* A hairpin's queues have no memory and no completions. */
static int read_queue(struct command *command, struct wq_memory *memory, struct cq **cq)
{
	struct own_queue *queue = queue_in(command->object);
	const uint8_t *context = command->in + CONTEXT_AT;
	bool is_rq = command->object->kind == FW_RQ;
	int ret = check_ethernet(command)
			  ?: is_rq ? check_zero(context, RQC_STATE)
				   : check_zero(context, SQC_STATE);

	command->object->end = end_queue;
	if (!ret && !field_get(context, RQC_HAIRPIN)) {
		struct fw_cq *found = is_rq ? FIND(command, FW_CQ, context, RQC_CQN)
					    : FIND(command, FW_CQ, context, SQC_CQN);

		if (!found)
			return refuse_as(-ENOENT);
		*cq = found->cq;
		return field_get(context + WQ_AT, WQ_WQ_TYPE) == WQ_IS_LIST
			       ? bad_field(context + WQ_AT, WQ_WQ_TYPE,
					   "and only an RMP can be a list")
			       : command_read_wq(command, context + WQ_AT, memory);
	}
	if (ret || (command->firmware->guest && (ret = check_zero(context, RQC_HAIRPIN))) ||
	    (ret = pd_init(&queue->pd, command->context)))
		return ret;
	queue->is_hairpin = queue->pd.object.is_hidden = true;
	*memory = (struct wq_memory){ &queue->pd };
	*cq = internal_cq(command->firmware->hca, command->context->device);
	return *cq ? 0 : refuse_memory("a hairpin");
}

static int create_rq(struct command *command)
{
	struct own_queue *queue = queue_in(command->object);
	const uint8_t *rqc = command->in + CONTEXT_AT;
	struct wq_memory memory = { 0 };
	struct cq *cq = NULL;
	int ret = check_zero(rqc, RQC_MEM_RQ_TYPE) ?: check_zero(rqc, RQC_SCATTER_FCS) ?: check_zero(rqc, RQC_DELAY_DROP_EN) ?: read_queue(command, &memory, &cq)
		?: work_queue_init(&queue->wq, command->context, &(struct work_queue_spec){ memory.pd, cq, 1U << memory.log_size, 1, field_get(rqc, RQC_VSD) || queue->is_hairpin || command->context->session->subnet ? 0 : IBV_WQ_FLAGS_CVLAN_STRIPPING });
	struct fw_receive_ring ring = { memory.wqes, memory.log_size, memory.log_stride,
					field_get(rqc + WQ_AT, WQ_WQ_SIGNATURE) };

	if (!ret)
		qp_set_trait(&queue->wq.qp, QP_FEEDS_KERNEL, command->firmware->guest);
	return ret
		       ?: fw_qp_attach(&queue->fw, &queue->wq.qp,
				       &(struct fw_qp_spec){ memory.doorbell_record,
							     .receives = queue->is_hairpin ? NULL
											   : &ring,
							     field_get(rqc, RQC_USER_INDEX) });
}

/* Without a TIS it is a guest's, for work that sends nothing. */
static void choose_way(const struct command *command, const struct fw_object *tis,
		       struct qp_spec *spec)
{
	const struct fw_guest *guest = command->firmware->guest;

	if (!tis) {
		spec->transport = &fw_local_only;
	} else if (tis->used[1]) {
		spec->type = IBV_QPT_UD;
		spec->transport = &local_datagram;
		spec->create_flags = IBV_QP_CREATE_SOURCE_QPN;
		spec->source_qpn = tis->used[1]->number;
	} else if (spec->cap.max_send_wr) {
		spec->transport = guest ? guest->frames : &local_raw;
	}
}

static int create_sq(struct command *command)
{
	struct own_queue *queue = queue_in(command->object);
	const uint8_t *sqc = command->in + CONTEXT_AT, *wq = sqc + WQ_AT;
	bool has_tis = !command->firmware->guest || field_get(sqc, SQC_TIS_LST_SZ);
	struct fw_object *tis = has_tis ? FIND(command, FW_TIS, sqc, SQC_TIS_NUM_0) : NULL;
	struct wq_memory memory = { 0 };
	struct cq *cq = NULL;
	int ret = tis || !has_tis ? read_queue(command, &memory, &cq) : refuse_as(-ENOENT);

	if (ret)
		return ret;
	if (!queue->is_hairpin && memory.log_stride != log2_ceil(BASIC_BLOCK_BYTES))
		return bad_field(wq, WQ_LOG_WQ_STRIDE, "and a basic block has %u bytes",
				 BASIC_BLOCK_BYTES);
	if (!queue->is_hairpin && !FIND(command, FW_UAR, wq, WQ_UAR_PAGE))
		return refuse_as(-ENOENT);

	uint32_t blocks = queue->is_hairpin ? 0 : 1U << memory.log_size;

	struct qp_spec spec = { IBV_QPT_RAW_PACKET, &qp_sends_nothing, memory.pd, cq, cq,
				.cap = { blocks } };

	choose_way(command, tis, &spec);
	if ((ret = qp_init(&queue->wq.qp, command->context, &spec)))
		return ret;
	if (tis) {
		fw_use(command->object, tis);
		queue->wq.qp.transport_domain = fw_loop_group(tis->used[0]);
	}
	return fw_qp_attach(&queue->fw, &queue->wq.qp,
			    &(struct fw_qp_spec){ memory.doorbell_record, memory.wqes, blocks,
						  .user_index = field_get(sqc, SQC_USER_INDEX) });
}

static enum queue_state state_of(struct qp *qp)
{
	struct ibv_qp_attr attr = { IBV_QPS_ERR };

	qp_query(qp, &attr);
	return attr.qp_state == IBV_QPS_RESET ? QUEUE_RESET
	       : attr.qp_state >= IBV_QPS_SQE ? QUEUE_ERROR
					      : QUEUE_READY;
}

static int change_state(const struct command *command, struct qp *qp)
{
	const uint8_t *in = command->in, *context = in + CONTEXT_AT;
	enum queue_state from = state_of(qp), to = field_get(context, RQC_STATE);

	if (field_get(in, IN_STATE) != from)
		return refuse_field(-EBADFD, in, IN_STATE, "but the queue's state is %u", from);
	if (to == from)
		return 0;
	if (to == QUEUE_READY && from == QUEUE_RESET)
		return qp_start(qp, ETHERNET_PORT, qp->is_wq ? IBV_QPS_RTR : IBV_QPS_RTS);
	if (to != QUEUE_RESET && (to != QUEUE_ERROR || from != QUEUE_READY))
		return refuse(-EBADFD, "a queue cannot go from state %u to %u", from, to);
	return qp_modify(qp,
			 &(struct ibv_qp_attr){ to == QUEUE_RESET ? IBV_QPS_RESET : IBV_QPS_ERR },
			 IBV_QP_STATE);
}

static int modify_rq(struct command *command)
{
	enum { SETS_VSD = 1 << 1 };
	struct own_queue *queue = queue_in(command->object);
	struct qp *qp = queue->fw.qp;
	const uint8_t *in = command->in, *rqc = in + CONTEXT_AT;
	bool joins = qp->recv_cq->object.is_hidden && field_get(in, IN_STATE) == QUEUE_RESET &&
		     field_get(rqc, RQC_STATE) == QUEUE_READY;
	struct fw_qp *peer = joins ? FIND(command, FW_SQ, rqc, RQC_HAIRPIN_PEER_SQ) : NULL;

	if (field_get64(in, IN_MODIFY_BITMASK) & ~(uint64_t)SETS_VSD)
		return bad_field(in, IN_MODIFY_BITMASK, "and only vsd can change");
	if (joins && (!peer || !queue_in(&peer->object)->is_hairpin))
		return peer ? bad_field(rqc, RQC_HAIRPIN_PEER_SQ, "which is no hairpin's")
			    : refuse_as(-ENOENT);

	int ret = change_state(command, qp);

	if (!ret && joins) {
		qp->record->dest_qpn = peer->qp->qpn;
		qp_set_trait(qp, QP_FORWARDS, true);
	}
	if (!ret && field_get64(in, IN_MODIFY_BITMASK) && !qp->session->subnet)
		qp_set_trait(qp, QP_STRIPS_VLAN, !field_get(rqc, RQC_VSD));
	return ret;
}

static int modify_sq(struct command *command)
{
	return check_zero(command->in, IN_MODIFY_BITMASK)
		       ?: change_state(command, queue_in(command->object)->fw.qp);
}

static int query_queue(struct command *command)
{
	struct qp *qp = container_of(command->object, struct fw_qp, object)->qp;
	uint8_t *context = command->out + CONTEXT_AT;

	field_put(context, RQC_STATE, state_of(qp));
	field_put(context, RQC_HAIRPIN, !qp->recv_cq->ring);
	field_put(context, RQC_USER_INDEX, qp->record->user_index);
	field_put(context, RQC_CQN, qp->recv_cq->ring ? qp->recv_cq->ring->number : 0);
	return 0;
}

/* ---- RQTs and TIRs ---- */

#define RQ_LIST_AT 0x110
enum { RQTC_RQT_ACTUAL_SIZE = FIELD(0xd0, 16), RQTC_RQ_NUM = FIELD(0x8, 24) };

struct own_rqt {
	struct fw_object object;
	struct rss_table table;
};

static struct rss_table *table_of(const struct fw_object *object)
{
	return container_of(object->core, struct rss_table, object);
}

static struct work_queue *work_queue_of(const struct fw_qp *rq)
{
	return rq ? container_of(rq->qp, struct work_queue, qp) : NULL;
}

static int end_rqt(struct fw_object *object)
{
	rss_table_fini(table_of(object));
	return 0;
}

/* It makes the table, or changes it. */
static int fill_rqt(struct command *command)
{
	struct own_rqt *rqt = container_of(command->object, struct own_rqt, object);
	const uint8_t *rqtc = command->in + CONTEXT_AT;
	uint32_t count = field_get(rqtc, RQTC_RQT_ACTUAL_SIZE);
	struct work_queue *queues[1 << MAX_RSS_TABLE_LOG];

	if (!count || count & (count - 1) || count > ARRAY_SIZE(queues))
		return bad_field(rqtc, RQTC_RQT_ACTUAL_SIZE, "which is no power of two up to %zu",
				 ARRAY_SIZE(queues));
	if (count > (command->in_length - RQ_LIST_AT) / sizeof(__be32))
		return refuse_field(-EMSGSIZE, rqtc, RQTC_RQT_ACTUAL_SIZE,
				    "and the command ends before so many RQs");
	for (uint32_t i = 0; i < count; i++)
		if (!(queues[i] = work_queue_of(FIND(command, FW_RQ,
						     command->in + RQ_LIST_AT + i * sizeof(__be32),
						     RQTC_RQ_NUM))))
			return refuse_as(-ENOENT);
	if (rqt->object.core)
		return rss_table_modify(&rqt->table, log2_ceil(count), queues);

	int ret = rss_table_init(&rqt->table, command->context, log2_ceil(count), queues);

	if (ret)
		return ret;
	rqt->object.core = &rqt->table.object;
	rqt->object.end = end_rqt;
	return 0;
}

#define TIRC_KEY_AT 0x28
enum {
	TIRC_DISP_TYPE = FIELD(0x20, 4),
	TIRC_LRO_ENABLE_MASK = FIELD(0x94, 4),
	TIRC_INLINE_RQN = FIELD(0xe8, 24),
	TIRC_RX_HASH_SYMMETRIC = FIELD(0x100, 1),
	TIRC_INDIRECT_TABLE = FIELD(0x108, 24),
	TIRC_RX_HASH_FN = FIELD(0x120, 4),
	TIRC_SELF_LB_BLOCK = FIELD(0x126, 2),
	TIRC_TRANSPORT_DOMAIN = FIELD(0x128, 24),
	TIRC_RX_HASH_FIELD_SELECTOR_OUTER = FIELD(0x280, 32),
	TIRC_RX_HASH_FIELD_SELECTOR_INNER = FIELD(0x2a0, 32),
};
enum { HASH_NONE, HASH_XOR, HASH_TOEPLITZ };
enum { HASHES_SPI = 1 << 4 };

/* A selector has a bit for IPv6, one for UDP, and at its end one for each address and port. */
static uint32_t hashed_fields(uint32_t selector)
{
	return (selector & 3) * (selector >> 31 ? IBV_RX_HASH_SRC_IPV6 : IBV_RX_HASH_SRC_IPV4) |
	       (selector >> 2 & 3) *
		       (selector >> 30 & 1 ? IBV_RX_HASH_SRC_PORT_UDP : IBV_RX_HASH_SRC_PORT_TCP);
}

static int read_hash(const uint8_t *tirc, struct ibv_rx_hash_conf *hash)
{
	uint32_t function = field_get(tirc, TIRC_RX_HASH_FN),
		 outer = field_get(tirc, TIRC_RX_HASH_FIELD_SELECTOR_OUTER),
		 inner = field_get(tirc, TIRC_RX_HASH_FIELD_SELECTOR_INNER);
	uint32_t fields = hashed_fields(inner) ? hashed_fields(inner) | IBV_RX_HASH_INNER
					       : hashed_fields(outer);

	if (function > HASH_TOEPLITZ || (function == HASH_XOR && fields))
		return bad_field(tirc, TIRC_RX_HASH_FN, "and the device has Toeplitz, %u",
				 HASH_TOEPLITZ);
	/* IPsec's flows are spread by their addresses alone. */
	if (((outer | inner) & ~(uint32_t)HASHES_SPI) << 2 >> 6)
		return bad_field(tirc, TIRC_RX_HASH_FIELD_SELECTOR_OUTER,
				 "and only addresses and ports can be hashed");
	*hash = (struct ibv_rx_hash_conf){ IBV_RX_HASH_FUNC_TOEPLITZ, TOEPLITZ_KEY_BYTES,
					   (uint8_t *)tirc + TIRC_KEY_AT, function ? fields : 0 };
	return check_zero(tirc, TIRC_LRO_ENABLE_MASK);
}

static int end_tir(struct fw_object *object)
{
	struct fw_tir *tir = container_of(object, struct fw_tir, object);

	if (object->core)
		rss_qp_fini(&tir->qp);
	if (tir->table.object.is_hidden)
		rss_table_fini(&tir->table);
	return 0;
}

static int find_table(struct command *command, struct fw_tir *tir, struct rss_table **table)
{
	const uint8_t *tirc = command->in + CONTEXT_AT;

	if (field_get(tirc, TIRC_DISP_TYPE)) {
		struct fw_object *rqt = FIND(command, FW_RQT, tirc, TIRC_INDIRECT_TABLE);

		*table = rqt ? table_of(rqt) : NULL;
		return rqt ? 0 : refuse_as(-ENOENT);
	}

	struct work_queue *wq = work_queue_of(FIND(command, FW_RQ, tirc, TIRC_INLINE_RQN));
	int ret = wq ? rss_table_init(&tir->table, command->context, 0, &wq) : refuse_as(-ENOENT);

	tir->table.object.is_hidden = !ret;
	*table = &tir->table;
	return ret;
}

/* Despite its name, self_lb_block lets in the frames of the TIR's own transport domain. */
static void set_loopback(struct fw_tir *tir, const uint8_t *tirc)
{
	tir->qp.transport_domain = field_get(tirc, TIRC_SELF_LB_BLOCK) || !tir->object.used[0]
					   ? 0
					   : fw_loop_group(tir->object.used[0]);
}

static int create_tir(struct command *command)
{
	struct fw_tir *tir = container_of(command->object, struct fw_tir, object);
	const uint8_t *tirc = command->in + CONTEXT_AT;
	bool has_domain = field_get(tirc, TIRC_TRANSPORT_DOMAIN);
	struct fw_object *domain =
		has_domain ? FIND(command, FW_TRANSPORT_DOMAIN, tirc, TIRC_TRANSPORT_DOMAIN) : NULL;
	struct ibv_rx_hash_conf hash;
	struct rss_table *table = NULL;

	tir->object.end = end_tir;

	int ret = has_domain && !domain ? refuse_as(-ENOENT) : read_hash(tirc, &hash) ?: find_table(command, tir, &table)
		?: rss_qp_init(&tir->qp, command->context, (struct qp_spec){ frame_qp_type(command->context->session), .pd = table->queues[0]->qp.pd }, table, &hash);

	if (ret)
		return ret;
	tir->object.core = &tir->qp.object;
	rss_qp_set_symmetry(&tir->qp, field_get(tirc, TIRC_RX_HASH_SYMMETRIC));
	if (!domain)
		return 0;
	fw_use(&tir->object, domain);
	set_loopback(tir, tirc);
	return 0;
}

int modify_tir(struct command *command)
{
	enum { SETS_LRO = 1 << 0, SETS_TABLE = 1 << 1, SETS_HASH = 1 << 2, SETS_LOOPBACK = 1 << 4 };
	struct fw_tir *tir = container_of(command->object, struct fw_tir, object);
	const uint8_t *in = command->in, *tirc = in + CONTEXT_AT;
	uint64_t mask = field_get64(in, IN_MODIFY_BITMASK);
	struct fw_object *rqt =
		mask & SETS_TABLE ? FIND(command, FW_RQT, tirc, TIRC_INDIRECT_TABLE) : NULL;
	struct ibv_rx_hash_conf hash;

	if (mask & ~(uint64_t)(SETS_TABLE | SETS_HASH |
			       (command->firmware->guest ? SETS_LRO | SETS_LOOPBACK : 0)))
		return bad_field(in, IN_MODIFY_BITMASK,
				 "and only the table and the hash can change");
	if (mask & SETS_TABLE && !rqt)
		return refuse_as(-ENOENT);

	int ret =
		(mask & SETS_HASH ? read_hash(tirc, &hash) : check_zero(tirc, TIRC_LRO_ENABLE_MASK))
			?: rss_qp_modify(&tir->qp, rqt ? table_of(rqt) : NULL,
					 mask & SETS_HASH ? &hash : NULL);

	if (!ret && mask & SETS_HASH)
		rss_qp_set_symmetry(&tir->qp, field_get(tirc, TIRC_RX_HASH_SYMMETRIC));
	if (!ret && mask & SETS_LOOPBACK)
		set_loopback(tir, tirc);
	return ret;
}

/* ---- Flow counters ---- */

static int end_counter(struct fw_object *object)
{
	rule_counters_fini(&container_of(object, struct fw_flow_counter, object)->counters);
	return 0;
}

static int allocate_counter(struct command *command)
{
	enum { IN_FLOW_COUNTER_BULK = FIELD(0x73, 13) };
	struct rule_counters *counters =
		&container_of(command->object, struct fw_flow_counter, object)->counters;
	int ret = check_zero(command->in, IN_FLOW_COUNTER_BULK)
			  ?: rule_counters_init(counters, command->context);

	if (ret)
		return ret;
	command->object->core = &counters->object;
	command->object->end = end_counter;
	return rule_counters_attach(counters,
				    &(struct ibv_counter_attach_attr){ IBV_COUNTER_PACKETS, 0 })
		       ?: rule_counters_attach(counters, &(struct ibv_counter_attach_attr){
								 IBV_COUNTER_BYTES, 1 });
}

static int query_counter(struct command *command)
{
	enum {
		IN_CLEAR = FIELD(0xc0, 1),
		IN_DUMP_TO_MEMORY = FIELD(0xc1, 1),
		IN_FLOW_COUNTER_ID = FIELD(0xe0, 32)
	};
	struct fw_flow_counter *counter =
		container_of(command->object, struct fw_flow_counter, object);
	uint8_t *at = command->out + OUT_CONTEXT_AT;
	uint64_t values[ARRAY_SIZE(counter->cleared)];

	if (field_get(command->in, IN_FLOW_COUNTER_ID) != counter->object.number)
		return bad_field(command->in, IN_FLOW_COUNTER_ID, "and the handle is of %#x",
				 counter->object.number);

	int ret = check_zero(command->in, IN_DUMP_TO_MEMORY)
			  ?: rule_counters_read(&counter->counters, values, ARRAY_SIZE(values), 0);

	for (size_t i = 0; !ret && i < ARRAY_SIZE(values); i++) {
		bytes_put(&at, sizeof(values[i]), values[i] - counter->cleared[i]);
		if (field_get(command->in, IN_CLEAR))
			counter->cleared[i] = values[i];
	}
	return ret;
}

const struct command_entry ethernet_commands[] = {
	{ 0x816, "ALLOC_TRANSPORT_DOMAIN", allocate_domain, 0, COMMAND_CREATE, FW_TRANSPORT_DOMAIN,
	  sizeof(struct fw_object) },
	{ 0x900, "CREATE_TIR", create_tir, 0x110, COMMAND_CREATE, FW_TIR, sizeof(struct fw_tir) },
	{ 0x901, "MODIFY_TIR", modify_tir, 0x110, COMMAND_MODIFY, FW_TIR },
	{ 0x904, "CREATE_SQ", create_sq, 0x110, COMMAND_CREATE, FW_SQ, sizeof(struct own_queue) },
	{ 0x905, "MODIFY_SQ", modify_sq, 0x110, COMMAND_MODIFY, FW_SQ },
	{ 0x907, "QUERY_SQ", query_queue, 0, COMMAND_QUERY, FW_SQ },
	{ 0x908, "CREATE_RQ", create_rq, 0x110, COMMAND_CREATE, FW_RQ, sizeof(struct own_queue) },
	{ 0x909, "MODIFY_RQ", modify_rq, 0x110, COMMAND_MODIFY, FW_RQ },
	{ 0x90b, "QUERY_RQ", query_queue, 0, COMMAND_QUERY, FW_RQ },
	{ 0x912, "CREATE_TIS", create_tis, 0xc0, COMMAND_CREATE, FW_TIS, sizeof(struct fw_object) },
	{ 0x916, "CREATE_RQT", fill_rqt, RQ_LIST_AT, COMMAND_CREATE, FW_RQT,
	  sizeof(struct own_rqt) },
	{ 0x917, "MODIFY_RQT", fill_rqt, RQ_LIST_AT, COMMAND_MODIFY, FW_RQT },
	{ 0x939, "ALLOC_FLOW_COUNTER", allocate_counter, 0, COMMAND_CREATE, FW_FLOW_COUNTER,
	  sizeof(struct fw_flow_counter) },
	{ 0x93b, "QUERY_FLOW_COUNTER", query_counter, 0x20, COMMAND_QUERY, FW_FLOW_COUNTER,
	  .number_field = FIELD(0xe0, 32) },
	{ 0 },
};
