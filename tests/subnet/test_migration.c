/* Automatic path migration, between the adapters' first ports and their second. */
#include "smp.h"

#define MESSAGES 3000
#define MESSAGE_BYTES ((size_t)700)

static struct ibv_qp_attr attributes_of(const struct link *link)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr = { 0 };

	assert_int_equal(ibv_query_qp(link->qp, &attr, IBV_QP_PATH_MIG_STATE | IBV_QP_PORT, &init),
			 0);
	return attr;
}

static void write_once(const struct link *link)
{
	assert_int_equal(perform(link, IBV_WR_RDMA_WRITE, slice(link, 0, 0), link->peer.memory),
			 IBV_WC_SUCCESS);
}

/* It takes traffic to go from rearming to armed. */
static void arm(struct side *side, const struct link *link, uint8_t port, uint8_t told_port)
{
	struct ibv_qp_attr attr = {
		.path_mig_state = IBV_MIG_REARM,
		.alt_ah_attr = { .dlid = (uint16_t)exchange_number(side,
								   port_of(link, told_port).lid),
				 .port_num = port },
		.alt_port_num = port,
		.alt_timeout = 12,
	};

	assert_int_equal(ibv_modify_qp(link->qp, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE),
			 0);
	assert_int_equal(attributes_of(link).path_mig_state, IBV_MIG_REARM);
	meet(side);
	if (side->is_a)
		write_once(link);
	meet(side);
	assert_int_equal(attributes_of(link).path_mig_state, IBV_MIG_ARMED);
	meet(side);
}

static void expect_migration(const struct link *link, uint8_t port)
{
	struct ibv_async_event event;

	do {
		assert_true(becomes_readable(link->context->async_fd, PATIENCE_MS));
		assert_int_equal(ibv_get_async_event(link->context, &event), 0);
		ibv_ack_async_event(&event);
	} while (event.event_type == IBV_EVENT_PORT_ERR ||
		 event.event_type == IBV_EVENT_PORT_ACTIVE);
	assert_int_equal(event.event_type, IBV_EVENT_PATH_MIG);
	assert_ptr_equal(event.element.qp, link->qp);
	assert_int_equal(attributes_of(link).path_mig_state, IBV_MIG_MIGRATED);
	assert_int_equal(attributes_of(link).port_num, port);
}

static void ask_to_migrate(const struct link *link)
{
	assert_int_equal(ibv_modify_qp(link->qp,
				       &(struct ibv_qp_attr){ .path_mig_state = IBV_MIG_MIGRATED },
				       IBV_QP_PATH_MIG_STATE),
			 0);
}

/* Both sides send numbered messages, and A cuts a link while they do. */
static void stream(struct side *side, const struct link *link, const char *cut)
{
	const size_t received = MESSAGES * MESSAGE_BYTES;

	for (uint32_t i = 0; i < MESSAGES; i++) {
		post_receive(link, i, slice(link, received + i * MESSAGE_BYTES, MESSAGE_BYTES));
		fill(link->buffer + i * MESSAGE_BYTES, MESSAGE_BYTES, i + side->is_a);
	}
	meet(side);
	for (uint32_t i = 0; i < MESSAGES; i++) {
		struct ibv_sge sge = slice(link, i * MESSAGE_BYTES, MESSAGE_BYTES);
		struct ibv_send_wr wr = request(link, IBV_WR_SEND, &sge, link->peer.memory);

		wr.wr_id = i;
		post(link, &wr);
		if (i == MESSAGES / 2 && side->is_a)
			fault("link-down", cut);
	}
	for (uint32_t i = 0; i < MESSAGES; i++) {
		expect_completion(link->send_cq, i, IBV_WC_SUCCESS);
		expect_completion(link->recv_cq, i, IBV_WC_SUCCESS);
		check_filled(link->buffer + received + i * MESSAGE_BYTES, MESSAGE_BYTES,
			     i + !side->is_a);
	}
	expect_empty(link->recv_cq);
}

PAIR_TEST(migration_on_failure_loses_nothing_and_can_be_rearmed)
{
	struct link link = link_across(
		side, (struct shape){ .bytes = 8 * MIB, .depth = MESSAGES, .impatient = true });

	link_connect_sides(side, &link);
	arm(side, &link, 2, 2);
	stream(side, &link, "softhca1:1");
	expect_migration(&link, 2);
	if (side->is_a)
		fault("link-up", "softhca1:1");
	arm(side, &link, 1, 1);
	stream(side, &link, "softhca0:2");
	expect_migration(&link, 1);
	meet(side);
	if (side->is_a) {
		fault("link-down", "switch0:1");
		assert_int_equal(send_slice(&link, 0, 1), IBV_WC_RETRY_EXC_ERR);
	}
}

PAIR_TEST(migration_on_request_takes_the_peer_along)
{
	static const char sent[] =
		"/sys/class/infiniband/softhca0/ports/2/counters/port_xmit_packets";
	struct link link = link_across(side, (struct shape){ 0 });

	link_connect_sides(side, &link);
	arm(side, &link, 2, 2);
	if (side->is_a) {
		ask_to_migrate(&link);
		write_once(&link);
		assert_int_equal(read_number(sent), 1);
	}
	expect_migration(&link, 2);
	write_once(&link);
}

PAIR_TEST(migration_to_a_path_that_the_peer_has_not_is_an_error)
{
	struct link link = link_across(side, (struct shape){ .impatient = true });

	link_connect_sides(side, &link);
	arm(side, &link, 2, side->is_a ? 1 : 2);
	if (side->is_a) {
		ask_to_migrate(&link);
		assert_int_equal(send_slice(&link, 0, 1), IBV_WC_RETRY_EXC_ERR);
	} else {
		expect_event(&link, IBV_EVENT_PATH_MIG_ERR);
		assert_int_equal(attributes_of(&link).port_num, 1);
	}
}
