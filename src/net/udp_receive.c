/* Taking datagrams in, which the kernel may have made of many packets (UDP_GRO). */
#include "net/udp.h"

#include "ipc/explain.h"

#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MESSAGES 32

/* Long datagrams are read a few at a time, so that they are still in the cache when placed. */
#define FEW_MESSAGES 4
#define LONG_DATAGRAM_BYTES (16 * KIB)

/* Not a power of two, so that the buffers' first lines fall in different cache sets. */
#define BUFFER_BYTES (64 * KIB + 3ULL * CACHE_LINE)

struct udp_inbox {
	unsigned wanted;
	struct mmsghdr messages[MESSAGES];
	struct iovec parts[MESSAGES];
	union ip_address names[MESSAGES];
	union udp_control controls[MESSAGES];
	uint8_t buffers[MESSAGES][BUFFER_BYTES];
};

static void prepare(struct udp_inbox *inbox, unsigned i)
{
	inbox->parts[i] = (struct iovec){ inbox->buffers[i], BUFFER_BYTES };
	inbox->messages[i].msg_hdr =
		(struct msghdr){ .msg_name = &inbox->names[i],
				 .msg_namelen = sizeof(inbox->names[i]),
				 .msg_iov = &inbox->parts[i],
				 .msg_iovlen = 1,
				 .msg_control = &inbox->controls[i],
				 .msg_controllen = sizeof(inbox->controls[i]) };
}

struct udp_inbox *udp_inbox_create(void)
{
	struct udp_inbox *inbox = malloc(sizeof(*inbox));

	for (unsigned i = 0; inbox && i < MESSAGES; i++)
		prepare(inbox, i);
	if (inbox)
		inbox->wanted = MESSAGES;
	return inbox;
}

static bool drop(struct fabric *fabric, const struct udp_arrival *arrival, enum counter counter)
{
	udp_count(fabric, arrival->host, counter);
	explain("it counts in %s", counter_name(counter));
	tell_in_passing("a packet is dropped");
	return false;
}

static bool unwrap(struct fabric *fabric, struct udp_arrival *arrival)
{
	struct envelope envelope;

	if (arrival->length < sizeof(envelope))
		return drop(fabric, arrival, COUNT_MALFORMED);
	memcpy(&envelope, arrival->bytes, sizeof(envelope));
	if (envelope.secret != fabric->secret)
		return drop(fabric, arrival, COUNT_MALFORMED);
	arrival->tuple = envelope.tuple;
	arrival->from_network = envelope.from_network;
	arrival->was_wrapped = true;
	arrival->bytes += sizeof(envelope);
	arrival->length -= sizeof(envelope);
	return true;
}

static bool check(struct fabric *fabric, struct udp_arrival *arrival, uint16_t likely_ip_id)
{
	if (arrival->length && arrival->bytes[0] == ENVELOPE_MARK && !unwrap(fabric, arrival))
		return false;
	if (!bth_decode(arrival->bytes, arrival->length, &arrival->packet))
		return drop(fabric, arrival, COUNT_MALFORMED);
	if (!icrc_check(&arrival->tuple, likely_ip_id, arrival->bytes, arrival->length))
		return drop(fabric, arrival, COUNT_BAD_CRC);
	if ((arrival->packet.pkey | PKEY_FULL_MEMBER) != DEFAULT_PKEY)
		return drop(fabric, arrival, COUNT_BAD_PKEY);
	return true;
}

void udp_unpack(struct fabric *fabric, struct udp_arrival *arrival, size_t segment_bytes,
		struct udp_reader *reader)
{
	const struct network *network = &fabric->hosts[arrival->host].network;
	const struct udp_tuple tuple = arrival->tuple;
	const uint8_t *bytes = arrival->bytes;
	size_t left = arrival->length;
	uint16_t place = 0;

	/* A private port serves only its own sockets, and so none of another user's. */
	if (!network->ifindex && (tuple.source_port != network->udp_port ||
				  !gid_equal(&tuple.address.sgid, &network->self))) {
		drop(fabric, arrival, COUNT_BAD_SOURCE);
		return;
	}
	do {
		size_t length = segment_bytes ? min_u64(segment_bytes, left) : left;

		arrival->tuple = tuple;
		arrival->from_network = network->ifindex;
		arrival->was_wrapped = false;
		arrival->bytes = bytes;
		arrival->length = length;
		if (check(fabric, arrival, place++))
			reader->take(reader, arrival);
		bytes += length;
		left -= length;
	} while (left);
}

