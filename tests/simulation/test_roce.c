/* Two RoCE engines on a fake network. A failure comes after the line that names its seed. */
#include "../unit/unit.h"
#include "network.h"
#include "workload.h"

#include "proto/bytes.h"
#include "transport/roce/roce.h"
#include "util/os.h"

#include <stdlib.h>

#define SEEDS 60

static struct fake_network network;

static struct end {
	struct node node;
	struct roce roce;
	struct window window;
	struct packet_sink sink;
	uint64_t deadline_ns;
	uint32_t sent[BTH_OPERATIONS];
} ends[2];

static void emit(struct packet_sink *sink, const struct packet *packet,
		 const struct scatter_list *payload)
{
	struct end *end = container_of(sink, struct end, sink);
	uint8_t bytes[BTH_MAX_HEADER_BYTES + 4096 + ICRC_BYTES] = { 0 };
	size_t length = bth_encode(packet, bytes);

	if (payload)
		request_copy_out(payload, bytes + length);
	end->sent[bth_operation(packet)]++;
	network_send(&network, end == ends, bytes,
		     align_up(length + packet->length, 4) + ICRC_BYTES);
}

static void release(struct packet_sink *sink)
{
	(void)sink;
}

static struct turn turn_of(struct end *end)
{
	return (struct turn){ end->node.qp, &end->sink, network.now_ns };
}

static void transmit(struct end *end, enum roce_occasion occasion)
{
	struct turn turn = turn_of(end);

	end->deadline_ns = NEVER;

	uint64_t deadline_ns = roce_transmit(&end->roce, &turn, occasion);

	end->deadline_ns = min_u64(end->deadline_ns, deadline_ns); /* it may have been woken */
}

static void run(struct qp *qp)
{
	transmit(&ends[qp == ends[1].node.qp], ROCE_POSTED);
}

static void wake(struct qp *qp)
{
	ends[qp == ends[1].node.qp].deadline_ns = network.now_ns;
}

static void connect_ends(enum ibv_qp_type type, struct ibv_qp_attr attr)
{
	for (int i = 0; i < 2; i++) {
		ends[i] = (struct end){ .sink = { emit, release }, .deadline_ns = NEVER };
		node_init(&ends[i].node, type, WORKLOAD_BYTES, run);
		node_set_wake(wake);
		window_init(&ends[i].window, 1U << mtu_shift(attr.path_mtu));
		roce_init(&ends[i].roce, ends[i].node.qp, &ends[i].window);
	}
	attr.rq_psn = attr.sq_psn;
	attr.max_dest_rd_atomic = attr.max_rd_atomic;
	for (int i = 0; i < 2; i++)
		node_connect(&ends[i].node, attr);
}

static void destroy_ends(void)
{
	for (struct parcel *parcel;
	     !list_empty(&network.parcels) && (parcel = network_wait(&network, NEVER));)
		free(parcel);
	for (int i = 0; i < 2; i++) {
		roce_fini(&ends[i].roce);
		node_fini(&ends[i].node);
	}
}

/* Lets one thing happen, or at most `limit_ns` pass. */
static void advance(uint64_t limit_ns)
{
	struct parcel *parcel =
		network_wait(&network, min_u64(network.now_ns + limit_ns,
					       min_u64(ends[0].deadline_ns, ends[1].deadline_ns)));

	for (unsigned i = 0; i < 2; i++) {
		struct end *end = &ends[i];
		struct turn turn = turn_of(end);
		struct packet packet;
		bool arrives = parcel && parcel->to == i &&
			       word_receives(end->node.qp->record->state_word);

		lock_acquire(&end->node.qp->lock, LOCK_QP);
		if (arrives) {
			assert_true(bth_decode(parcel->bytes, parcel->length, &packet));
			roce_receive(&end->roce, &turn, &packet);
		}
		if (arrives || end->deadline_ns <= network.now_ns)
			transmit(end, i ? ROCE_POLLED : ROCE_OTHER);
		lock_release(&end->node.qp->lock, LOCK_QP);
	}
	free(parcel);
}

static void settle(void)
{
	while (!list_empty(&network.parcels) || ends[0].deadline_ns != NEVER ||
	       ends[1].deadline_ns != NEVER)
		advance(NS_PER_S);
}

static const struct ibv_qp_attr usual = { .path_mtu = IBV_MTU_1024,
					  .sq_psn = 0xfffffe,
					  .max_rd_atomic = 4,
					  .min_rnr_timer = 12,
					  .timeout = 14,
					  .retry_cnt = 7,
					  .rnr_retry = 7 };

