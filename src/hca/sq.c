#include "hca/sq.h"

#include "proto/bth.h"

int sq_init(struct sq *sq, struct pd *pd, const struct ibv_qp_cap *cap, uint32_t max_tso_header,
	    bool signal_all)
{
	size_t extra = max_u64(cap->max_send_sge * sizeof(struct ibv_sge),
			       sizeof(struct ibv_sge) + cap->max_inline_data);
	uint32_t slots = (uint32_t)pow2_ceil(cap->max_send_wr);

	*sq = (struct sq){ .max_wr = cap->max_send_wr,
			   .max_sge = cap->max_send_sge,
			   .max_inline = cap->max_inline_data,
			   .max_tso_header = max_tso_header,
			   .signal_all = signal_all,
			   .stride = (uint32_t)align_up(
				   sizeof(struct request) + extra + max_tso_header, 8),
			   .mask = slots - 1 };
	list_init(&sq->stalled_node);
	list_init(&sq->watch_node);
	sq->slots = pd_buffer_alloc(pd, PD_BUFFER_SEND_QUEUE, (size_t)slots * sq->stride);
	return sq->slots.memory ? 0 : refuse_memory("a send queue");
}

void sq_fini(struct sq *sq)
{
	pd_buffer_free(sq->slots);
}

int sq_reshape(struct sq *sq, uint32_t count, uint32_t max_tso_header)
{
	sq_fini(sq);
	return sq_init(sq, NULL,
		       &(struct ibv_qp_cap){ count, 0, MAX_SGE, 0,
					     MAX_WQE_BYTES + MAX_SGE * sizeof(struct ibv_sge) },
		       max_tso_header, false);
}

struct request *sq_slot(struct sq *sq, uint32_t extra)
{
	/*
	 * Starting over keeps the slots in use in the cache, and the rest untouched. A batch is
	 * built without the queue pair's lock, but nobody else looks at the slots of an empty
	 * queue.
	 */
	if (!extra && __atomic_load_n(&sq->executed, __ATOMIC_ACQUIRE) == sq->posted)
		sq->slot_base = sq->posted;
	return sq_request(sq, sq->posted + extra);
}

void sq_keep_buffers(struct request *request)
{
	struct ibv_sge *own = (struct ibv_sge *)(request + 1);
	char *data = (char *)(own + 1);

	if (request->flags & IBV_SEND_INLINE) {
		for (uint32_t i = 0; i < request->num_sge; i++) {
			if (request->sges[i].length)
				memcpy(data, to_pointer(request->sges[i].addr),
				       request->sges[i].length);
			data += request->sges[i].length;
		}
		*own = (struct ibv_sge){ .addr = (uintptr_t)(own + 1), .length = request->length };
		request->num_sge = 1;
	} else {
		data = (char *)(own + request->num_sge);
		for (uint32_t i = 0; i < request->num_sge; i++) {
			own[i] = request->sges[i];
			if (unlikely(request->has_inline_parts) && !own[i].lkey) {
				own[i].addr = (uintptr_t)memcpy(data, to_pointer(own[i].addr),
								own[i].length);
				data += own[i].length;
			}
		}
	}
	request->sges = own;
}

void sq_keep_header(const struct sq *sq, struct request *request)
{
	request->datagram.header = memcpy((char *)request + sq->stride - sq->max_tso_header,
					  request->datagram.header, request->datagram.header_bytes);
}

uint64_t sq_rnr_delay_ns(uint8_t code)
{
	/* From code 2 on, the delay doubles at every second code. Code 0 is the longest. */
	unsigned step = code ? code : 32;
	uint64_t units = step == 1 ? 1 : (2ULL + step % 2) << (step / 2 - 1);

	return units * 10 * NS_PER_US;
}

uint64_t sq_ack_timeout_ns(uint8_t code)
{
	return code ? timeout_code_ns(code) : NEVER;
}