/* Returns the length of the datagram's segments, or 0 if it is one packet. */
static size_t read_controls(struct msghdr *message, struct address *address)
{
	size_t segment_bytes = 0;

	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control)) {
		const uint8_t *data = CMSG_DATA(control);
		bool is_ipv4 = control->cmsg_level == SOL_IP;
		struct in_pktinfo info;
		int value = 0;

		memcpy(&value, data, min_u64(control->cmsg_len - CMSG_LEN(0), sizeof(value)));
		if (control->cmsg_level == SOL_UDP) {
			segment_bytes = (size_t)value;
		} else if (is_ipv4 && control->cmsg_type == IP_PKTINFO) {
			memcpy(&info, data, sizeof(info));
			address->dgid = gid_from_ipv4(info.ipi_addr.s_addr);
		} else if (!is_ipv4 && control->cmsg_type == IPV6_PKTINFO) {
			memcpy(address->dgid.raw, data, sizeof(address->dgid.raw));
		} else if (control->cmsg_type == (is_ipv4 ? IP_TTL : IPV6_HOPLIMIT)) {
			address->hop_limit = (uint8_t)value;
		} else if (control->cmsg_type == (is_ipv4 ? IP_TOS : IPV6_TCLASS)) {
			address->traffic_class = (uint8_t)value;
		}
	}
	return segment_bytes;
}

/* Asking for a second datagram delays the first, so one that breaks a silence is read alone. */
static long read_datagrams(struct udp_inbox *inbox, int fd)
{
	if (inbox->wanted > 1)
		return syscall(SYS_recvmmsg, fd, inbox->messages, inbox->wanted, MSG_DONTWAIT,
			       NULL);

	long length = syscall(SYS_recvmsg, fd, &inbox->messages[0].msg_hdr, MSG_DONTWAIT);

	inbox->messages[0].msg_len = (unsigned)length;
	return length >= 0;
}

unsigned udp_receive(struct udp_inbox *inbox, struct fabric *fabric,
		     const struct udp_socket *socket, struct udp_reader *reader)
{
	long count = read_datagrams(inbox, socket->fd);

	inbox->wanted = count > 0 ? MESSAGES : 1;
	if (count <= 0)
		return 0;
	for (unsigned i = 0; i < count; i++) {
		struct udp_arrival arrival = {
			.tuple = { .address.sgid = gid_from_ip(&inbox->names[i]),
				   .source_port = be16toh(inbox->names[i].in.sin_port),
				   .dest_port = socket->port },
			.host = socket->host,
			.bytes = inbox->buffers[i],
			.length = inbox->messages[i].msg_len
		};
		size_t segment_bytes =
			read_controls(&inbox->messages[i].msg_hdr, &arrival.tuple.address);

		if (arrival.length >= LONG_DATAGRAM_BYTES)
			inbox->wanted = FEW_MESSAGES;
		udp_unpack(fabric, &arrival, segment_bytes, reader);
		prepare(inbox, i);
	}
	return (unsigned)count;
}

void udp_forward(struct fabric *fabric, const struct udp_socket *socket,
		 const struct udp_arrival *arrival)
{
	const struct network *network = &fabric->hosts[arrival->host].network;
	uint32_t qpn = arrival->packet.dest_qpn;

	/* What has been wrapped has been steered alone, and has no better place to go. */
	if (arrival->was_wrapped || (qpn != GSI_QPN && !fabric_qpn_owner(fabric, qpn))) {
		drop(fabric, arrival, COUNT_NO_QP);
		return;
	}

	struct envelope envelope = { ENVELOPE_MARK, arrival->from_network, .dest_qpn = htobe32(qpn),
				     .secret = fabric->secret, .tuple = arrival->tuple };
	struct iovec parts[] = { { &envelope, sizeof(envelope) },
				 { (void *)arrival->bytes, arrival->length } };
	union ip_address to;
	struct msghdr message = { .msg_name = &to,
				  .msg_namelen =
					  udp_name(socket, &network->self, network->udp_port, &to),
				  .msg_iov = parts,
				  .msg_iovlen = ARRAY_SIZE(parts) };
	bool sent = syscall(SYS_sendmsg, socket->fd, &message, MSG_DONTWAIT) >= 0;

	udp_count(fabric, arrival->host, sent ? COUNT_FORWARDED : COUNT_SEND_FAILURE);
}
