#include "transport/iwarp/segments.h"

struct tagged segments_sink(const struct request *request)
{
	return request->length ? (struct tagged){ request->sges->lkey, request->sges->addr }
			       : (struct tagged){ EMPTY_STAG };
}

static uint8_t send_opcode(const struct request *request)
{
	bool solicited = request->flags & IBV_SEND_SOLICITED;

	if (request->opcode == IBV_WR_SEND_WITH_INV)
		return solicited ? RDMAP_SEND_SOLICITED_INVALIDATE : RDMAP_SEND_INVALIDATE;
	return solicited ? RDMAP_SEND_SOLICITED : RDMAP_SEND;
}

struct segment segments_begin(const struct request *request, uint32_t count)
{
	if (!opcodes[request->opcode].remote_access)
		return (struct segment){ send_opcode(request), .immediate = request->immediate };

	struct tagged remote = { request->remote.rkey, request->remote.address };
	struct segment segment = { RDMAP_ATOMIC_REQUEST, true, .source = remote,
				   .request_id = count, .compare_mask = UINT64_MAX };

	if (!request_awaits_reply(request))
		return (struct segment){ RDMAP_WRITE, .sink = remote };
	if (request->opcode == IBV_WR_RDMA_READ) {
		segment.opcode = RDMAP_READ_REQUEST;
		segment.sink = segments_sink(request);
		segment.read_length = request->length;
	} else if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		segment.atomic = RDMAP_FETCH_ADD;
		segment.swap_add = request->remote.compare_add;
	} else {
		segment.atomic = RDMAP_COMPARE_SWAP;
		segment.swap_add = request->remote.swap;
		segment.swap_add_mask = UINT64_MAX;
		segment.compare = request->remote.compare_add;
	}
	return segment;
}

struct segment segments_immediate(const struct request *request)
{
	return (struct segment){ request->flags & IBV_SEND_SOLICITED ? RDMAP_IMMEDIATE_SOLICITED
								     : RDMAP_IMMEDIATE,
				 true, .immediate = request->immediate };
}
