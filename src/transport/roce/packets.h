/* Cutting messages into packets, and where the packets go. */
#pragma once

#include "hca/inbound.h"
#include "hca/qp.h"
#include "proto/bth.h"

/* The most packets that are made on one visit. */
#define MAX_BURST 64

struct packet_sink {
	/*
	 * The payload is NULL or has `packet->length` bytes, which stay in place until `release`.
	 */
	void (*emit)(struct packet_sink *sink, const struct packet *packet,
		     const struct scatter_list *payload);
	void (*release)(struct packet_sink *sink);
};

/* One run of the engine. */
struct turn {
	struct qp *qp;
	struct packet_sink *sink;
	uint64_t now_ns;
	const struct dc_header *dc; /* a DCI's, or NULL */
	bool is_synthetic; /* of traffic that goes by shared memory, and has been counted there */
};

static inline uint32_t packets_mtu(const struct qp *qp)
{
	return 1U << mtu_shift(qp->attr.path_mtu);
}

static inline uint32_t packets_for(const struct qp *qp, uint32_t length)
{
	return length ? ((length - 1) >> mtu_shift(qp->attr.path_mtu)) + 1 : 1;
}

/* Adds the service, and the P_Key, and counts it. */
void packets_emit(const struct turn *turn, struct packet *packet,
		  const struct scatter_list *payload);

/* A run of one request's packets. */
struct burst {
	uint32_t first_psn, dest_qpn; /* of the request */
	uint32_t position, count;
	bool wants_ack; /* for the last of them */
	bool is_repeat; /* perhaps as the program changed the bytes under their ICRC */
};

/* For a send or a write. */
enum ibv_wc_status packets_send_data(const struct turn *turn, struct request *request,
				     const struct burst *burst);

/* For a read, of which it asks for the burst's part, or an atomic. */
enum ibv_wc_status packets_send_request(const struct turn *turn, struct request *request,
					const struct burst *burst);

/* The opcode of a packet of a read's response. */
static inline enum bth_operation packets_response_operation(bool starts, bool ends)
{
	return starts ? (ends ? BTH_READ_RESPONSE_ONLY : BTH_READ_RESPONSE_FIRST)
		      : (ends ? BTH_READ_RESPONSE_LAST : BTH_READ_RESPONSE_MIDDLE);
}

/* The NAK that gives a requester this status, or 0 if none does. */
uint8_t packets_nak_for(enum ibv_wc_status status);

/* The status that a NAK other than a sequence error gives its requester. */
enum ibv_wc_status packets_status_of_nak(uint8_t syndrome);

/* The enum cell_flags of the completion that a message's last packet gives. */
uint32_t packets_cell_flags(const struct packet *packet);

static inline enum bth_service roce_service(enum ibv_qp_type type)
{
	switch ((unsigned)type) {
	case IBV_QPT_RC:
		return BTH_RC;
	case IBV_QPT_UC:
		return BTH_UC;
	case IBV_QPT_UD:
		return BTH_UD;
	case QPT_DCI:
	case QPT_DCT:
		return BTH_DC;
	default:
		return BTH_XRC;
	}
}

/* Whether its requests name an SRQ, and so take the way of xrc_responder.h. */
static inline bool roce_is_shared_target(const struct qp *qp)
{
	return qp->type == IBV_QPT_XRC_RECV || qp->type == QPT_DCT;
}

/* Gives the reason if it returns false. */
bool packets_read_masked(const struct packet *packet, struct inbound_atomic *atomic);