static void run_seed(uint64_t seed)
{
	static const uint32_t rates[] = { 0, 0, 1, 5, 15 };
	static struct workload workloads[2];
	struct ibv_qp_attr attr = usual;
	uint64_t random = seed;

	network_init(&network, seed);
	network.loss = rates[random_below(&random, ARRAY_SIZE(rates))];
	network.duplication = rates[random_below(&random, ARRAY_SIZE(rates))];
	network.reordering = rates[random_below(&random, ARRAY_SIZE(rates))];
	network.delay_ns = NS_PER_US << random_below(&random, 11);
	attr.path_mtu = IBV_MTU_256 + seed % 5;
	attr.sq_psn = PSN_MASK - random_below(&random, 300);
	attr.max_rd_atomic = (uint8_t)(1U << random_below(&random, 5));
	print_message("seed %u: loss %u%%, duplication %u%%, reordering %u%%\n", (unsigned)seed,
		      network.loss, network.duplication, network.reordering);
	connect_ends(IBV_QPT_RC, attr);
	for (int i = 0; i < 2; i++)
		workload_init(&workloads[i], &ends[i].node, &ends[!i].node, false, &random);
	for (int done = 0; done < 2; advance(NS_PER_MS)) {
		assert_true(network.now_ns < 600 * NS_PER_S);
		done = workload_step(&workloads[0], &random) +
		       workload_step(&workloads[1], &random);
	}
	settle();
	for (int i = 0; i < 2; i++) {
		uint32_t sent = 0;

		workload_check(&workloads[i]);
		for (unsigned operation = 0; operation < BTH_OPERATIONS; operation++)
			sent += ends[i].sent[operation];
		assert_in_range(sent, 1, 50000); /* no storm of retries */
	}
	destroy_ends();
}

TEST(each_request_takes_effect_once_and_in_order)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++)
		run_seed(seed);
}

static void post(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sge = node_slice(&ends[0].node, 0, length);
	struct request request = { .sges = &sge,
				   .num_sge = 1,
				   .opcode = (uint8_t)opcode,
				   .remote.rkey = ends[1].node.mr->key };

	assert_int_equal(front_post(ends[0].node.qp, request), 0);
}

/* Returns how long the next completion took. */
static uint64_t await(enum ibv_wc_status status)
{
	uint64_t start_ns = network.now_ns;
	struct ibv_wc wc;

	while (!cq_poll(ends[0].node.send_cq, 1, &wc)) {
		assert_true(network.now_ns - start_ns < 100 * NS_PER_S);
		advance(NS_PER_S);
	}
	assert_int_equal(wc.status, status);
	return network.now_ns - start_ns;
}

static void start(struct ibv_qp_attr attr)
{
	network_init(&network, 1);
	connect_ends(IBV_QPT_RC, attr);
}

TEST(a_cut_link_fails_after_exactly_the_retries)
{
	struct ibv_qp_attr attr = usual;

	for (attr.retry_cnt = 0; attr.retry_cnt <= 7; attr.retry_cnt++, attr.timeout++) {
		start(attr);
		network.loss = 100;
		post(IBV_WR_RDMA_WRITE, 5000);
		post(IBV_WR_RDMA_READ, 8);
		assert_int_equal(await(IBV_WC_RETRY_EXC_ERR),
				 (attr.retry_cnt + 1) * (4096ULL << attr.timeout));
		assert_int_equal(await(IBV_WC_WR_FLUSH_ERR), 0);
		destroy_ends();
	}
}

TEST(an_unknown_opcode_is_an_invalid_request)
{
	start(usual);
	post(IBV_WR_RDMA_WRITE, 0);
	container_of(network.parcels.next, struct parcel, node)->bytes[0] = 0x1b;
	await(IBV_WC_REM_INV_REQ_ERR);
	assert_int_equal(ends[1].node.qp->state, IBV_QPS_ERR);
	destroy_ends();
}

TEST(a_lost_last_packet_does_not_wait_for_the_timeout)
{
	start(usual);
	post(IBV_WR_RDMA_WRITE, 8);
	await(IBV_WC_SUCCESS);
	network.loss = 100;
	post(IBV_WR_RDMA_WRITE, 5000);
	network.loss = 0;
	assert_in_range(await(IBV_WC_SUCCESS), 0, NS_PER_MS);
	destroy_ends();
}

