/* A send request, and what each opcode means. */
#pragma once

#include "hca/address.h"
#include "hca/match.h"
#include "hca/mw.h"

#define MAX_TSO_BYTES (256U << 10)
#define MAX_TSO_HEADER_BYTES 512

/* The type of queue pair that has steering and offloads. On InfiniBand its frames are IPoIB's. */
static inline enum ibv_qp_type frame_qp_type(struct session *session)
{
	return session->subnet ? IBV_QPT_UD : IBV_QPT_RAW_PACKET;
}

struct opcode_info {
	const char *name;
	uint32_t qp_types;	/* QP_TYPE_BIT() of each that has it; 0 for an unknown opcode */
	uint32_t send_ops_flag; /* its enum ibv_qp_create_send_ops_flags */
	enum ibv_wc_opcode completion;
	uint8_t remote_access; /* the right that it needs at the responder */
	uint8_t cell_flags;
	bool takes_receive;
	bool fills_buffers; /* its SGEs are written, not read */
	bool is_local;	    /* it sends nothing */
};

/* Beside those of the verbs. */
enum {
	VERBS_OPCODE_COUNT = IBV_WR_ATOMIC_WRITE + 1,
	WR_OF_RING = VERBS_OPCODE_COUNT, /* see struct send_ring */
	/* These have 4 bytes or 8. A reply of 4 is big-endian, as on a ConnectX. */
	WR_MASKED_CMP_AND_SWP,
	WR_MASKED_FETCH_AND_ADD,
	OPCODE_COUNT
};

extern const struct opcode_info opcodes[OPCODE_COUNT];

static ALWAYS_INLINE bool request_is_offered(struct session *session, uint32_t opcode,
					     enum ibv_qp_type type)
{
	return opcodes[opcode].qp_types & QP_TYPE_BIT(type) &&
	       !(fabric_link(session->fabric)->lacking_opcodes >> opcode & 1) &&
	       (opcode != IBV_WR_TSO || type == frame_qp_type(session));
}

/* The opcode of a registration by <softhca/dv.h>. */
#define WR_REGISTER IBV_WR_DRIVER1

/* Those of enum ibv_send_flags that both ways of posting take as they are. */
#define PLAIN_SEND_FLAGS \
	(IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_IP_CSUM)

/* Beside enum ibv_send_flags. */
enum request_flags {
	REQUEST_KNOWS_PAGES = 1 << 5,
	REQUEST_HAS_EXTRA = 1 << 6,
	REQUEST_IS_RENDEZVOUS = 1 << 7, /* the library's own, for a tag-matching SRQ */
	REQUEST_IS_RARE = REQUEST_HAS_EXTRA | REQUEST_IS_RENDEZVOUS,
};

struct request {
	uint64_t wr_id;
	const struct ibv_sge *sges; /* with IBV_SEND_INLINE, their keys do not count */
	uint32_t length;
	uint32_t done; /* how far the transport has come, should it have to stop */
	uint8_t opcode, flags, num_sge;
	bool has_inline_parts; /* among buffers with keys: those whose lkey is 0 */
	uint32_t immediate;    /* or the key to invalidate */
	/* Its own, if flagged: a registration, or the message itself where an lkey is indirect. */
	void *extra;
	union {
		struct {
			uint64_t address;
			uint32_t rkey, srqn;
			uint64_t compare_add, swap; /* an atomic write's value is `swap` */
			uint64_t compare_add_mask, swap_mask; /* see struct atomic_request */
		} remote;
		struct {
			struct address address;
			uint32_t qpn, qkey;
			uint16_t mss, header_bytes; /* for TSO, on a raw queue pair too */
			const void *header;
		} datagram;
		struct mw_bind bind;
	};
};

/* `send_flags` has enum ibv_send_flags. */
static ALWAYS_INLINE uint32_t request_cell_flags(uint32_t opcode, uint32_t send_flags)
{
	return opcodes[opcode].cell_flags | (send_flags & IBV_SEND_SOLICITED ? CELL_SOLICITED : 0);
}

/* A datagram's Q_Key with its top bit set stands for the queue pair's own. */
static inline uint32_t request_qkey(const struct request *request, uint32_t own)
{
	return request->datagram.qkey >> 31 ? own : request->datagram.qkey;
}

static ALWAYS_INLINE struct key_use request_key_use(uint32_t pd, bool fills_buffers)
{
	return (struct key_use){
		.pd = pd, .access = ACCESS_AS_LKEY | (fills_buffers ? IBV_ACCESS_LOCAL_WRITE : 0)
	};
}

