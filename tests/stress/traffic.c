/* A connection's requests, and the model that their completions are checked against. */
#include "worker.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define UNTOUCHED 0xa5
#define UNTOUCHED_CHECKED 64

/* Both ends work out each message from its number. */
struct message {
	uint64_t seed;
	uint32_t length;
	enum ibv_wr_opcode opcode;
	bool is_audit; /* it holds the digest that the receiver's window must have */
};

static uint32_t length_from(uint64_t chance, uint32_t most)
{
	static const uint32_t ends[] = { 9, 9, 41, 65, 300, 300, 5000, UINT32_MAX };
	uint32_t end = ends[chance % 8];

	return (uint32_t)((chance >> 8) % (end <= most ? end : most + 1));
}

static struct message message_of(uint64_t sender_id, uint64_t number)
{
	struct message message = { .seed = sender_id + number, .opcode = IBV_WR_SEND };
	uint64_t chances[2];

	pattern_fill((uint8_t *)chances, sizeof(chances), ~message.seed);
	message.is_audit = chances[0] % 32 == 0;
	message.length = message.is_audit ? sizeof(uint64_t)
					  : length_from(chances[0] >> 8, MAX_MESSAGE_BYTES);
	if (chances[0] % 32 > 24)
		message.opcode = chances[0] % 2 || worker.is_iwarp ? IBV_WR_RDMA_WRITE_WITH_IMM
								   : IBV_WR_SEND_WITH_IMM;
	return message;
}

static uint8_t *receive_buffer(const struct connection *connection, uint64_t number)
{
	return connection ? connection->buffers.bytes + number % DEPTH * MAX_MESSAGE_BYTES
			  : worker.shared_buffers.bytes + number * MAX_MESSAGE_BYTES;
}

static uint8_t *request_buffer(const struct connection *connection, uint64_t count)
{
	return connection->buffers.bytes + (size_t)DEPTH * MAX_MESSAGE_BYTES +
	       count % DEPTH * MAX_WINDOW_BYTES;
}

/* Returns how many SGEs it has cut the buffer into. */
static int cut(struct ibv_sge sges[2], const uint8_t *buffer, uint32_t length, uint32_t lkey)
{
	uint32_t first = length > 1 && one_in(4) ? 1 + random_below(length - 1) : length;

	sges[0] = (struct ibv_sge){ (uintptr_t)buffer, first, lkey };
	sges[1] = (struct ibv_sge){ (uintptr_t)buffer + first, length - first, lkey };
	return !length ? 0 : first < length ? 2 : 1;
}

void traffic_post_receive(struct connection *connection, uint64_t shared_number)
{
	uint64_t number = connection ? connection->receives_posted++ : shared_number;
	struct region *region = connection ? &connection->buffers : &worker.shared_buffers;
	uint8_t *buffer = receive_buffer(connection, number);
	struct ibv_sge sges[2];
	struct ibv_recv_wr *bad,
		wr = { WORK_ID(connection ? WORK_RECEIVE : WORK_SHARED_RECEIVE, number), NULL, sges,
		       cut(sges, buffer, MAX_MESSAGE_BYTES, region->mr->lkey) };

	memset(buffer, UNTOUCHED, MAX_MESSAGE_BYTES);
	if (connection)
		MUST(ibv_post_recv(connection->id->qp, &wr, &bad));
	else
		MUST(ibv_post_srq_recv(worker.srq, &wr, &bad));
}

static uint64_t taken_by_peer(const struct connection *connection)
{
	const struct notice *notice =
		&board->seats[connection->peer.worker].notices[connection->peer.place];
	uint64_t taken = notice->taken;

	return notice->id == connection->peer.id ? taken : 0;
}

struct draft {
	struct ibv_send_wr wr;
	struct expectation expected;
	uint8_t *buffer;
};

/* Returns that part of the model. */
static uint8_t *aim(struct connection *connection, struct draft *draft, uint32_t length)
{
	uint32_t offset = random_below(connection->peer.length - length + 1);

	draft->expected.length = length;
	draft->wr.wr.rdma.remote_addr = connection->peer.address + offset;
	draft->wr.wr.rdma.rkey = connection->peer.rkey;
	return connection->model + offset;
}

static void draft_write(struct connection *connection, struct draft *draft, uint32_t length)
{
	draft->wr.opcode = IBV_WR_RDMA_WRITE;
	draft->expected.opcode = IBV_WC_RDMA_WRITE;
	pattern_fill(draft->buffer, length, random_word());
	memcpy(aim(connection, draft, length), draft->buffer, length);
}

static void expect_result(struct draft *draft, const uint8_t *model)
{
	draft->expected.result = malloc(draft->expected.length + 1);
	require(draft->expected.result, "no memory");
	memcpy(draft->expected.result, model, draft->expected.length);
	memset(draft->buffer, UNTOUCHED, draft->expected.length);
}

