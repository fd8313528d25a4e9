#include "steering/hairpin.h"

#include <stdlib.h>

#define TABLE_LOG 8

static int check_attributes(const struct softhcadv_hairpin_attr *attr)
{
	if (session.subnet)
		return refuse(-EOPNOTSUPP, "InfiniBand has no hairpins");
	if (attr->comp_mask || !attr->peer || !softhcadv_is_supported(attr->peer))
		return refuse(-EINVAL,
			      "a hairpin needs a peer that is softhca's, and no comp_mask");
	if (attr->channels < 1 || attr->channels > MAX_HAIRPIN_CHANNELS)
		return refuse(-EINVAL, "a hairpin has 1 to %u channels, not %u",
			      MAX_HAIRPIN_CHANNELS, attr->channels);
	return context_port(to_context(attr->peer), attr->peer_port) ? 0 : refuse_as(-EINVAL);
}

static int open_ends(struct hairpin *hairpin, struct ibv_context *peer)
{
	struct ibv_cq_init_attr_ex cq = { 1 };
	int ret = cq_create(hairpin->object.context, &cq, &hairpin->cq);

	if (ret ||
	    (ret = context_open(peer->device, to_context(peer)->device, -1, &hairpin->peer)) ||
	    (ret = pd_create(hairpin->peer, &hairpin->peer_pd)))
		return ret;
	return cq_create(hairpin->peer, &cq, &hairpin->peer_cq);
}

static int open_channel(struct hairpin *hairpin, uint32_t number, struct pd *pd, uint8_t peer_port)
{
	struct work_queue **wq = &hairpin->channels[number].wq;
	struct qp **sender = &hairpin->channels[number].sender;
	struct ibv_wq_init_attr receiving = { .pd = &pd->ibv, .cq = &hairpin->cq->ibv };
	struct ibv_qp_init_attr_ex sending = { .send_cq = &hairpin->peer_cq->ibv,
					       .recv_cq = &hairpin->peer_cq->ibv,
					       .qp_type = IBV_QPT_RAW_PACKET,
					       .comp_mask = IBV_QP_INIT_ATTR_PD,
					       .pd = &hairpin->peer_pd->ibv };
	int ret = work_queue_create(hairpin->object.context, &receiving, wq);

	if (ret || (ret = qp_create(hairpin->peer, &sending, &qp_sends_nothing, sender)) ||
	    (ret = qp_start(*sender, peer_port, IBV_QPS_RTS)))
		return ret;
	(*wq)->qp->record->dest_qpn = (*sender)->ibv.qp_num;
	qp_set_trait((*wq)->qp, QP_FORWARDS, true);
	return work_queue_modify(*wq, &(struct ibv_wq_attr){ IBV_WQ_ATTR_STATE, IBV_WQS_RDY });
}

static int spread(struct hairpin *hairpin, struct pd *pd, uint32_t channels)
{
	struct ibv_wq *queues[1 << TABLE_LOG];
	struct ibv_rwq_ind_table_init_attr table = { channels > 1 ? TABLE_LOG : 0, queues };
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | RSS_ATTRS,
		.pd = &pd->ibv,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, TOEPLITZ_KEY_BYTES,
				  (uint8_t *)toeplitz_usual_key, TOEPLITZ_FIELDS },
	};
	struct qp *qp;

	for (uint32_t i = 0; i < ARRAY_SIZE(queues); i++)
		queues[i] = &hairpin->channels[i % channels].wq->ibv;

	int ret = rss_table_create(hairpin->object.context, &table, &hairpin->table);

	if (ret)
		return ret;
	attr.rwq_ind_tbl = &hairpin->table->ibv;
	ret = rss_qp_create(hairpin->object.context, &attr, &qp);
	if (ret)
		return ret;
	hairpin->dv.qp = &qp->ibv;
	object_count_users(&qp->object, 1); /* so that only the hairpin can destroy it */
	return 0;
}

int hairpin_create(struct pd *pd, const struct softhcadv_hairpin_attr *attr,
		   struct hairpin **result)
{
	struct hairpin *hairpin = object_create(pd->object.context, RESOURCE_HAIRPIN,
						sizeof(*hairpin), offsetof(struct hairpin, object));

	if (!hairpin)
		return refuse_as(-errno);

	int ret = check_attributes(attr);

	if (!ret)
		ret = open_ends(hairpin, attr->peer);
	for (uint32_t number = 0; !ret && number < attr->channels; number++)
		ret = open_channel(hairpin, number, pd, attr->peer_port);
	if (ret || (ret = spread(hairpin, pd, attr->channels)))
		hairpin_destroy(hairpin);
	else
		*result = hairpin;
	return ret;
}

static void destroy_cq(struct cq *cq)
{
	if (cq && !cq_destroy(cq))
		cq_free(cq, false);
}

int hairpin_destroy(struct hairpin *hairpin)
{
	if (hairpin->dv.qp) {
		struct qp *qp = to_qp(hairpin->dv.qp);

		object_count_users(&qp->object, -1);

		int ret = rss_qp_destroy(qp);

		if (ret) {
			object_count_users(&qp->object, 1);
			return ret;
		}
		qp_free(qp, false);
	}
	if (hairpin->table)
		rss_table_destroy(hairpin->table);
	for (uint32_t i = 0; i < MAX_HAIRPIN_CHANNELS; i++) {
		if (hairpin->channels[i].wq && !work_queue_destroy(hairpin->channels[i].wq))
			work_queue_free(hairpin->channels[i].wq, false);
		if (hairpin->channels[i].sender && !qp_destroy(hairpin->channels[i].sender))
			qp_free(hairpin->channels[i].sender, false);
	}
	destroy_cq(hairpin->peer_cq);
	destroy_cq(hairpin->cq);
	if (hairpin->peer_pd)
		pd_destroy(hairpin->peer_pd);
	if (hairpin->peer)
		context_close(hairpin->peer);
	object_fini(&hairpin->object);
	object_free(hairpin, &hairpin->object);
	return 0;
}
