#include "hca/request.h"

#include "hca/indirect.h"
#include "hca/translation.h"

#define RC (QP_TYPE_BIT(IBV_QPT_RC) | QP_TYPE_BIT(IBV_QPT_XRC_SEND) | QP_TYPE_BIT(QPT_DCI))
#define UC QP_TYPE_BIT(IBV_QPT_UC)
#define UD QP_TYPE_BIT(IBV_QPT_UD)
#define RAW QP_TYPE_BIT(IBV_QPT_RAW_PACKET)

const struct opcode_info opcodes[OPCODE_COUNT] = {
	[IBV_WR_RDMA_WRITE] = { "RDMA write", RC | UC, IBV_QP_EX_WITH_RDMA_WRITE, IBV_WC_RDMA_WRITE,
				.remote_access = IBV_ACCESS_REMOTE_WRITE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { "RDMA write with immediate", RC | UC,
					 IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE,
					 .remote_access = IBV_ACCESS_REMOTE_WRITE,
					 .cell_flags = CELL_WRITE | CELL_IMMEDIATE,
					 .takes_receive = true },
	[IBV_WR_SEND] = { "send", RC | UC | UD | RAW, IBV_QP_EX_WITH_SEND, IBV_WC_SEND,
			  .takes_receive = true },
	[IBV_WR_SEND_WITH_IMM] = { "send with immediate", RC | UC | UD,
				   IBV_QP_EX_WITH_SEND_WITH_IMM, IBV_WC_SEND,
				   .cell_flags = CELL_IMMEDIATE, .takes_receive = true },
	[IBV_WR_RDMA_READ] = { "RDMA read", RC, IBV_QP_EX_WITH_RDMA_READ, IBV_WC_RDMA_READ,
			       .remote_access = IBV_ACCESS_REMOTE_READ, .fills_buffers = true },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { "compare and swap", RC, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
					IBV_WC_COMP_SWAP, .remote_access = IBV_ACCESS_REMOTE_ATOMIC,
					.fills_buffers = true },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { "fetch and add", RC, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
					  IBV_WC_FETCH_ADD,
					  .remote_access = IBV_ACCESS_REMOTE_ATOMIC,
					  .fills_buffers = true },
	[IBV_WR_LOCAL_INV] = { "local invalidate", RC | UC | UD, IBV_QP_EX_WITH_LOCAL_INV,
			       IBV_WC_LOCAL_INV, .is_local = true },
	[IBV_WR_BIND_MW] = { "bind", RC | UC, IBV_QP_EX_WITH_BIND_MW, IBV_WC_BIND_MW,
			     .is_local = true },
	[IBV_WR_SEND_WITH_INV] = { "send with invalidate", RC | UC, IBV_QP_EX_WITH_SEND_WITH_INV,
				   IBV_WC_SEND, .cell_flags = CELL_INVALIDATE,
				   .takes_receive = true },
	[IBV_WR_TSO] = { "TSO", UD | RAW, IBV_QP_EX_WITH_TSO, IBV_WC_TSO, .takes_receive = true },
	[WR_REGISTER] = { "registration", RC | UC | UD, 0, IBV_WC_DRIVER1, .is_local = true },
	[IBV_WR_ATOMIC_WRITE] = { "atomic write", RC, IBV_QP_EX_WITH_ATOMIC_WRITE,
				  IBV_WC_ATOMIC_WRITE, .remote_access = IBV_ACCESS_REMOTE_WRITE },
	[WR_OF_RING] = { "request", RC | UC | UD | RAW, 0, IBV_WC_DRIVER1, .is_local = true },
	[WR_MASKED_CMP_AND_SWP] = { "masked compare and swap", RC, 0, IBV_WC_COMP_SWAP,
				    .remote_access = IBV_ACCESS_REMOTE_ATOMIC,
				    .fills_buffers = true },
	[WR_MASKED_FETCH_AND_ADD] = { "masked fetch and add", RC, 0, IBV_WC_FETCH_ADD,
				      .remote_access = IBV_ACCESS_REMOTE_ATOMIC,
				      .fills_buffers = true },
};

static enum ibv_wc_status resolve(struct session *session, const struct request *request,
				  uint32_t pd, struct scatter_list *list, bool *is_indirect)
{
	struct key_use use = request_key_use(pd, opcodes[request->opcode].fills_buffers);

	use.knows_pages = request->flags & REQUEST_KNOWS_PAGES;
	list->count = 0;
	for (const struct ibv_sge *sge = request->sges; sge < request->sges + request->num_sge;
	     sge++) {
		if (!sge->length)
			continue;
		if (request->has_inline_parts && !sge->lkey) {
			list->spans[list->count++] = (struct span){ sge->addr, sge->length };
			continue;
		}

		enum key_verdict verdict =
			key_resolve(&session->arena, use, *sge, &list->spans[list->count]);

		if (verdict) {
			key_explain(&session->arena, verdict, use, *sge, "lkey");
			return refuse_as(IBV_WC_LOC_PROT_ERR);
		}
		*is_indirect |= span_is_indirect(list->spans[list->count++]);
	}
	return IBV_WC_SUCCESS;
}

static enum ibv_wc_status pass_extra(struct session *session, const struct request *request,
				     const struct scatter_list *list, bool write)
{
	char *at = request->extra;

	for (uint32_t i = 0; i < list->count; at += list->spans[i++].length)
		if (indirect_pass_own(session, list->spans[i], at, write, NULL))
			return refuse(IBV_WC_LOC_PROT_ERR,
				      "a %s cannot reach the memory behind its lkey: %s",
				      opcodes[request->opcode].name, explain_reason());
	return IBV_WC_SUCCESS;
}

static bool needs_only_translation(struct arena *arena, const struct scatter_list *list)
{
	for (const struct span *span = list->spans; span < list->spans + list->count; span++) {
		const struct key_record *record =
			span_is_indirect(*span) ? key_find(arena, span->extent) : NULL;

		if (span_is_indirect(*span) && !(record && translation_is_needed(arena, record)))
			return false;
	}
	return true;
}

/* Transports know only plain memory, so a message with an indirect key goes through a copy. */
NOINLINE enum ibv_wc_status request_gather_rare(struct session *session, struct request *request,
						uint32_t pd, struct scatter_list *list,
						bool translates)
{
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	bool is_indirect = false;

	if (!(request->flags & REQUEST_HAS_EXTRA)) {
		status = resolve(session, request, pd, list, &is_indirect);
		request->flags |= status ? 0 : REQUEST_KNOWS_PAGES;
		if (status || !is_indirect ||
		    (translates && request->length > ATOMIC_BYTES && !debugging(session) &&
		     needs_only_translation(&session->arena, list)))
			return status;
		request->extra = malloc(request->length);
		if (!request->extra)
			return refuse(IBV_WC_LOC_QP_OP_ERR, "no memory for a message of %u bytes",
				      request->length);
		request->flags |= REQUEST_HAS_EXTRA;
		/* A part of a reply may have gone to a guest's pages already. */
		if (!opcodes[request->opcode].fills_buffers || request->done)
			status = pass_extra(session, request, list, false);
		if (status)
			return request_settle(session, request, pd, status);
	}
	*list = (struct scatter_list){ 1, { { (uintptr_t)request->extra, request->length } } };
	return status;
}

enum ibv_wc_status request_settle(struct session *session, struct request *request, uint32_t pd,
				  enum ibv_wc_status status)
{
	struct scatter_list list;
	bool is_indirect = false;

	if (!(request->flags & REQUEST_HAS_EXTRA))
		return status;
	if (!status && opcodes[request->opcode].fills_buffers &&
	    !(status = resolve(session, request, pd, &list, &is_indirect)))
		status = pass_extra(session, request, &list, true);
	free(request->extra);
	request->flags &= (uint8_t)~REQUEST_HAS_EXTRA;
	return status;
}

static enum ibv_wc_status begin(struct session *session, const struct request *request,
				struct visit **visit)
{
	enum ibv_wc_status status = request_check_length(request);

	if (status || (*visit = visit_begin_at_home(session)))
		return status;
	return refuse(IBV_WC_LOC_QP_OP_ERR, "the fabric has too many threads");
}

enum ibv_wc_status request_open(struct session *session, struct request *request, uint32_t pd,
				struct scatter_list *list, struct visit **visit)
{
	enum ibv_wc_status status = begin(session, request, visit);

	if (!status && (status = request_gather(session, request, pd, list)))
		visit_end(*visit);
	return status;
}

enum ibv_wc_status request_open_to_send(struct session *session, struct request *request,
					uint32_t pd, struct scatter_list *list,
					struct visit **visit)
{
	list->count = 0;
	return opcodes[request->opcode].fills_buffers
		       ? begin(session, request, visit)
		       : request_open(session, request, pd, list, visit);
}

enum ibv_wc_status request_fill(struct session *session, struct request *request, uint32_t pd,
				uint32_t offset, const void *data, uint32_t length)
{
	struct scatter_list list, part;
	struct visit *visit;
	enum ibv_wc_status status = request_open(session, request, pd, &list, &visit);

	if (status)
		return status;
	match_slice(&list, offset, length, &part);
	match_copy_in(&part, data);
	visit_end(visit);
	return IBV_WC_SUCCESS;
}