TEST(rnr_retries_are_counted_and_timed)
{
	struct ibv_qp_attr attr = usual;

	for (attr.rnr_retry = 0; attr.rnr_retry < 7; attr.rnr_retry++) {
		start(attr);
		post(IBV_WR_SEND, 3000);
		assert_int_equal(await(IBV_WC_RNR_RETRY_EXC_ERR),
				 attr.rnr_retry * 640ULL * NS_PER_US +
					 (attr.rnr_retry + 1ULL) * 2 * network.delay_ns);
		destroy_ends();
	}
}

TEST(a_new_receive_ends_the_wait_for_a_long_rnr_timer)
{
	struct ibv_qp_attr attr = usual;

	attr.min_rnr_timer = 0; /* 655 ms, which is what librdmacm sets */
	start(attr);
	post(IBV_WR_SEND, 8);
	while (network.now_ns < NS_PER_S + NS_PER_MS)
		advance(NS_PER_MS);
	node_post_receive(&ends[1].node, 0, node_slice(&ends[1].node, 0, 8));
	assert_in_range(await(IBV_WC_SUCCESS), 0, NS_PER_MS);
	destroy_ends();
}

TEST(the_window_bounds_what_is_in_flight_and_acknowledgements_are_few)
{
	start(usual);
	post(IBV_WR_RDMA_WRITE, 8 * MIB);
	assert_in_range(ends[0].sent[BTH_WRITE_MIDDLE], 16, 64);
	await(IBV_WC_SUCCESS);
	assert_int_equal(ends[0].sent[BTH_WRITE_MIDDLE], 8 * KIB - 2);
	assert_in_range(ends[1].sent[BTH_ACKNOWLEDGE], 1, 8 * KIB / 32);

	uint32_t open = window_packets(&ends[0].window);

	network.loss = 2;
	post(IBV_WR_RDMA_WRITE, 2 * MIB);
	await(IBV_WC_SUCCESS);
	assert_in_range(window_packets(&ends[0].window), 16, open / 8);
	destroy_ends();
}

TEST(reads_keep_to_max_rd_atomic)
{
	start(usual);
	for (int i = 0; i < 10; i++)
		post(IBV_WR_RDMA_READ, 8);
	assert_int_equal(ends[0].sent[BTH_READ_REQUEST], usual.max_rd_atomic);
	for (int i = 0; i < 10; i++)
		await(IBV_WC_SUCCESS);
	destroy_ends();
}

TEST(an_unreliable_connection_delivers_whole_messages_or_none)
{
	enum { MESSAGES = 200, BYTES = 3000 };
	struct node *sender = &ends[0].node, *receiver = &ends[1].node;
	uint32_t delivered = 0, last = 0;
	struct ibv_wc wc;

	network_init(&network, 7);
	network.loss = 10;
	connect_ends(IBV_QPT_UC, usual);
	for (uint32_t i = 1; i <= MESSAGES; i++) {
		struct ibv_sge sge = node_slice(sender, 0, BYTES);
		struct request request = { .sges = &sge,
					   .length = BYTES,
					   .opcode = IBV_WR_SEND_WITH_IMM,
					   .num_sge = 1,
					   .immediate = i };
		struct turn turn = turn_of(&ends[0]);

		node_post_receive(receiver, i, node_slice(receiver, (size_t)i * BYTES, BYTES));
		memset(sender->memory, (int)i, BYTES);
		assert_int_equal(roce_send_unreliable(&turn, &request, 0), IBV_WC_SUCCESS);
	}
	settle();
	for (; cq_poll(receiver->recv_cq, 1, &wc); last = wc.imm_data) {
		assert_true(!wc.status && wc.byte_len == BYTES && wc.wr_id == ++delivered &&
			    wc.imm_data > last);
		memset(sender->memory, (int)wc.imm_data, BYTES);
		assert_memory_equal(receiver->memory + wc.wr_id * BYTES, sender->memory, BYTES);
	}
	assert_in_range(delivered, MESSAGES / 2, MESSAGES - 20);
	destroy_ends();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_request_takes_effect_once_and_in_order),
		cmocka_unit_test(a_cut_link_fails_after_exactly_the_retries),
		cmocka_unit_test(an_unknown_opcode_is_an_invalid_request),
		cmocka_unit_test(a_lost_last_packet_does_not_wait_for_the_timeout),
		cmocka_unit_test(rnr_retries_are_counted_and_timed),
		cmocka_unit_test(a_new_receive_ends_the_wait_for_a_long_rnr_timer),
		cmocka_unit_test(the_window_bounds_what_is_in_flight_and_acknowledgements_are_few),
		cmocka_unit_test(reads_keep_to_max_rd_atomic),
		cmocka_unit_test(an_unreliable_connection_delivers_whole_messages_or_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
