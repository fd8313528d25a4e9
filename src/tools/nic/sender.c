#include "tools/nic/sender.h"

#include "abi/interface.h"
#include "proto/checksum.h"

#define MAX_HEADER_BYTES 256

bool sender_start_qp(struct ibv_qp *qp, uint8_t port_number, int init_mask, int rts_mask)
{
	const int masks[] = { [IBV_QPS_INIT] = init_mask, [IBV_QPS_RTS] = rts_mask };
	struct ibv_qp_attr attr = { IBV_QPS_INIT, .port_num = port_number };

	for (; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]))
			return false;
	return true;
}

bool sender_open(struct sender *sender, struct ibv_qp *underlay, struct ibv_comp_channel *events,
		 _Atomic uint64_t *counters)
{
	uint8_t *memory = aligned_alloc(CACHE_LINE, CACHE_LINE + MAX_PACKET_BYTES);
	struct ibv_cq *cq = ibv_create_cq(underlay->context, 1, NULL, events, 0);
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_send_sge = 1 },
		.qp_type = underlay->qp_type,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
			     IBV_QP_INIT_ATTR_MAX_TSO_HEADER,
		.pd = underlay->pd,
		.create_flags = IBV_QP_CREATE_SOURCE_QPN | IBV_QP_CREATE_BLOCK_SELF_MCAST_LB,
		.max_tso_header = MAX_HEADER_BYTES,
		.source_qpn = underlay->qp_num,
	};

	*sender = (struct sender){ .cq = cq, .counters = counters };
	if (!memory || !cq ||
	    !(sender->mr = ibv_reg_mr(underlay->pd, memory, CACHE_LINE + MAX_PACKET_BYTES, 0))) {
		free(memory);
		return false;
	}
	sender->buffer = memory + CACHE_LINE;
	sender->qp = ibv_create_qp_ex(underlay->context, &attr);
	return sender->qp && sender_start_qp(sender->qp, 0, 0, 0);
}

/*
 * For one that the adapter would not find, as inside a tunnel. The field has the rest of the sum.
 */
static void complete_checksum(struct nic_packet *packet)
{
	uint32_t start = packet->offloads.csum_start, at = start + packet->offloads.csum_offset;

	if (at + sizeof(uint16_t) > packet->length)
		return;

	uint16_t checksum = checksum_of(0, packet->bytes + start, packet->length - start);

	memcpy(packet->bytes + at, &(uint16_t){ checksum ? checksum : UINT16_MAX },
	       sizeof(checksum));
}

/* Returns how many packets it comes to on the link, or 0 if it cannot be sent. */
static uint32_t choose_offloads(struct nic_packet *packet, uint32_t max_packet,
				struct ibv_send_wr *wr)
{
	const struct virtio_net_hdr *offloads = &packet->offloads;
	uint32_t header_bytes = packet->frame.at.payload;
	bool is_plain = packet->frame.key.layers[OUTER].parts & HAS_PORTS &&
			offloads->csum_start == packet->frame.at.ports;

	if (offloads->gso_type == VIRTIO_NET_HDR_GSO_NONE) {
		if (offloads->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM && is_plain)
			wr->send_flags = IBV_SEND_IP_CSUM;
		else if (offloads->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM)
			complete_checksum(packet);
		return packet->length <= max_packet;
	}
	if (!is_plain || !offloads->gso_size || header_bytes > MAX_HEADER_BYTES ||
	    header_bytes >= max_packet)
		return 0;
	wr->opcode = IBV_WR_TSO;
	wr->tso.hdr = packet->bytes;
	wr->tso.hdr_sz = (uint16_t)header_bytes;
	/* The kernel may have made it just before the MTU fell. */
	wr->tso.mss = (uint16_t)min_u64(offloads->gso_size, max_packet - header_bytes);
	wr->sg_list->addr += header_bytes;
	wr->sg_list->length -= header_bytes;
	return (wr->sg_list->length + wr->tso.mss - 1) / wr->tso.mss;
}

void sender_post(struct sender *sender, struct nic_packet *packet, struct destination to,
		 uint32_t max_packet)
{
	struct ibv_sge sge = { (uintptr_t)packet->bytes, packet->length, sender->mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_SEND,
				  .wr.ud = { to.ah, to.qpn, to.qkey } },
			   *bad;
	uint32_t count = choose_offloads(packet, max_packet, &wr);

	sender->is_busy = count && !ibv_post_send(sender->qp, &wr, &bad);
	if (!sender->is_busy) {
		sender->counters[CHANNEL_DROPS_OUT]++;
		return;
	}
	sender->counters[CHANNEL_PACKETS_OUT] += count;
	sender->counters[CHANNEL_BYTES_OUT] += sge.length + count * wr.tso.hdr_sz;
	if (wr.opcode == IBV_WR_TSO)
		sender->counters[CHANNEL_TSO_PACKETS]++;
}

bool sender_poll(struct sender *sender)
{
	struct ibv_wc wc;

	if (!sender->is_busy || ibv_poll_cq(sender->cq, 1, &wc) != 1)
		return !sender->is_busy;
	sender->is_busy = false;
	if (wc.status) {
		sender->counters[CHANNEL_DROPS_OUT]++;
		ibv_modify_qp(sender->qp, &(struct ibv_qp_attr){ IBV_QPS_RTS }, IBV_QP_STATE);
	}
	return true;
}
