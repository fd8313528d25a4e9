#include "hca/migration.h"

#include "ipc/traffic.h"

int migration_check(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	bool rearms = mask & IBV_QP_PATH_MIG_STATE && attr->path_mig_state != IBV_MIG_MIGRATED;
	struct address address;

	if (!(mask & IBV_QP_ALT_PATH) && !rearms)
		return 0;
	if (!qp->session->subnet)
		return refuse(-EOPNOTSUPP, "only InfiniBand has automatic path migration");
	if (attr->path_mig_state > IBV_MIG_ARMED)
		return refuse(-EINVAL, "path_mig_state is %u, which is none", attr->path_mig_state);
	if (!attr->alt_port_num && !(mask & IBV_QP_ALT_PATH))
		return refuse(-EINVAL, "QP %#x has no alternate path to arm", qp->qpn);
	if (attr->alt_ah_attr.port_num != attr->alt_port_num)
		return refuse(-EINVAL, "alt_ah_attr.port_num is %u, but alt_port_num is %u",
			      attr->alt_ah_attr.port_num, attr->alt_port_num);
	return address_resolve(qp->object.context, &attr->alt_ah_attr, &address);
}

static struct qp_way way_of(const struct qp *qp, uint8_t port_number,
			    const struct ibv_ah_attr *address, uint16_t pkey_index)
{
	return (struct qp_way){ port_number ? port_id(qp->object.context->device, port_number) : 0,
				address->dlid, pkey_index, address->sl };
}

/* Returns false if the state word lacks the bits that are `needed`. Peers look at the ways anew. */
static bool change_state_word(struct qp *qp, uint64_t needed, uint64_t cleared, uint64_t set)
{
	uint64_t old = load_relaxed(&qp->record->state_word);

	do
		if ((old & needed) != needed)
			return false;
	while (!atomic_compare_exchange_weak(&qp->record->state_word, &old,
					     (old & ~(cleared | WORD_WAY_SERIAL)) | set |
						     ((old + WORD_WAY_UNIT) & WORD_WAY_SERIAL)));
	qp->generation = 0;
	return true;
}

void migration_notice(struct qp *qp)
{
	struct qp_record *record = qp->record;
	struct ibv_qp_attr *attr = &qp->attr;

	if (change_state_word(qp, WORD_NOT_MOVED, WORD_NOT_MOVED, 0)) {
		explain("its peer has migrated to a path that is not its alternate one");
		explain_leave(qp->session, qp->qpn);
		qp_raise(qp, IBV_EVENT_PATH_MIG_ERR);
	}
	if (!(load_acquire(&record->state_word) & WORD_MOVED))
		return;
	attr->ah_attr = attr->alt_ah_attr;
	attr->port_num = attr->alt_port_num;
	attr->pkey_index = attr->alt_pkey_index;
	attr->timeout = attr->alt_timeout;
	address_resolve(qp->object.context, &attr->ah_attr, &qp->address);
	traffic_retire(qp->session->fabric, record);
	record->ways[0] = record->ways[1];
	record->port = record->ways[0].port;
	change_state_word(qp, 0, WORD_MOVED, 0);
	qp_raise(qp, IBV_EVENT_PATH_MIG);
}

bool migration_move(struct qp *qp)
{
	bool moves = change_state_word(qp, WORD_ARMED, WORD_ARMED, WORD_MOVED) ||
		     load_acquire(&qp->record->state_word) & WORD_MOVED;

	migration_notice(qp);
	return moves;
}

void migration_arm(struct qp *qp)
{
	change_state_word(qp, WORD_REARMING, WORD_REARMING, WORD_ARMED);
}

void migration_apply(struct qp *qp, int mask)
{
	const struct ibv_qp_attr *attr = &qp->attr;

	if (!qp->session->subnet)
		return;
	if (mask & (IBV_QP_PORT | IBV_QP_AV | IBV_QP_PKEY_INDEX))
		qp->record->ways[0] = way_of(qp, attr->port_num, &attr->ah_attr, attr->pkey_index);
	if (mask & IBV_QP_ALT_PATH)
		qp->record->ways[1] =
			way_of(qp, attr->alt_port_num, &attr->alt_ah_attr, attr->alt_pkey_index);
	/* Only the peer can make it armed, so asking for that rearms it. */
	if (mask & IBV_QP_PATH_MIG_STATE && attr->path_mig_state != IBV_MIG_MIGRATED)
		change_state_word(qp, 0, WORD_ARMED, WORD_REARMING);
	else if (mask & IBV_QP_PATH_MIG_STATE && !migration_move(qp))
		change_state_word(qp, 0, WORD_REARMING, 0);
	else
		change_state_word(qp, 0, 0, 0);
}
