/* InfiniBand's transport headers (IBTA chapter 9), as RoCEv2 carries them in UDP. */
#pragma once

#include "util/util.h"

#define ROCE_UDP_PORT 4791
#define BTH_BYTES 12
#define BTH_QPN_OFFSET 4 /* of the word whose low 24 bits are the destination QP */
#define BTH_MAX_HEADER_BYTES (BTH_BYTES + 48)
#define ICRC_BYTES 4

/* RoCEv2's source ports. By Linux's rule, the two ends of a flow get the same. */
#define ROCE_SOURCE_PORTS 0xc000U

static inline uint16_t roce_source_port(uint32_t flow_label)
{
	return (uint16_t)(ROCE_SOURCE_PORTS | (flow_label ^ flow_label >> 14));
}

#define LRH_BYTES 8

/* Retry counts have three bits. */
#define MAX_RETRIES 7

/* Where management datagrams go. */
#define GSI_QPN 1
#define GSI_QKEY 0x80010000U

enum bth_service {
	BTH_RC = 0x00,
	BTH_UC = 0x20,
	BTH_UD = 0x60,
	BTH_XRC = 0xa0,
	BTH_DC = 0xe0, /* our own, in the range that is left to manufacturers */
	BTH_SERVICE_MASK = 0xe0
};

/* The whole opcode of a congestion notification packet (IBTA A17.9.3). */
#define BTH_CNP 0x81

/* The low bits of an opcode. */
enum bth_operation {
	BTH_SEND_FIRST,
	BTH_SEND_MIDDLE,
	BTH_SEND_LAST,
	BTH_SEND_LAST_IMMEDIATE,
	BTH_SEND_ONLY,
	BTH_SEND_ONLY_IMMEDIATE,
	BTH_WRITE_FIRST,
	BTH_WRITE_MIDDLE,
	BTH_WRITE_LAST,
	BTH_WRITE_LAST_IMMEDIATE,
	BTH_WRITE_ONLY,
	BTH_WRITE_ONLY_IMMEDIATE,
	BTH_READ_REQUEST,
	BTH_READ_RESPONSE_FIRST,
	BTH_READ_RESPONSE_MIDDLE,
	BTH_READ_RESPONSE_LAST,
	BTH_READ_RESPONSE_ONLY,
	BTH_ACKNOWLEDGE,
	BTH_ATOMIC_ACKNOWLEDGE,
	BTH_COMPARE_SWAP,
	BTH_FETCH_ADD,
	BTH_SEND_LAST_INVALIDATE = 0x16,
	BTH_SEND_ONLY_INVALIDATE,
	BTH_ATOMIC_WRITE = 0x1d,
	/* Our own. The payload has the masks of the two operands, each of the atomic's size. */
	BTH_MASKED_COMPARE_SWAP,
	BTH_MASKED_FETCH_ADD,
	BTH_OPERATIONS = 0x20
};

/* What an operation's packets have, and mean. */
enum bth_traits {
	BTH_HAS_RETH = 1 << 0,
	BTH_HAS_ATOMIC_ETH = 1 << 1,
	BTH_HAS_AETH = 1 << 2,
	BTH_HAS_ORIGINAL = 1 << 3,
	BTH_HAS_IMMEDIATE = 1 << 4,
	BTH_HAS_IETH = 1 << 5,
	BTH_HAS_PAYLOAD = 1 << 6,
	BTH_STARTS = 1 << 7,
	BTH_ENDS = 1 << 8,
	BTH_IS_SEND = 1 << 9,
	BTH_IS_WRITE = 1 << 10,
	BTH_IS_RESPONSE = 1 << 11,
};

/* An AETH's syndrome: a kind above a credit count, an RNR timer code or a NAK code. */
enum aeth_syndrome {
	AETH_ACK = 0x00,
	AETH_RNR_NAK = 0x20,
	AETH_NAK = 0x60,
	AETH_KIND_MASK = 0x60,
	AETH_VALUE_MASK = 0x1f,
	AETH_ACK_NO_CREDIT_COUNT = AETH_ACK | 0x1f,
	AETH_NAK_SEQUENCE = AETH_NAK,
	AETH_NAK_INVALID_REQUEST,
	AETH_NAK_ACCESS,
	AETH_NAK_OPERATION,
};

/* In each request of DC, where every request is a connection of its own. */
#define DC_SERIAL_BITS 40

struct dc_header {
	uint64_t key;
	uint64_t serial; /* rises with each of its initiator's connections */
	uint32_t first_psn;
	uint8_t mtu; /* enum ibv_mtu */
};

/* The fields of headers that the opcode does not have are ignored, or left as they were. */
struct packet {
	uint8_t opcode;
	bool solicited; /* on an RNR NAK, our mark for one that is sent for a stopped process */
	bool wants_ack;
	bool may_change; /* the payload, while it is being sent */
	bool is_damaged; /* by a fault, and so gets a wrong ICRC */
	uint8_t syndrome;
	uint16_t pkey;
	uint32_t dest_qpn, psn, msn;
	uint32_t qkey, source_qpn, srqn;
	uint32_t rkey, dma_length;
	uint32_t immediate; /* in network order; or, in host order, the key to invalidate */
	uint32_t length;    /* of the payload, without padding */
	uint64_t address, swap_add, compare, original;
	struct dc_header dc; /* with `source_qpn` */
	const uint8_t *payload;
};

extern const uint16_t bth_operation_traits[BTH_OPERATIONS];

static inline enum bth_operation bth_operation(const struct packet *packet)
{
	return packet->opcode % BTH_OPERATIONS;
}

static inline unsigned bth_traits(const struct packet *packet)
{
	return bth_operation_traits[bth_operation(packet)];
}

/* InfiniBand gives its timeouts and lifetimes as powers of two, in units of 4.096 microseconds. */
static inline uint64_t timeout_code_ns(unsigned code)
{
	return 4096ULL << code;
}

/* How far `psn` is after `base`, or before it, on the circle of 24 bits. */
static inline int32_t psn_distance(uint32_t psn, uint32_t base)
{
	return (int32_t)((psn - base) << 8) >> 8;
}

/* Writes the headers, which the payload, its padding and the ICRC follow. Returns their length. */
size_t bth_encode(const struct packet *packet, uint8_t header[BTH_MAX_HEADER_BYTES]);

/*
 * Takes a UDP payload, ICRC and all. Returns false if it is malformed or of an unknown kind. On a
 * reliable connection an unknown operation is due a NAK, and so is given, with no traits.
 */
bool bth_decode(const uint8_t *bytes, size_t length, struct packet *packet);
