#include "transport/roce/replies.h"

#include "transport/roce/xrc_responder.h"

/* Above any max_dest_rd_atomic, and so that half of the queue is always left for new requests. */
#define HISTORY 128
#define QUEUE (2 * HISTORY)

/* Other connections get their turn between those of a long read. */
#define BURSTS_IN_A_TURN 32

struct replies {
	uint32_t head, tail, first_time, atomic_count;
	struct reply queue[QUEUE];
	struct {
		uint32_t psn;
		uint64_t original;
	} atomics[HISTORY];
};

struct replies *replies_create(void)
{
	return calloc(1, sizeof(struct replies));
}

uint32_t replies_first_time(const struct replies *replies)
{
	return replies ? replies->first_time : 0;
}

bool replies_any(const struct replies *replies)
{
	return replies && replies->head != replies->tail;
}

void replies_add(struct replies *replies, const struct reply *reply)
{
	while (reply->is_repeat && replies_any(replies)) {
		const struct reply *last = &replies->queue[(replies->tail - 1) % QUEUE];

		if (psn_distance(last->psn, reply->psn) < 0)
			break;
		replies->first_time -= !last->is_repeat;
		replies->tail--;
	}
	if (reply->is_repeat && replies->tail - replies->head >= HISTORY)
		return;
	if (!replies_any(replies))
		replies->head = replies->tail =
			0; /* which leaves the rest of the queue untouched */
	replies->queue[replies->tail++ % QUEUE] = *reply;
	replies->first_time += !reply->is_repeat;
	if (reply->is_atomic && !reply->is_repeat) {
		replies->atomics[replies->atomic_count % HISTORY].psn = reply->psn;
		replies->atomics[replies->atomic_count++ % HISTORY].original = reply->original;
	}
}

bool replies_recall(const struct replies *replies, uint32_t psn, uint64_t *original)
{
	for (uint32_t age = 1; age <= min_u64(replies->atomic_count, HISTORY); age++) {
		uint32_t place = (replies->atomic_count - age) % HISTORY;

		if (!psn_distance(replies->atomics[place].psn, psn)) {
			*original = replies->atomics[place].original;
			return true;
		}
	}
	return false;
}

static enum qp_error send_burst(struct reply *reply, const struct turn *turn)
{
	uint32_t mtu = packets_mtu(turn->qp);
	struct packet packet = { .opcode = BTH_ATOMIC_ACKNOWLEDGE,
				 .dest_qpn = turn->qp->attr.dest_qp_num,
				 .syndrome = AETH_ACK_NO_CREDIT_COUNT,
				 .may_change = true,
				 .psn = reply->psn,
				 .msn = reply->msn,
				 .original = reply->original };
	struct ibv_sge range = reply->rest;
	struct scatter_list part;
	struct inbound_read read;

	if (reply->is_atomic) {
		packets_emit(turn, &packet, NULL);
		return QP_ERROR_NONE;
	}
	range.length = (uint32_t)min_u64(range.length, (uint64_t)MAX_BURST * mtu);

	enum qp_error error = roce_is_shared_target(turn->qp)
				      ? xrc_open_read(turn->qp, reply->srqn, range, &read)
				      : inbound_open_read(turn->qp, range, &read);
	struct span span = read.span;

	if (error)
		return error;
	do {
		bool ends = reply->rest.length <= mtu;

		packet.opcode = (uint8_t)packets_response_operation(!reply->has_begun, ends);
		packet.psn = reply->psn++;
		packet.length = ends ? reply->rest.length : mtu;
		part.count = 1;
		part.spans[0] = (struct span){ span.address, packet.length };
		packets_emit(turn, &packet, packet.length ? &part : NULL);
		reply->has_begun = true;
		reply->rest.addr += packet.length;
		reply->rest.length -= packet.length;
		span.address += packet.length;
	} while (span.length -= packet.length);
	turn->sink->release(turn->sink);
	inbound_close_read(&read);
	return QP_ERROR_NONE;
}

enum qp_error replies_send(struct replies *replies, const struct turn *turn, struct reply *failed)
{
	for (unsigned bursts = 0; bursts < BURSTS_IN_A_TURN && replies_any(replies); bursts++) {
		struct reply *reply = &replies->queue[replies->head % QUEUE];
		enum qp_error error = send_burst(reply, turn);

		if (error) {
			*failed = *reply;
			replies->head = replies->tail;
			replies->first_time = 0;
			return error;
		}
		if (!reply->rest.length) {
			replies->first_time -= !reply->is_repeat;
			replies->head++;
		}
	}
	return QP_ERROR_NONE;
}