static void draft_read(struct connection *connection, struct draft *draft, uint32_t length)
{
	draft->wr.opcode = IBV_WR_RDMA_READ;
	draft->expected.opcode = IBV_WC_RDMA_READ;
	expect_result(draft, aim(connection, draft, length));
}

static void draft_atomic(struct connection *connection, struct draft *draft)
{
	size_t offset = sizeof(uint64_t) * random_below(connection->peer.length / 8);
	uint64_t *word = (uint64_t *)(connection->model + offset);
	uint64_t operand = one_in(2) ? *word : random_word(), swap = random_word();
	bool adds = one_in(2);

	draft->wr.opcode = adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
	draft->wr.wr.atomic.remote_addr = connection->peer.address + offset;
	draft->wr.wr.atomic.compare_add = operand;
	draft->wr.wr.atomic.swap = swap;
	draft->wr.wr.atomic.rkey = connection->peer.rkey;
	draft->expected.opcode = adds ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP;
	draft->expected.length = sizeof(*word);
	expect_result(draft, (uint8_t *)word);
	*word = adds ? *word + operand : *word == operand ? swap : *word;
}

static void draft_message(struct connection *connection, struct draft *draft)
{
	struct message message = message_of(connection->own.id, connection->sent++);

	draft->expected.opcode = IBV_WC_SEND;
	draft->expected.length = message.length;
	if (message.opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
		draft_write(connection, draft, message.length);
	} else if (message.is_audit) {
		uint64_t sum = digest(connection->model, connection->peer.length);

		memcpy(draft->buffer, &sum, sizeof(sum));
		connection->audited = connection->sent;
	} else {
		pattern_fill(draft->buffer, message.length, message.seed);
	}
	draft->wr.opcode = message.opcode;
	draft->wr.imm_data = (uint32_t)message.seed;
}

/* It goes one byte past the window, where the band would show it. */
static void draft_refused(struct connection *connection, struct draft *draft)
{
	connection->notice->id = 0;
	draft->wr.opcode = one_in(2) ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
	aim(connection, draft, 2);
	draft->wr.wr.rdma.remote_addr = connection->peer.address + connection->peer.length - 1;
	draft->expected.opcode = IBV_WC_RDMA_WRITE;
	/* On a stream, a write completes once it has been sent. */
	draft->expected.is_refused = draft->wr.opcode == IBV_WR_RDMA_READ || !worker.is_iwarp;
}

static void draft_any(struct connection *connection, struct draft *draft)
{
	uint64_t taken = taken_by_peer(connection);
	uint32_t length = length_from(random_word(), one_in(8) ? connection->peer.length : 9000);
	/* Beyond the receives that are posted a sender has to wait, which iWARP cannot. */
	bool may_send = connection->sent - taken < (worker.is_iwarp ? DEPTH : 2 * DEPTH);
	unsigned choice = random_below(8);

	if (one_in(20000))
		draft_refused(connection, draft);
	else if (taken < connection->audited || choice < 2)
		draft_read(connection, draft, length);
	else if (choice == 2)
		draft_atomic(connection, draft);
	else if (choice < 5 || !may_send)
		draft_write(connection, draft, length);
	else
		draft_message(connection, draft);
}

static void draft_next(struct connection *connection, struct draft *draft, struct ibv_sge sges[2])
{
	struct ibv_send_wr *wr = &draft->wr;
	uint64_t count = connection->posted++;

	*draft = (struct draft){ .wr = { WORK_ID(WORK_REQUEST, count), .sg_list = sges },
				 .buffer = request_buffer(connection, count) };
	draft_any(connection, draft);
	wr->num_sge =
		cut(sges, draft->buffer, draft->expected.length, connection->buffers.mr->lkey);
	if (draft->expected.result || draft->expected.is_refused) {
		sges->length = draft->expected.length;
		wr->num_sge = !!sges->length;
	} else if (draft->expected.length <= INLINE_BYTES && one_in(2)) {
		wr->send_flags |= IBV_SEND_INLINE;
	}
	/* Without a fence, a read may see what a later request writes. */
	if (wr->opcode != IBV_WR_RDMA_READ && connection->last_result > connection->completed)
		wr->send_flags |= IBV_SEND_FENCE;
	if (draft->expected.result)
		connection->last_result = connection->posted;
	draft->expected.is_signalled = one_in(2);
}

void traffic_post(struct connection *connection)
{
	uint32_t room = DEPTH - (uint32_t)(connection->posted - connection->completed);
	uint32_t count = room ? 1 + random_below(room) : 0;
	struct draft drafts[DEPTH];
	struct ibv_sge sges[DEPTH][2];
	struct ibv_send_wr *bad;

	for (uint32_t i = 0; i < count; i++) {
		struct draft *draft = &drafts[i];

		draft_next(connection, draft, sges[i]);
		draft->wr.next = i + 1 < count ? &drafts[i + 1].wr : NULL;
		draft->expected.is_signalled |= !draft->wr.next;
		if (draft->expected.is_signalled)
			draft->wr.send_flags |= IBV_SEND_SIGNALED;
		connection->expected[WORK_NUMBER(draft->wr.wr_id) % DEPTH] = draft->expected;
	}
	if (count)
		MUST(ibv_post_send(connection->id->qp, &drafts->wr, &bad));
}

