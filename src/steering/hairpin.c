#include "steering/hairpin.h"

#include "hca/internal.h"
#include "hca/qp_modify.h"

#define TABLE_LOG 8

static int check_spec(const struct session *session, const struct hairpin_spec *spec)
{
	if (session->subnet)
		return refuse(-EOPNOTSUPP, "InfiniBand has no hairpins");
	if (!spec->peer)
		return refuse(-EINVAL,
			      "a hairpin needs a peer that is softhca's, and no comp_mask");
	if (spec->channels < 1 || spec->channels > MAX_HAIRPIN_CHANNELS)
		return refuse(-EINVAL, "a hairpin has 1 to %u channels, not %u",
			      MAX_HAIRPIN_CHANNELS, spec->channels);
	return context_port(spec->peer, spec->peer_port) ? 0 : refuse_as(-EINVAL);
}

static int add_channel(struct hairpin *hairpin, struct pd *pd, const struct hairpin_spec *spec)
{
	struct context *context = hairpin->object.context;
	struct hairpin_channel *channel = &hairpin->channels[hairpin->channel_count];
	struct cq *cq = internal_cq(context->object.hca, context->device);
	int ret = cq ? work_queue_init(&channel->wq, context, &(struct work_queue_spec){ pd, cq })
		     : refuse_memory("a hairpin");

	if (ret)
		return ret;
	hairpin->channel_count++;
	channel->wq.qp.object.is_hidden = true;
	if ((ret = internal_qp_create(context->object.hca, spec->peer->device,
				      (struct qp_spec){ IBV_QPT_RAW_PACKET, &qp_sends_nothing },
				      &channel->sender)) ||
	    (ret = object_charge(&channel->sender->object)) ||
	    (ret = qp_start(channel->sender, spec->peer_port, IBV_QPS_RTS)))
		return ret;
	channel->wq.qp.record->dest_qpn = channel->sender->qpn;
	qp_set_trait(&channel->wq.qp, QP_FORWARDS, true);
	return work_queue_modify(&channel->wq,
				 &(struct ibv_wq_attr){ IBV_WQ_ATTR_STATE, IBV_WQS_RDY });
}

static int spread(struct hairpin *hairpin, struct qp *qp, struct pd *pd)
{
	static const struct ibv_rx_hash_conf hash = { IBV_RX_HASH_FUNC_TOEPLITZ, TOEPLITZ_KEY_BYTES,
						      (uint8_t *)toeplitz_usual_key,
						      TOEPLITZ_FIELDS };
	struct context *context = hairpin->object.context;
	struct work_queue *queues[1 << TABLE_LOG];

	for (uint32_t i = 0; i < ARRAY_SIZE(queues); i++)
		queues[i] = &hairpin->channels[i % hairpin->channel_count].wq;

	int ret = rss_table_init(&hairpin->table, context,
				 hairpin->channel_count > 1 ? TABLE_LOG : 0, queues);

	if (ret)
		return ret;
	hairpin->table.object.is_hidden = true;
	if ((ret = rss_qp_init(qp, context, (struct qp_spec){ IBV_QPT_RAW_PACKET, .pd = pd },
			       &hairpin->table, &hash))) {
		rss_table_fini(&hairpin->table);
		return ret;
	}
	hairpin->qp = qp;
	object_count_users(&qp->object, 1); /* so that only the hairpin can destroy it */
	return 0;
}

int hairpin_init(struct hairpin *hairpin, struct qp *qp, struct pd *pd,
		 const struct hairpin_spec *spec)
{
	int ret = object_init(&hairpin->object, pd->object.context, RESOURCE_HAIRPIN);

	if (ret)
		return ret;
	ret = check_spec(pd->object.context->session, spec);
	if (!ret && !(hairpin->channels = calloc(spec->channels, sizeof(*hairpin->channels))))
		ret = refuse_memory("a hairpin");
	while (!ret && hairpin->channel_count < spec->channels)
		ret = add_channel(hairpin, pd, spec);
	if (ret || (ret = spread(hairpin, qp, pd)))
		hairpin_fini(hairpin);
	return ret;
}

int hairpin_fini(struct hairpin *hairpin)
{
	if (hairpin->qp) {
		object_count_users(&hairpin->qp->object, -1);

		int ret = object_check_unused(&hairpin->qp->object);

		if (ret) {
			object_count_users(&hairpin->qp->object, 1);
			return ret;
		}
		rss_qp_fini(hairpin->qp);
		rss_table_fini(&hairpin->table);
	}
	for (uint32_t i = 0; hairpin->channels && i < hairpin->channel_count; i++) {
		qp_fini(&hairpin->channels[i].wq.qp);
		if (hairpin->channels[i].sender)
			qp_destroy_hidden(hairpin->channels[i].sender);
	}
	free(hairpin->channels);
	object_fini(&hairpin->object);
	return 0;
}
