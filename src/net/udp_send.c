/* Batches of packets, which the kernel cuts out of long datagrams (UDP_SEGMENT). */
#include "net/udp.h"

#include "proto/bytes.h"
#include "proto/crc.h"
#include "util/os.h"

#include <netinet/udp.h>
#include <poll.h>

/*
 * Older kernels take no more segments. A datagram that nears 64 KiB with its headers is cut early.
 */
#define MAX_SEGMENTS 64
#define MAX_DATAGRAM_BYTES 65000

#define END_BYTES (sizeof(struct envelope) + BTH_MAX_HEADER_BYTES + 3 + ICRC_BYTES)

/* How long a full socket buffer may hold a sender up. An interface drains it far sooner. */
#define WAIT_FOR_ROOM_NS (10 * NS_PER_MS)

/* The kernel has refused to segment, as it does for some interfaces. */
static _Atomic bool cannot_segment;

void udp_batch_init(struct udp_batch *batch, struct fabric *fabric, const struct udp_socket *socket,
		    const struct address *address, bool is_for_this_host)
{
	const struct network *network = &fabric->hosts[socket->host].network;
	const union ibv_gid *self = &network->self;

	batch->fabric = fabric;
	batch->network = network;
	batch->socket = socket;
	batch->tuple = (struct udp_tuple){ *address, socket->port, network->udp_port };
	batch->is_wrapped = is_for_this_host &&
			    !(gid_equal(&address->sgid, self) && gid_equal(&address->dgid, self));
	batch->count = 0;
	gather_init(&batch->gather);
}

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *control =
		(struct cmsghdr *)((char *)message->msg_control + message->msg_controllen);

	memset(control, 0, CMSG_SPACE(size));
	control->cmsg_len = CMSG_LEN(size);
	control->cmsg_level = level;
	control->cmsg_type = type;
	memcpy(CMSG_DATA(control), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static void add_source(struct msghdr *message, const union ibv_gid *sgid, uint32_t ifindex)
{
	union ip_address source = gid_to_ip(sgid, 0);

	if (gid_is_ipv4(sgid))
		add_control(message, SOL_IP, IP_PKTINFO,
			    &(struct in_pktinfo){ (int)ifindex, source.in.sin_addr },
			    sizeof(struct in_pktinfo));
	else
		add_control(message, SOL_IPV6, IPV6_PKTINFO,
			    &(struct in6_pktinfo){ source.in6.sin6_addr, ifindex },
			    sizeof(struct in6_pktinfo));
}

static void add_ip_controls(struct msghdr *message, const struct udp_batch *batch)
{
	const struct udp_socket *socket = batch->socket;
	const struct address *address = &batch->tuple.address;
	bool is_ipv4 = gid_is_ipv4(&address->dgid);
	int level = is_ipv4 ? SOL_IP : SOL_IPV6;
	int traffic_class = address->traffic_class, hop_limit = udp_hop_limit(address);

	if (!gid_equal(&address->sgid, &socket->source))
		add_source(message, &address->sgid, batch->network->ifindex);
	if (traffic_class != socket->traffic_class)
		add_control(message, level, is_ipv4 ? IP_TOS : IPV6_TCLASS, &traffic_class,
			    sizeof(int));
	if (hop_limit != socket->hop_limit)
		add_control(message, level, is_ipv4 ? IP_TTL : IPV6_HOPLIMIT, &hop_limit,
			    sizeof(int));
}

static void end_message(struct udp_batch *batch)
{
	struct msghdr *message = &batch->messages[batch->count - 1].msg_hdr;
	uint16_t segment_bytes = (uint16_t)batch->segment_bytes;

	message->msg_iovlen =
		(size_t)(batch->gather.parts + batch->gather.count - message->msg_iov);
	if (batch->segments > 1)
		add_control(message, SOL_UDP, UDP_SEGMENT, &segment_bytes, sizeof(segment_bytes));
	batch->gather.may_extend = false;
}

static void begin_message(struct udp_batch *batch, uint32_t length)
{
	const struct network *network = batch->network;
	struct msghdr *message = &batch->messages[batch->count].msg_hdr;

	if (batch->count)
		end_message(batch);
	else
		udp_name(batch->socket,
			 batch->is_wrapped ? &network->self : &batch->tuple.address.dgid,
			 network->udp_port, &batch->to);
	*message = (struct msghdr){ .msg_name = &batch->to,
				    .msg_namelen = sizeof(batch->to),
				    .msg_iov = batch->gather.parts + batch->gather.count,
				    .msg_control = &batch->controls[batch->count] };
	if (!batch->is_wrapped)
		add_ip_controls(message, batch);
	batch->count++;
	batch->segments = batch->total_bytes = 0;
	batch->segment_bytes = length;
}

/* All segments of a datagram have one length, but for the last, which may be shorter. */
static bool joins_message(const struct udp_batch *batch, uint32_t length)
{
	return batch->count && length <= batch->segment_bytes &&
	       batch->total_bytes == batch->segments * batch->segment_bytes &&
	       batch->segments < MAX_SEGMENTS &&
	       batch->total_bytes + length <= MAX_DATAGRAM_BYTES &&
	       batch->fabric->settings.gso == ON && !load_relaxed(&cannot_segment);
}

void udp_batch_add(struct udp_batch *batch, const struct packet *packet,
		   const struct iovec *payload, uint32_t pieces)
{
	static const uint8_t zeros[3];
	struct gather *gather = &batch->gather;
	uint8_t header[BTH_MAX_HEADER_BYTES];
	uint32_t header_bytes = (uint32_t)bth_encode(packet, header);
	uint32_t padding = bytes_padding(packet->length);
	uint32_t length = header_bytes + packet->length + padding + ICRC_BYTES;
	uint32_t outer = length + (batch->is_wrapped ? (uint32_t)sizeof(struct envelope) : 0);

	if (!gather_has_room(gather, END_BYTES, packet->length, pieces) ||
	    (batch->count == UDP_BATCH_MESSAGES && !joins_message(batch, outer)))
		udp_batch_flush(batch);
	if (!joins_message(batch, outer))
		begin_message(batch, outer);
	if (batch->is_wrapped) {
		struct envelope envelope = { ENVELOPE_MARK, .dest_qpn = htobe32(packet->dest_qpn),
					     .secret = batch->fabric->secret,
					     .tuple = batch->tuple };

		memcpy(gather_reserve(gather, sizeof(envelope)), &envelope, sizeof(envelope));
	}
	memcpy(gather_reserve(gather, header_bytes), header, header_bytes);

	/* The kernel gives each segment its place in the datagram as its IPv4 ID. */
	uint32_t crc = icrc_of_headers(&batch->tuple, (uint16_t)batch->segments, length, header,
				       header_bytes);

	for (uint32_t i = 0; i < pieces; i++)
		crc = crc32_ieee(crc,
				 gather_add(gather, payload[i], packet->length, packet->may_change),
				 payload[i].iov_len);

	uint8_t *end = gather_reserve(gather, padding + ICRC_BYTES);

	memset(end, 0, padding);
	bytes_set_crc(end + padding,
		      (padding ? crc32_ieee(crc, zeros, padding) : crc) ^ packet->is_damaged);
	batch->segments++;
	batch->total_bytes += outer;
}

void udp_batch_flush(struct udp_batch *batch)
{
	int fd = batch->socket->fd;
	bool waited = false;

	if (batch->count)
		end_message(batch);
	for (uint32_t done = 0; done < batch->count;) {
		long sent = syscall(SYS_sendmmsg, fd, batch->messages + done, batch->count - done,
				    MSG_DONTWAIT);

		if (sent < 0 && errno == EAGAIN && !waited) {
			waited = true;
			os_becomes_ready(fd, POLLOUT, WAIT_FOR_ROOM_NS);
			continue;
		}
		if (sent < 0) {
			if (errno == EIO)
				cannot_segment = true;
			udp_count(batch->fabric, batch->socket->host, COUNT_SEND_FAILURE);
			sent = 1;
		}
		done += (uint32_t)sent;
	}
	batch->count = 0;
	gather_clear(&batch->gather);
}
