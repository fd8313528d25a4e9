/* Two iWARP engines on a fake stream, which takes and gives bytes in pieces of any length. */
#include "../unit/unit.h"

#include "hca/qp_modify.h"
#include "workload.h"

#include "proto/mpa.h"
#include "transport/iwarp/iwarp.h"
#include "util/os.h"

#define SEEDS 30
#define PIPE_BYTES 100000

static uint64_t random_state, now_ns;

static struct end {
	struct node node;
	struct iwarp iwarp;
	struct stream_sink sink;
	uint64_t deadline_ns;
	size_t length; /* of what it has written, and the other has not read */
	uint8_t pipe[PIPE_BYTES];
} ends[2];

static size_t some_of(size_t length)
{
	uint32_t choice = random_below(&random_state, 4);

	return min_u64(length, choice ? random_below(&random_state, 1U << 6 * choice) : length);
}

static ssize_t write_pipe(struct stream_sink *sink, const struct iovec *parts, unsigned count)
{
	struct end *end = container_of(sink, struct end, sink);
	size_t before = end->length, room = some_of(PIPE_BYTES - end->length);

	for (unsigned i = 0; i < count; i++) {
		size_t length = min_u64(parts[i].iov_len, room);

		memcpy(end->pipe + end->length, parts[i].iov_base, length);
		end->length += length;
		room -= length;
	}
	return (ssize_t)(end->length - before);
}

static void run(struct qp *qp)
{
	struct end *end = &ends[qp == ends[1].node.qp];

	end->deadline_ns = end->iwarp.qp ? iwarp_transmit(&end->iwarp, now_ns) : NEVER;
}

/* An engine is run only when it has asked to be. Returns false if there was nothing to do. */
static bool advance(void)
{
	bool busy = false;

	now_ns += NS_PER_MS;
	for (int i = 0; i < 2; i++) {
		struct end *end = &ends[i], *other = &ends[!i];
		size_t length = some_of(other->length);

		busy |= other->length || end->iwarp.backlog.bytes || end->deadline_ns != NEVER;
		lock_acquire(&end->node.qp->lock, LOCK_QP);
		iwarp_receive(&end->iwarp, other->pipe, length);
		memmove(other->pipe, other->pipe + length, other->length -= length);
		if (length || end->iwarp.backlog.bytes || end->deadline_ns <= now_ns)
			run(end->node.qp);
		lock_release(&end->node.qp->lock, LOCK_QP);
	}
	return busy;
}

static void connect_ends(struct stream_terms terms)
{
	for (int i = 0; i < 2; i++) {
		struct end *end = &ends[i];

		memset(end, 0, sizeof(*end));
		end->sink.write = write_pipe;
		node_init(&end->node, IBV_QPT_RC, WORKLOAD_BYTES, run);
	}
	for (int i = 0; i < 2; i++) {
		terms.is_initiator = !i;
		qp_establish(
			ends[i].node.qp,
			&(struct ibv_qp_attr){ .port_num = 1, .max_dest_rd_atomic = terms.ird },
			&terms.dgid);
		iwarp_init(&ends[i].iwarp, ends[i].node.qp, &ends[i].sink, &terms, now_ns);
	}
}

static void destroy_ends(void)
{
	for (int i = 0; i < 2; i++) {
		node_fini(&ends[i].node);
		iwarp_fini(&ends[i].iwarp);
	}
}

TEST(each_request_takes_effect_once_and_in_order)
{
	static struct workload workloads[2];

	for (unsigned seed = 1; seed <= SEEDS; seed++) {
		uint8_t depth = (uint8_t)(1U << seed % 4);
		uint64_t limit_ns = now_ns + 1000 * NS_PER_S;

		print_message("seed %u\n", seed);
		random_state = seed;
		connect_ends((struct stream_terms){ .max_ulpdu = mpa_max_ulpdu(random_below(
							    &random_state, 1U << (8 + seed % 9))),
						    .ird = depth,
						    .ord = depth,
						    .ready = (uint8_t)(seed % 3),
						    .has_crc = seed % 5 });
		for (int i = 0; i < 2; i++)
			workload_init(&workloads[i], &ends[i].node, &ends[!i].node, true,
				      &random_state);
		for (int done = 0; done < 2; advance()) {
			assert_true(now_ns < limit_ns);
			done = workload_step(&workloads[0], &random_state) +
			       workload_step(&workloads[1], &random_state);
		}
		while (advance())
			continue;
		for (int i = 0; i < 2; i++)
			workload_check(&workloads[i]);
		destroy_ends();
	}
}

static const struct stream_terms usual = { .max_ulpdu = 1000, .ird = 2, .ord = 2, .has_crc = true };