enum ibv_wc_status request_gather_rare(struct session *session, struct request *request,
				       uint32_t pd, struct scatter_list *list, bool translates);

/* request_gather(). A caller that `translates` may get indirect spans of a guest's keys. */
static ALWAYS_INLINE enum ibv_wc_status request_gather_for(struct session *session,
							   struct request *request, uint32_t pd,
							   struct scatter_list *list,
							   bool translates)
{
	struct key_use use = request_key_use(pd, opcodes[request->opcode].fills_buffers);

	list->count = 0;
	for (uint32_t i = 0; i < request->num_sge; i++) {
		struct ibv_sge sge = request->sges[i];

		if (unlikely(!sge.length))
			continue;

		struct span *span = &list->spans[list->count++];

		if (request->flags & IBV_SEND_INLINE) {
			*span = (struct span){ sge.addr, sge.length, 0 };
			continue;
		}
		if (unlikely(key_check(&session->arena, use, sge, span)))
			return request_gather_rare(session, request, pd, list, translates);
	}
	return IBV_WC_SUCCESS;
}

/* Checks the request's own buffers, and lists their memory, without empty ones. On a visit. */
static ALWAYS_INLINE enum ibv_wc_status request_gather(struct session *session,
						       struct request *request, uint32_t pd,
						       struct scatter_list *list)
{
	return request_gather_for(session, request, pd, list, false);
}

/* As the request ends: passes a reply on from `extra`, and frees that. Returns the final status. */
enum ibv_wc_status request_settle(struct session *session, struct request *request, uint32_t pd,
				  enum ibv_wc_status status);

static ALWAYS_INLINE void request_copy_out(const struct scatter_list *list, uint8_t *to)
{
	for (uint32_t i = 0; i < list->count; i++) {
		copy_small(to, to_pointer(list->spans[i].address), list->spans[i].length);
		to += list->spans[i].length;
	}
}

/* Whether it is one of those that a responder answers, and of which max_rd_atomic may be out. */
static inline bool request_awaits_reply(const struct request *request)
{
	return opcodes[request->opcode].fills_buffers || request->opcode == IBV_WR_ATOMIC_WRITE;
}

static inline bool request_is_masked(const struct request *request)
{
	return request->opcode >= WR_MASKED_CMP_AND_SWP;
}

static inline bool request_is_add(const struct request *request)
{
	return request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       request->opcode == WR_MASKED_FETCH_AND_ADD;
}

static ALWAYS_INLINE struct atomic_request request_atomic(const struct request *request)
{
	bool is_masked = request_is_masked(request);
	bool is_add = request_is_add(request);

	return (struct atomic_request){ is_add, request->remote.compare_add, request->remote.swap,
					is_masked ? is_add ? request->remote.compare_add_mask
							   : ~request->remote.compare_add_mask
						  : 0,
					is_masked ? ~request->remote.swap_mask : 0 };
}

/* What an atomic's buffers get, in the first `length` bytes of the result. */
static inline uint64_t request_atomic_reply(uint32_t length, uint64_t original)
{
	return length == ATOMIC_BYTES ? original : htobe32((uint32_t)original);
}

/* Gives IBV_WC_LOC_LEN_ERR for a length that a connection cannot carry. */
static ALWAYS_INLINE enum ibv_wc_status request_check_length(const struct request *request)
{
	if (unlikely(request->length > MAX_MESSAGE_BYTES))
		return refuse(IBV_WC_LOC_LEN_ERR, "a message is longer than 2 GiB");
	if (unlikely(request_awaits_reply(request)) && request->opcode != IBV_WR_RDMA_READ &&
	    request->length != ATOMIC_BYTES &&
	    (!request_is_masked(request) || request->length != ATOMIC_BYTES / 2))
		return refuse(IBV_WC_LOC_LEN_ERR, "an atomic has %u bytes, not 8", request->length);
	return IBV_WC_SUCCESS;
}

/*
 * For a transport that sends packets: checks the request, and begins the visit at home on which
 * `list` is good. After an error there is no visit.
 */
enum ibv_wc_status request_open(struct session *session, struct request *request, uint32_t pd,
				struct scatter_list *list, struct visit **visit);

/* The same, but leaves out buffers that a reply is to fill: those are checked when it comes. */
enum ibv_wc_status request_open_to_send(struct session *session, struct request *request,
					uint32_t pd, struct scatter_list *list,
					struct visit **visit);

/* Puts part of a reply into the request's buffers. Not to be called on a visit. */
enum ibv_wc_status request_fill(struct session *session, struct request *request, uint32_t pd,
				uint32_t offset, const void *data, uint32_t length);
