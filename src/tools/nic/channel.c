#include "tools/nic/channel.h"

#include "abi/records.h"
#include "tools/nic/flows.h"
#include "tools/nic/gro.h"
#include "util/os.h"

#include <linux/if_ether.h>
#include <poll.h>
#include <sched.h>

/* Going to sleep and being woken costs more than looking for this long. */
#define LINGER_NS (200 * NS_PER_US)

#define BATCH 16
#define RECEIVE_BURST 256
#define SEND_BURST 8
/* For the next segment of a burst, whose sender is at work on it. */
#define GRO_PATIENCE_NS (8 * NS_PER_US)

/* What the link has in front of the bytes that the kernel reads and writes. */
static uint32_t own_header_bytes(void)
{
	return nic.link == FRAME_IPOIB ? IPOIB_HEADER_BYTES : 0;
}

size_t channel_buffer_bytes(void)
{
	return align_up(nic.link == FRAME_IPOIB ? MAX_DATAGRAM_BYTES : MAX_FRAME_BYTES, CACHE_LINE);
}

static uint8_t *buffer_of(const struct channel *channel, uint64_t number)
{
	return (uint8_t *)channel->mr->addr + number * channel_buffer_bytes();
}

void channel_post_receive(struct channel *channel, uint64_t number)
{
	struct ibv_sge sge = { (uintptr_t)buffer_of(channel, number),
			       (uint32_t)channel_buffer_bytes(), channel->mr->lkey };
	struct ibv_recv_wr *bad;

	ibv_post_wq_recv(channel->wq, &(struct ibv_recv_wr){ number, NULL, &sge, 1 }, &bad);
}

void channel_inject(const uint8_t *bytes, size_t length)
{
	struct iovec parts[] = { { &(struct virtio_net_hdr){ 0 }, sizeof(struct virtio_net_hdr) },
				 { (void *)bytes, length } };

	if (writev(nic.channels[0].queue, parts, ARRAY_SIZE(parts)) < 0)
		nic.channels[0].counters[CHANNEL_DROPS_IN]++;
}

/* Packets that have come in, and whose buffers are not posted again yet. */
struct intake {
	struct gro gro;
	uint32_t count;
	uint64_t buffers[GRO_PACKETS];
};

static void flush(struct channel *channel, struct intake *intake)
{
	uint32_t count = intake->gro.count;

	if (count && writev(channel->queue, intake->gro.parts,
			    gro_finish(&intake->gro, own_header_bytes())) < 0)
		channel->counters[CHANNEL_DROPS_IN] += count;
	else if (count > 1)
		counter_add(&channel->counters[CHANNEL_GRO_PACKETS], 1);
	while (intake->count)
		channel_post_receive(channel, intake->buffers[--intake->count]);
}

static void take(struct channel *channel, const struct ibv_wc *wc, struct intake *intake)
{
	uint32_t skipped = nic.link == FRAME_IPOIB ? GRH_BYTES : 0;
	struct nic_packet packet = { .bytes = buffer_of(channel, wc->wr_id) + skipped,
				     .length = wc->byte_len - skipped };
	bool is_checked = wc->wc_flags & IBV_WC_IP_CSUM_OK;

	if (intake->count == GRO_PACKETS)
		flush(channel, intake);
	counter_add(&channel->counters[CHANNEL_PACKETS_IN], 1);
	counter_add(&channel->counters[CHANNEL_BYTES_IN], packet.length);
	if (frame_parse(&packet.frame, nic.link, packet.bytes, packet.length)) {
		channel->counters[CHANNEL_MALFORMED]++;
	} else if (!(is_checked && gro_append(&intake->gro, &packet)) &&
		   !(nic.ops->consume && nic.ops->consume(&packet, wc, channel->counters))) {
		flush(channel, intake);
		gro_begin(&intake->gro, &packet, is_checked);
	}
	intake->buffers[intake->count++] = wc->wr_id;
}

static bool receive(struct channel *channel)
{
	struct ibv_wc wcs[BATCH];
	struct intake intake;
	uint32_t total = 0;
	uint64_t last_ns = 0;

	intake.count = intake.gro.count = 0;
	do {
		int count = ibv_poll_cq(channel->cq, ARRAY_SIZE(wcs), wcs);

		for (int i = 0; i < count && !wcs[i].status; i++, total++)
			take(channel, &wcs[i], &intake);
		if (count > 0 && !wcs[0].status)
			last_ns = os_now_ns();
	} while (gro_expects_more(&intake.gro) && total < RECEIVE_BURST &&
		 os_now_ns() - last_ns < GRO_PATIENCE_NS);
	flush(channel, &intake);
	return total;
}

static bool transmit(struct channel *channel)
{
	struct nic_packet packet = { .bytes = channel->sender.buffer };
	uint8_t *start = packet.bytes + own_header_bytes() - sizeof(packet.offloads);

	if (!sender_poll(&channel->sender))
		return false;

	ssize_t length = read(channel->queue, start, MAX_PACKET_BYTES);

	if (length <= (ssize_t)sizeof(packet.offloads))
		return false;
	memcpy(&packet.offloads, start, sizeof(packet.offloads));
	packet.length = (uint32_t)(start + length - packet.bytes);
	if (nic.link == FRAME_IPOIB) {
		__be16 header[] = { htobe16(packet.bytes[IPOIB_HEADER_BYTES] >> 4 == 6 ? ETH_P_IPV6
										       : ETH_P_IP),
				    0 };

		memcpy(packet.bytes, header, sizeof(header));
		packet.offloads.csum_start += IPOIB_HEADER_BYTES;
	}
	if (frame_parse(&packet.frame, nic.link, packet.bytes, packet.length)) {
		channel->counters[CHANNEL_DROPS_OUT]++;
		return true;
	}
	flows_follow(channel, &packet.frame.key.layers[OUTER]);
	nic.ops->send(&channel->sender, &packet);
	return true;
}

static bool work(struct channel *channel)
{
	bool has_worked = receive(channel);

	for (uint32_t count = 0; count < SEND_BURST && transmit(channel); count++)
		has_worked = true;
	return has_worked;
}

/* Returns false once the interface has gone. */
static bool rest(struct channel *channel)
{
	struct ibv_cq *cq;
	void *context;

	ibv_req_notify_cq(channel->cq, 0);
	if (channel->sender.is_busy)
		ibv_req_notify_cq(channel->sender.cq, 0);
	if (work(channel))
		return true;

	struct pollfd fds[] = { { channel->events->fd, POLLIN },
				{ channel->sender.is_busy ? -1 : channel->queue, POLLIN } };

	poll(fds, ARRAY_SIZE(fds), -1);
	if (fds[0].revents && !ibv_get_cq_event(channel->events, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	return !(fds[1].revents & POLLERR) || read(channel->queue, NULL, 0) >= 0 || errno != EBADFD;
}

static void *run(void *argument)
{
	struct channel *channel = argument;

	do {
		for (uint64_t busy_ns = os_now_ns(); os_now_ns() - busy_ns < LINGER_NS;) {
			if (work(channel))
				busy_ns = os_now_ns();
			else
				sched_yield();
		}
	} while (rest(channel));
	return NULL;
}

bool channel_start(struct channel *channel)
{
	pthread_t thread;

	return !pthread_create(&thread, NULL, run, channel) && !pthread_detach(thread);
}
