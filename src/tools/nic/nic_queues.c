#include "tools/nic/nic_queues.h"

#include "tools/nic/channel.h"
#include "tools/nic/session.h"

#include <fcntl.h>

#define RECEIVES 256
/* A completion ring's size goes by its CQ's, and should hold several long packets. */
#define COMPLETIONS 4095

static enum ibv_qp_type qp_type(void)
{
	return nic.link == FRAME_IPOIB ? IBV_QPT_UD : IBV_QPT_RAW_PACKET;
}

static bool make_underlay(void)
{
	struct ibv_cq *cq = ibv_create_cq(nic.place.context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = qp_type() };
	bool is_ud = qp_type() == IBV_QPT_UD;

	nic.underlay = cq ? ibv_create_qp(nic.place.pd, &init) : NULL;
	return nic.underlay &&
	       sender_start_qp(nic.underlay, nic.place.number,
			       IBV_QP_PORT | (is_ud ? IBV_QP_PKEY_INDEX | IBV_QP_QKEY : 0),
			       is_ud ? IBV_QP_SQ_PSN : 0);
}

static struct ibv_qp *make_spreader(struct ibv_wq **queues, uint32_t log_size)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = qp_type(),
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
			     IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = nic.place.pd,
		.create_flags = IBV_QP_CREATE_SOURCE_QPN,
		.rwq_ind_tbl = ibv_create_rwq_ind_table(
			nic.place.context,
			&(struct ibv_rwq_ind_table_init_attr){ log_size, queues }),
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, TOEPLITZ_KEY_BYTES,
				  (uint8_t *)toeplitz_usual_key, CHANNEL_HASH_FIELDS },
		.source_qpn = nic.underlay->qp_num,
	};

	return attr.rwq_ind_tbl ? ibv_create_qp_ex(nic.place.context, &attr) : NULL;
}

static bool make_receiver(struct channel *channel)
{
	const struct limits *limits = &nic_session.fabric->settings.limits;
	uint32_t depth = (uint32_t)min_u64(RECEIVES, min_u64(limits->qp_wr, limits->cqe));
	size_t bytes = depth * channel_buffer_bytes();
	void *buffers = aligned_alloc(CACHE_LINE, bytes);
	struct ibv_wq_init_attr attr = { .max_wr = depth, .max_sge = 1, .pd = nic.place.pd };

	channel->mr =
		buffers ? ibv_reg_mr(nic.place.pd, buffers, bytes, IBV_ACCESS_LOCAL_WRITE) : NULL;
	if (!channel->mr) {
		free(buffers);
		return false;
	}
	attr.cq = channel->cq =
		ibv_create_cq(nic.place.context, (int)min_u64(COMPLETIONS, limits->cqe), NULL,
			      channel->events, 0);
	if (!channel->cq || !(channel->wq = ibv_create_wq(nic.place.context, &attr)) ||
	    ibv_modify_wq(channel->wq, &(struct ibv_wq_attr){ IBV_WQ_ATTR_STATE, IBV_WQS_RDY }))
		return false;
	while (depth--)
		channel_post_receive(channel, depth);
	return nic.record->channel_count == 1 ||
	       (channel->steered = make_spreader(&channel->wq, 0));
}

static bool make_channel(struct channel *channel, uint32_t number)
{
	channel->number = number;
	channel->queue = nic.kernel.queues[number];
	channel->counters = nic.record->channels[number].counters;
	channel->events = ibv_create_comp_channel(nic.place.context);
	return channel->events && !fcntl(channel->events->fd, F_SETFL, O_NONBLOCK) &&
	       sender_open(&channel->sender, nic.underlay, channel->events, channel->counters) &&
	       make_receiver(channel);
}

bool nic_make_queues(void)
{
	struct ibv_flow_attr rest = { .type = IBV_FLOW_ATTR_ALL_DEFAULT, .port = nic.place.number };
	uint32_t count = nic.record->channel_count;
	struct ibv_wq *queues[1 << RSS_TABLE_LOG];
	bool is_good = count && make_underlay();

	for (uint32_t i = 0; is_good && i < count; i++)
		is_good = make_channel(&nic.channels[i], i);
	for (uint32_t i = 0; is_good && i < ARRAY_SIZE(queues); i++)
		queues[i] = nic.channels[i % count].wq;
	return (is_good && (nic.spreader = make_spreader(queues, count > 1 ? RSS_TABLE_LOG : 0)) &&
		ibv_create_flow(nic.spreader, &rest)) ||
	       place_fail(&nic.place, "the interface's queues");
}