/* End 1 gets a segment that end 0's engine would not have made. Returns its first answer. */
static struct segment answer_to(struct segment segment, bool corrupts)
{
	struct end *from = &ends[0], *to = &ends[1];
	struct framer framer;
	struct segment answer;

	framer_init(&framer, &from->sink, &from->iwarp.backlog, true);
	for (framer_add(&framer, &segment, NULL); !from->length || from->iwarp.backlog.bytes;)
		framer_flush(&framer);
	from->pipe[from->length - 5] ^= corrupts;
	iwarp_receive(&to->iwarp, from->pipe, from->length);
	run(to->node.qp);
	framer_init(&framer, &to->sink, &to->iwarp.backlog, true);
	while (to->iwarp.backlog.bytes)
		framer_flush(&framer);
	assert_true(to->length && mpa_check_crc(to->pipe));
	assert_int_equal(
		rdmap_decode(to->pipe + MPA_LENGTH_BYTES, mpa_ulpdu_bytes(to->pipe), &answer),
		TERMINATE_NONE);
	from->length = to->length = 0;
	return answer;
}

TEST(a_bad_segment_gets_the_terminate_that_names_its_fault)
{
	static const struct {
		struct segment segment;
		enum terminate_cause cause;
	} cases[] = {
		{ { RDMAP_SEND, true, .msn = 1 }, TERMINATE_CRC },
		{ { RDMAP_SEND, true, .msn = 1 }, TERMINATE_NO_BUFFER },
		{ { RDMAP_SEND, true, .msn = 2 }, TERMINATE_MSN },
		{ { RDMAP_SEND, true, .msn = 1, .message_offset = 4 }, TERMINATE_OFFSET },
		{ { RDMAP_READ_RESPONSE, true }, TERMINATE_OPCODE },
		{ { RDMAP_ATOMIC_REQUEST, true, .msn = 1, .atomic = 7 }, TERMINATE_OPCODE },
		{ { RDMAP_ATOMIC_REQUEST, true, .msn = 1, .source = { 1, 4 } }, TERMINATE_STREAM },
		{ { RDMAP_READ_REQUEST, true, .msn = 1, .read_length = 1 },
		  TERMINATE_INVALID_STAG },
		{ { RDMAP_READ_REQUEST, true, .msn = 1, .read_length = 1,
		    .source = { 1, WORKLOAD_BYTES } },
		  TERMINATE_BOUNDS },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct segment segment = cases[i].segment;

		connect_ends(usual);
		segment.source.stag *= ends[1].node.mr->key;
		segment = answer_to(segment, cases[i].cause == TERMINATE_CRC);
		assert_int_equal(segment.opcode, RDMAP_TERMINATE);
		assert_int_equal(rdmap_terminate_cause(&segment), cases[i].cause);
		assert_int_equal(ends[1].node.qp->state, IBV_QPS_ERR);
		destroy_ends();
	}
}

/* Verbs cannot ask for these, but another adapter's program can (RFC 7306 5.1). */
TEST(atomics_follow_their_masks)
{
	connect_ends(usual);

	uint64_t *word = (uint64_t *)ends[1].node.memory;
	struct segment segment = { RDMAP_ATOMIC_REQUEST,
				   true,
				   .msn = 1,
				   .source.stag = ends[1].node.mr->key,
				   .swap_add = 0x100000001,
				   .swap_add_mask = 0x80000000 };

	*word = 0x5ffffffff;
	assert_int_equal(answer_to(segment, false).original, 0x5ffffffff);
	assert_int_equal(*word, 0x600000000);
	segment.msn++;
	segment.atomic = RDMAP_COMPARE_SWAP;
	segment.compare = 0x6000000ee;
	segment.compare_mask = ~0xffULL;
	segment.swap_add = UINT64_MAX;
	assert_int_equal(answer_to(segment, false).original, 0x600000000);
	assert_int_equal(*word, 0x680000000);
	destroy_ends();
}

TEST(an_initiator_that_hears_nothing_from_another_host_nudges_it_once)
{
	uint64_t start_ns = now_ns;

	connect_ends((struct stream_terms){
		.max_ulpdu = 1000, .path = QP_PATH_REMOTE, .ready = MPA_READY_WRITE });
	run(ends[0].node.qp);
	while (advance())
		continue;
	assert_true(now_ns - start_ns >= 200 * NS_PER_MS);
	assert_int_equal(ends[1].node.qp->record->traffic.in_packets, 2);
	assert_int_equal(ends[1].node.qp->state, IBV_QPS_RTS);
	destroy_ends();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_request_takes_effect_once_and_in_order),
		cmocka_unit_test(an_initiator_that_hears_nothing_from_another_host_nudges_it_once),
		cmocka_unit_test(a_bad_segment_gets_the_terminate_that_names_its_fault),
		cmocka_unit_test(atomics_follow_their_masks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
