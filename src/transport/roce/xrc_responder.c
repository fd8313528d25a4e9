#include "transport/roce/xrc_responder.h"

#include "transport/shm/xrc_route.h"

#define READ_TRIES 1000

/* The request resumes at `done`, so its buffer is made to start that far before `bytes`. */
static int respond(struct qp *qp, struct request request, const void *bytes, uint32_t length,
		   bool goes_on)
{
	struct ibv_sge buffer = { (uintptr_t)bytes - request.done, request.done + length };

	request.sges = &buffer;
	request.num_sge = 1;
	request.length = buffer.length;
	request.flags |= IBV_SEND_INLINE;
	return xrc_route_respond(qp, &request, goes_on);
}

/* A request that has been done to its end passes the checks, and moves nothing. */
int xrc_check_range(struct qp *qp, const struct packet *packet)
{
	struct request request = { .opcode = bth_traits(packet) & BTH_IS_WRITE ? IBV_WR_RDMA_WRITE
									       : IBV_WR_RDMA_READ,
				   .done = packet->dma_length,
				   .remote = { packet->address, packet->rkey, packet->srqn } };

	if (packet->dma_length > MAX_MESSAGE_BYTES)
		return refuse(QP_ERROR_INVALID_REQUEST, "a peer's request is longer than 2 GiB");
	return respond(qp, request, NULL, 0, true);
}

int xrc_take_data(struct qp *qp, const struct packet *packet, uint32_t done, struct ibv_sge target)
{
	unsigned traits = bth_traits(packet);
	struct request request = { .done = done,
				   .flags = packet->solicited ? IBV_SEND_SOLICITED : 0,
				   .immediate = packet->immediate,
				   .remote = { target.addr - done, target.lkey, packet->srqn } };

	if (packet->length > MAX_MESSAGE_BYTES - done)
		return refuse(QP_ERROR_INVALID_REQUEST, "a peer's message is longer than 2 GiB");

	int result = traits & BTH_IS_WRITE && (traits & (BTH_STARTS | BTH_ENDS)) == BTH_STARTS
			     ? xrc_check_range(qp, packet)
			     : 0;

	if (result)
		return result;
	if (traits & BTH_IS_WRITE)
		request.opcode =
			traits & BTH_HAS_IMMEDIATE ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
	else
		request.opcode = traits & BTH_HAS_IMMEDIATE ? IBV_WR_SEND_WITH_IMM
				 : traits & BTH_HAS_IETH    ? IBV_WR_SEND_WITH_INV
							    : IBV_WR_SEND;
	return respond(qp, request, packet->payload, packet->length, !(traits & BTH_ENDS));
}

int xrc_take_atomic(struct qp *qp, uint32_t srqn, const struct inbound_atomic *atomic,
		    uint64_t *original)
{
	bool is_add = atomic->kind == INBOUND_ADD;
	uint32_t bytes = atomic->is_half ? ATOMIC_BYTES / 2 : ATOMIC_BYTES;
	struct request request = {
		.opcode = atomic->kind == INBOUND_STORE ? IBV_WR_ATOMIC_WRITE
			  : is_add			? WR_MASKED_FETCH_AND_ADD
							: WR_MASKED_CMP_AND_SWP,
		.remote = { atomic->address, atomic->rkey, srqn,
			    is_add ? atomic->value : atomic->compare, atomic->value,
			    is_add ? atomic->value_mask : atomic->compare_mask, atomic->value_mask }
	};

	*original = atomic->kind == INBOUND_STORE ? atomic->value : 0;
	int result = respond(qp, request, original, bytes, false);

	/* That has made a reply of it, which is the requester's to do. */
	*original = request_atomic_reply(bytes, *original);
	return result;
}

enum qp_error xrc_open_read(struct qp *qp, uint32_t srqn, struct ibv_sge range,
			    struct inbound_read *read)
{
	struct request request = { .opcode = IBV_WR_RDMA_READ,
				   .remote = { range.addr, range.lkey, srqn } };

	/* An atomic write is answered as an empty read is, but needs no right to read. */
	if (!range.length) {
		*read = (struct inbound_read){ 0 };
		return QP_ERROR_NONE;
	}

	void *copy = malloc(range.length);
	int result = copy ? WAIT_ROOM : refuse(QP_ERROR_FATAL, "there is no memory for a read");

	/* Pages are on the move only briefly, unless their owner has been stopped. */
	for (unsigned tries = 0; result < 0 && tries < READ_TRIES; tries++)
		if ((result = respond(qp, request, copy, range.length, false)) < 0)
			os_sleep_ns(NS_PER_MS);
	*read = (struct inbound_read){ { (uintptr_t)copy, range.length }, NULL, copy };
	if (result)
		free(copy);
	if (result < 0)
		return refuse(QP_ERROR_FATAL, "the process of an XRC read's SRQ does not answer");
	return (enum qp_error)result;
}
