/* XRC domains and their SRQs, which a program gets from the kernel and not by commands. */
#include "hca/srq.h"
#include "hca/srq_setup.h"
#include "mlx5/queues.h"
#include "pci/commands.h"

#include <fcntl.h>

static int end_domain(struct fw_object *object)
{
	xrcd_fini(&container_of(object, struct fw_xrcd, object)->xrcd);
	return 0;
}

static int allocate_domain(struct command *command)
{
	struct fw_xrcd *domain = container_of(command->object, struct fw_xrcd, object);
	int ret =
		xrcd_init(&domain->xrcd, command->context,
			  &(struct ibv_xrcd_init_attr){
				  IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT });

	if (ret)
		return ret;
	domain->object.core = &domain->xrcd.object;
	domain->object.end = end_domain;
	return 0;
}

#define SRQC_AT 0x10

enum {
	SRQC_LOG_XRC_SRQ_SIZE = FIELD(0x4, 4),
	SRQC_LOG_RQ_STRIDE = FIELD(0x25, 3),
	SRQC_XRCD = FIELD(0x28, 24),
	SRQC_PAGE_OFFSET = FIELD(0x40, 6),
	SRQC_CQN = FIELD(0x48, 24),
	SRQC_LOG_PAGE_SIZE = FIELD(0x82, 6),
	SRQC_USER_INDEX = FIELD(0x88, 24),
	SRQC_PD = FIELD(0xc8, 24),
	SRQC_LWM = FIELD(0xe0, 16),
	SRQC_DB_RECORD_ADDR = FIELD(0x140, 64),
};

struct xrc_srq {
	struct fw_object object;
	struct srq srq;
};

static int end_srq(struct fw_object *object)
{
	srq_fini(&container_of(object, struct xrc_srq, object)->srq);
	return 0;
}

static int create_srq(struct command *command)
{
	struct xrc_srq *own = container_of(command->object, struct xrc_srq, object);
	const uint8_t *srqc = command->in + SRQC_AT;
	struct fw_receive_ring ring = { 0, field_get(srqc, SRQC_LOG_XRC_SRQ_SIZE),
					field_get(srqc, SRQC_LOG_RQ_STRIDE) +
						log2_ceil(SEGMENT_BYTES),
					true, true };
	struct pd *pd = FIND_PD(command, srqc, SRQC_PD);
	struct fw_cq *cq = pd ? FIND(command, FW_CQ, srqc, SRQC_CQN) : NULL;
	struct fw_xrcd *domain = cq ? FIND(command, FW_XRCD, srqc, SRQC_XRCD) : NULL;

	if (!domain ||
	    !(ring.wqes = command_list_ring(
		      command, (struct ring_fields){ srqc, SRQC_LOG_PAGE_SIZE, SRQC_PAGE_OFFSET },
		      1ULL << (ring.log_size + ring.log_stride))))
		return refuse_as(-ENOENT);

	int ret = srq_init(&own->srq, command->context,
			   &(struct srq_spec){ IBV_SRQT_XRC, 1U << ring.log_size, 1, pd, cq->cq,
					       &domain->xrcd });

	if (ret)
		return ret;
	own->object.end = end_srq;
	own->object.number = own->srq.srq_qp->qpn;
	own->srq.srq_qp->record->user_index = field_get(srqc, SRQC_USER_INDEX);
	return fw_srq_attach(&own->object, &own->srq, &ring,
			     field_get64(srqc, SRQC_DB_RECORD_ADDR));
}

static int arm_srq(struct command *command)
{
	enum { IN_LWM = FIELD(0x70, 16) };

	return srq_modify(fw_srq(command->object),
			  &(struct ibv_srq_attr){ .srq_limit = field_get(command->in, IN_LWM) },
			  IBV_SRQ_LIMIT);
}

static int query_srq(struct command *command)
{
	const struct rq_record *rq = fw_srq(command->object)->rq.record;

	field_put(command->out + SRQC_AT, SRQC_LOG_XRC_SRQ_SIZE, rq->log_slots);
	field_put(command->out + SRQC_AT, SRQC_LWM, load_relaxed(&rq->limit));
	return 0;
}

const struct command_entry xrc_commands[] = {
	{ 0x705, "CREATE_XRC_SRQ", create_srq, IN_LIST_AT, COMMAND_CREATE, FW_SRQ,
	  sizeof(struct xrc_srq) },
	{ 0x707, "QUERY_XRC_SRQ", query_srq, 0, COMMAND_QUERY, FW_SRQ },
	{ 0x708, "ARM_XRC_SRQ", arm_srq, 0, COMMAND_MODIFY, FW_SRQ },
	{ 0x80e, "ALLOC_XRCD", allocate_domain, 0, COMMAND_CREATE, FW_XRCD,
	  sizeof(struct fw_xrcd) },
	{ 0 },
};
