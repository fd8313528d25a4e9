#include "mlx5/eqe.h"

#include "mlx5/rings.h"
#include "proto/fields.h"

enum {
	EQE_QUEUE_KIND = FIELD(0xa0, 8),
	EQE_NUMBER = FIELD(0xc8, 24),
	EQE_FAILED_CQ = FIELD(0x8, 24),
	EQE_CQ_SYNDROME = FIELD(0x58, 8),
	EQE_PORT = FIELD(0x40, 4),
};
enum { CQ_OVERRUN = 1 };

#define QUEUES (1U << FW_QP | 1U << FW_DCT | 1U << FW_RQ | 1U << FW_SQ)
#define NO_OBJECT (1U << FW_KINDS)

static const struct {
	uint32_t kinds;
	uint8_t type, subtype;
} events[] = {
	[IBV_EVENT_CQ_ERR] = { 1U << FW_CQ, EQE_CQ_ERROR },
	[IBV_EVENT_QP_FATAL] = { QUEUES, EQE_WQ_FATAL },
	[IBV_EVENT_WQ_FATAL] = { QUEUES, EQE_WQ_FATAL },
	[IBV_EVENT_QP_REQ_ERR] = { QUEUES, EQE_INVALID_REQUEST },
	[IBV_EVENT_QP_ACCESS_ERR] = { QUEUES, EQE_ACCESS_ERROR },
	[IBV_EVENT_COMM_EST] = { QUEUES, EQE_ESTABLISHED },
	[IBV_EVENT_SQ_DRAINED] = { QUEUES, EQE_SQ_DRAINED },
	[IBV_EVENT_PATH_MIG] = { QUEUES, EQE_PATH_MIGRATED },
	[IBV_EVENT_PATH_MIG_ERR] = { QUEUES, EQE_MIGRATION_FAILED },
	[IBV_EVENT_QP_LAST_WQE_REACHED] = { QUEUES, EQE_LAST_WQE },
	[IBV_EVENT_SRQ_ERR] = { 1U << FW_SRQ, EQE_SRQ_FATAL },
	[IBV_EVENT_SRQ_LIMIT_REACHED] = { 1U << FW_SRQ, EQE_SRQ_LIMIT },
	[IBV_EVENT_PORT_ERR] = { NO_OBJECT, EQE_PORT_CHANGE, 1 },
	[IBV_EVENT_PORT_ACTIVE] = { NO_OBJECT, EQE_PORT_CHANGE, 4 },
	[IBV_EVENT_LID_CHANGE] = { NO_OBJECT, EQE_PORT_CHANGE, 6 },
	[IBV_EVENT_PKEY_CHANGE] = { NO_OBJECT, EQE_PORT_CHANGE, 7 },
	[IBV_EVENT_GID_CHANGE] = { NO_OBJECT, EQE_PORT_CHANGE, 8 },
	[IBV_EVENT_CLIENT_REREGISTER] = { NO_OBJECT, EQE_PORT_CHANGE, 9 },
};

bool eqe_is_for(uint32_t type, enum fw_kind kind)
{
	for (size_t i = 0; i < ARRAY_SIZE(events); i++)
		if (events[i].type == type && events[i].kinds >> kind & 1)
			return true;
	return type == EQE_COMPLETION && kind == FW_CQ;
}

struct fw_object *eqe_source(const struct firmware *firmware, const struct object *object)
{
	if (object->kind == RESOURCE_QP) {
		struct fw_qp *qp = fw_qp_of(container_of(object, struct qp, object));

		return qp ? &qp->object : NULL;
	}
	if (object->kind == RESOURCE_CQ) {
		const struct cqe_ring *ring = container_of(object, struct cq, object)->ring;

		return ring ? fw_at(firmware, FW_CQ, ring->number) : NULL;
	}

	const struct wqe_ring *ring = object->kind == RESOURCE_SRQ
					      ? container_of(object, struct srq, object)->rq.ring
					      : NULL;

	return ring ? fw_at(firmware, FW_SRQ, ring->number) : NULL;
}

bool eqe_describe(struct eqe *eqe, const struct fw_object *source, enum ibv_event_type type,
		  uint32_t port)
{
	if (type >= ARRAY_SIZE(events) || !events[type].kinds)
		return false;
	*eqe = (struct eqe){ .type = events[type].type, .subtype = events[type].subtype };
	if (!source) {
		field_put(eqe->data, EQE_PORT, port);
	} else if (source->kind == FW_CQ) {
		field_put(eqe->data, EQE_FAILED_CQ, source->number);
		field_put(eqe->data, EQE_CQ_SYNDROME, CQ_OVERRUN);
	} else {
		field_put(eqe->data, EQE_QUEUE_KIND,
			  source->kind == FW_RQ	  ? 1
			  : source->kind == FW_SQ ? 2
						  : 0);
		field_put(eqe->data, EQE_NUMBER, source->number);
	}
	return true;
}

void eqe_describe_completion(struct eqe *eqe, const struct fw_object *cq)
{
	*eqe = (struct eqe){ .type = EQE_COMPLETION };
	field_put(eqe->data, EQE_NUMBER, cq->number);
}
