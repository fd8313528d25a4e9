/*
 * RoCEv2 packets on the UDP sockets of an ordinary user.
 *
 * A packet for this host whose addresses no socket could give it travels inside an envelope, which
 * states them. So does one that the kernel has handed to the wrong process.
 */
#pragma once

#include "abi/hosts.h"
#include "proto/bth.h"
#include "proto/icrc.h"
#include "util/gather.h"

#include <sys/socket.h>

struct udp_socket {
	int fd;
	uint16_t port;
	uint32_t host;
	bool has_ipv6;
	/* If dedicated, what its packets have without saying so, which would cost time. */
	union ibv_gid source;
	uint8_t hop_limit, traffic_class;
};

enum udp_role { UDP_FIRST_RECEIVER, UDP_RECEIVER, UDP_SENDER };

/*
 * Opens a socket on the host's interface, or on loopback if it has none. Receivers share
 * `udp_port`, which the first must find free. Returns 0 or a negative errno.
 */
int udp_open(const struct fabric *fabric, uint32_t host, enum udp_role role,
	     struct udp_socket *result);

/* Learns about a descriptor that udp_open() gave in another process. */
struct udp_socket udp_adopt(int fd, uint32_t host);

/*
 * Makes a sender of an unbound socket from sockets_open(). It is quickest for the source, hop limit
 * and traffic class of `address`, and can send any others of that family. It has `port` if
 * that can be had. Takes over `fd`.
 */
int udp_dedicate(int fd, uint32_t host, const struct address *address, uint16_t port,
		 struct udp_socket *result);

/* Makes a receiver report the hop limit, which only a GRH needs. */
void udp_report_hop_limit(const struct udp_socket *socket);

/* Returns 0 or a negative errno. */
int udp_set_membership(const struct udp_socket *socket, const struct network *network,
		       const union ibv_gid *group, bool joins);

/* Starts with what steers a BTH. The rest is in the host's own form. */
struct envelope {
	uint8_t mark, from_network, unused[2];
	__be32 dest_qpn;
	uint64_t secret;
	struct udp_tuple tuple;
};

/* No packet has it as its opcode. */
#define ENVELOPE_MARK 0x9f

/* ---- Sending ---- */

#define UDP_BATCH_MESSAGES 16

/* Packets for one destination, which go by one system call, in as few datagrams as can be. */
struct udp_batch {
	struct fabric *fabric;
	const struct network *network;
	const struct udp_socket *socket;
	struct udp_tuple tuple;
	bool is_wrapped;
	union ip_address to;

	uint32_t count;
	uint32_t segments, segment_bytes, total_bytes; /* of the last message */
	struct mmsghdr messages[UDP_BATCH_MESSAGES];
	union udp_control {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo)) + 3 * CMSG_SPACE(sizeof(int))];
	} controls[UDP_BATCH_MESSAGES];
	struct gather gather;
};

void udp_batch_init(struct udp_batch *batch, struct fabric *fabric, const struct udp_socket *socket,
		    const struct address *address, bool is_for_this_host);

/* The payload stays in place until the next release or flush. */
void udp_batch_add(struct udp_batch *batch, const struct packet *packet,
		   const struct iovec *payload, uint32_t pieces);

/* What the kernel refuses is counted, and lost as the network could have lost it. */
void udp_batch_flush(struct udp_batch *batch);

static inline void udp_batch_release(struct udp_batch *batch)
{
	if (batch->gather.borrows)
		udp_batch_flush(batch);
}

/* ---- Receiving ---- */

/* A packet that has passed the checks that need no queue pair. */
struct udp_arrival {
	struct udp_tuple tuple;
	uint32_t host; /* that it has come to */
	bool from_network, was_wrapped;
	struct packet packet;
	const uint8_t *bytes;
	size_t length;
};

struct udp_reader {
	void (*take)(struct udp_reader *reader, const struct udp_arrival *arrival);
};

struct udp_inbox;

/* Returns NULL if there is no memory. */
struct udp_inbox *udp_inbox_create(void);

/* Reads one batch without waiting. Returns how many datagrams it had. */
unsigned udp_receive(struct udp_inbox *inbox, struct fabric *fabric,
		     const struct udp_socket *socket, struct udp_reader *reader);

/* Checks each packet of a datagram, of which `arrival` has the flow, the bytes and the length. */
void udp_unpack(struct fabric *fabric, struct udp_arrival *arrival, size_t segment_bytes,
		struct udp_reader *reader);

/* For a packet whose queue pair is not the reader's: passes it on to its owner, or drops it. */
void udp_forward(struct fabric *fabric, const struct udp_socket *socket,
		 const struct udp_arrival *arrival);

/* For the parts of this module. */

static inline void udp_count(struct fabric *fabric, uint32_t host, enum counter counter)
{
	fabric_port(fabric, host_first_port(fabric, host))->counters[counter]++;
}

/* Programs leave it 0, with which no packet could go. */
static inline uint8_t udp_hop_limit(const struct address *address)
{
	return address->hop_limit ? address->hop_limit : gid_is_multicast(&address->dgid) ? 1 : 64;
}

socklen_t udp_name(const struct udp_socket *socket, const union ibv_gid *gid, uint16_t port,
		   union ip_address *name);