static void note_error(struct connection *connection, const struct ibv_wc *wc)
{
	require(connection_is_doomed(connection),
		"QP %#x: wr_id %#" PRIx64 " ends with '%s' for no cause", wc->qp_num, wc->wr_id,
		ibv_wc_status_str(wc->status));
	connection->has_failed = true;
}

static void retire(struct connection *connection, bool has_succeeded)
{
	const uint8_t *buffer = request_buffer(connection, connection->completed);
	struct expectation *expected = &connection->expected[connection->completed++ % DEPTH];

	require(!has_succeeded || !expected->is_refused, "a request past the window has succeeded");
	require(!has_succeeded || !expected->result ||
			!memcmp(buffer, expected->result, expected->length),
		"opcode %d has brought %u bytes that the model does not have", expected->opcode,
		expected->length);
	worker.seat->bytes += has_succeeded ? expected->length : 0;
	free(expected->result);
	expected->result = NULL;
}

static void complete_request(struct connection *connection, const struct ibv_wc *wc)
{
	uint64_t count = WORK_NUMBER(wc->wr_id);
	const struct expectation *expected = &connection->expected[count % DEPTH];

	require(count >= connection->completed && count < connection->posted,
		"request %" PRIu64 " has completed, and is not outstanding", count);
	while (connection->completed < count) {
		require(!connection->expected[connection->completed % DEPTH].is_signalled &&
				!connection->sends_have_failed,
			"request %" PRIu64 " has been overtaken", connection->completed);
		retire(connection, true);
	}
	require(!connection->sends_have_failed || wc->status == IBV_WC_WR_FLUSH_ERR,
		"a request after an error ends with '%s'", ibv_wc_status_str(wc->status));
	if (wc->status) {
		note_error(connection, wc);
		connection->sends_have_failed = true;
	} else {
		require(expected->is_signalled && wc->opcode == expected->opcode,
			"a completion has opcode %d, and not %d, or was not asked for", wc->opcode,
			expected->opcode);
	}
	retire(connection, !wc->status);
}

static void check_message(struct connection *connection, const struct ibv_wc *wc,
			  const uint8_t *buffer)
{
	struct message message = message_of(connection->peer.id, connection->received++);
	bool is_write = message.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool has_immediate = message.opcode != IBV_WR_SEND;
	uint32_t filled = is_write ? 0 : message.length;

	require(wc->byte_len == message.length &&
			wc->opcode == (is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV) &&
			!!(wc->wc_flags & IBV_WC_WITH_IMM) == has_immediate &&
			(!has_immediate || wc->imm_data == (uint32_t)message.seed),
		"message %" PRIu64 " has opcode %d and %u bytes, and the model %u",
		connection->received - 1, wc->opcode, wc->byte_len, message.length);
	if (message.is_audit) {
		uint64_t sum = digest(connection->window.bytes, connection->window.length);

		require(!memcmp(&sum, buffer, sizeof(sum)) || connection_is_doomed(connection),
			"the window differs from the peer's model");
	} else {
		pattern_require(buffer, filled, message.seed, "a message");
	}
	for (uint32_t at = filled; at < MAX_MESSAGE_BYTES && at < filled + UNTOUCHED_CHECKED; at++)
		require(buffer[at] == UNTOUCHED, "a message has written past its end");
}

static void complete_receive(struct connection *connection, const struct ibv_wc *wc)
{
	uint64_t number = WORK_NUMBER(wc->wr_id);
	struct connection *owner = connection->has_srq ? NULL : connection;

	require(wc->wr_id >> WORK_SHIFT == (owner ? WORK_RECEIVE : WORK_SHARED_RECEIVE) &&
			(owner ? number == connection->receives_completed++
			       : number < (uint64_t)SRQ_DEPTH),
		"receive %#" PRIx64 " has completed out of its turn", wc->wr_id);
	if (wc->status)
		note_error(connection, wc);
	else
		check_message(connection, wc, receive_buffer(owner, number));
	if (!wc->status && connection->peer.worker == worker.number)
		worker.seat->has_sent_to_itself = true;
	if (!owner || (connection->stage != STAGE_DRAINING && !wc->status))
		traffic_post_receive(owner, number);
	connection->notice->taken = connection->received;
}

void traffic_complete(const struct ibv_wc *wc)
{
	struct connection *connection = connection_of(wc->qp_num);

	connection->due_s = now_s() + PATIENCE_S;
	if (wc->wr_id >> WORK_SHIFT == WORK_REQUEST)
		complete_request(connection, wc);
	else
		complete_receive(connection, wc);
}
