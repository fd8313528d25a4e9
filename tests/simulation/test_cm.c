/* The connection managers of two hosts on a fake network. Host 0 connects, and host 1 listens. */
#include "../unit/unit.h"
#include "cm_host.h"
#include "network.h"
#include "node.h"

#include "util/os.h"

#include <stdlib.h>
#include <time.h>

static struct fake_network network;
static struct cm_host hosts[2];
static struct cm_id *ids[2];

/* Each host's events so far, as hex digits. */
static uint64_t histories[2];
static int last_status;
static uint32_t sent[CM_SIDR_REP + 1];

static void send_mad(struct cm_network *from, const struct address *address, const uint8_t *mad)
{
	struct cm_message message;

	assert_true(cm_mad_decode(mad, MAD_BYTES, &message));
	sent[message.attribute]++;
	if (gid_equal(&address->dgid, &hosts[from == &hosts[0].network].gid))
		network_send(&network, from == &hosts[0].network, mad, MAD_BYTES);
}

static void start(uint64_t seed, bool is_datagram)
{
	network_init(&network, seed);
	memset(sent, 0, sizeof(sent));
	for (unsigned i = 0; i < 2; i++) {
		cm_host_init(&hosts[i], i + 1, 2 * seed + i, send_mad);
		cm_advance(&hosts[i].cm, network.now_ns);
		histories[i] = 0;
	}
	cm_host_listen(&hosts[1], is_datagram);
}

static void deliver(const union ibv_gid *from, unsigned to, const uint8_t *mad)
{
	cm_receive(&hosts[to].cm, &(struct address){ *from, hosts[to].gid }, mad, MAD_BYTES);
}

/* Runs for at most `duration_ns`, and until a host has an event. Returns whether one has. */
static bool run_for(uint64_t duration_ns)
{
	struct rdma_ucm_event_resp event;

	for (uint64_t end_ns = network.now_ns + duration_ns; network.now_ns < end_ns;) {
		uint64_t deadline_ns = end_ns;

		for (unsigned i = 0; i < 2; i++) {
			deadline_ns =
				min_u64(deadline_ns, cm_advance(&hosts[i].cm, network.now_ns));
			if (cm_event_get(&hosts[i].channel, &event) < 0)
				continue;
			histories[i] = histories[i] << 4 | event.event;
			last_status = (int)event.status;
			ids[i] = table_get(&hosts[i].cm.ids, event.id);
			return true;
		}

		struct parcel *parcel = network_wait(&network, deadline_ns);

		if (parcel) {
			cm_advance(&hosts[parcel->to].cm, network.now_ns);
			deliver(&hosts[!parcel->to].gid, parcel->to, parcel->bytes);
		}
		free(parcel);
	}
	return false;
}

static void await(unsigned host, enum cm_event_type type)
{
	while ((histories[host] & 0xf) != type)
		assert_true(run_for(200 * NS_PER_S));
}

static void accept_on(unsigned host)
{
	struct cm *cm = &hosts[host].cm;

	assert_int_equal(
		cm->protocol->accept(
			cm, ids[host],
			&(struct rdma_ucm_accept){ 1, { .qp_num = 200, .valid = (uint8_t)host } }),
		0);
}

static void finish(void)
{
	network.loss = 100;
	while (run_for(200 * NS_PER_S))
		continue;
	cm_host_fini(&hosts[0]);
	cm_host_fini(&hosts[1]);
}

static void spoil_network(void)
{
	network.loss = network.duplication = network.reordering = 20;
	network.delay_ns = 10 * NS_PER_MS;
}

static void establish(uint64_t hesitation_ns)
{
	cm_host_connect(&hosts[0], &hosts[1].gid, false);
	await(1, CM_EVENT_CONNECT_REQUEST);
	assert_false(run_for(hesitation_ns));
	accept_on(1);
	await(0, CM_EVENT_CONNECT_RESPONSE);
	assert_true(ids[0]->remote_qpn == 200 && ids[0]->remote_psn == ids[1]->psn);
	assert_false(run_for(hesitation_ns));
	accept_on(0);
	await(1, CM_EVENT_ESTABLISHED);
}

TEST(a_connection_comes_and_goes_once_whatever_the_network_does)
{
	uint32_t requests_for_time = 0;

	for (uint64_t seed = 1; seed <= 200; seed++) {
		start(seed, false);
		spoil_network();
		establish(seed % 3 * 2 * NS_PER_S);
		for (unsigned i = 0; i < 2; i++)
			if (seed % 3 != i)
				hosts[i].cm.protocol->disconnect(&hosts[i].cm, ids[i]);
		while (run_for(200 * NS_PER_S))
			continue;
		assert_int_equal(histories[0], 0x5af);
		assert_int_equal(histories[1], 0x49af);
		requests_for_time += sent[CM_MRA];
		finish();
	}
	assert_true(requests_for_time > 100);
}

TEST(a_rejection_and_a_lookup_get_through_too)
{
	for (uint64_t seed = 1; seed <= 100; seed++) {
		bool is_datagram = seed % 2;

		start(seed, is_datagram);
		spoil_network();
		cm_host_connect(&hosts[0], &hosts[1].gid, is_datagram);
		await(1, CM_EVENT_CONNECT_REQUEST);
		/*
		 * A request that comes again after time-wait is a new one, and gets the same
		 * answer.
		 */
		while (!histories[0]) {
			if (ids[1]->state == CM_REQ_RECEIVED && is_datagram)
				accept_on(1);
			else if (ids[1]->state == CM_REQ_RECEIVED)
				cm_id_destroy(&hosts[1].cm, ids[1]);
			assert_true(run_for(200 * NS_PER_S));
		}
		assert_int_equal(histories[0],
				 is_datagram ? CM_EVENT_ESTABLISHED : CM_EVENT_REJECTED);
		assert_int_equal(last_status, is_datagram ? 0 : REJ_CONSUMER);
		finish();
	}
}

TEST(a_silent_host_is_unreachable_in_the_time_that_linux_takes)
{
	start(1, false);
	network.loss = 100;
	cm_host_connect(&hosts[0], &hosts[1].gid, false);
	await(0, CM_EVENT_UNREACHABLE);
	assert_int_equal(last_status, -ETIMEDOUT);
	assert_in_range(network.now_ns, 65 * NS_PER_S, 72 * NS_PER_S);
	finish();
}

TEST(a_slow_program_has_as_long_to_accept_as_linux_gives_it)
{
	start(1, false);
	establish(900 * NS_PER_S);
	finish();

	start(1, false);
	cm_host_connect(&hosts[0], &hosts[1].gid, false);
	await(1, CM_EVENT_CONNECT_REQUEST);
	assert_true(run_for(2000 * NS_PER_S));
	assert_int_equal(histories[0], CM_EVENT_UNREACHABLE);
	assert_in_range(network.now_ns, 1080 * NS_PER_S, 1120 * NS_PER_S);
	finish();
}

TEST(a_slow_program_of_the_same_host_has_as_long)
{
	start(1, false);

	struct cm_id *active = cm_host_connect(&hosts[1], &hosts[1].gid, false);

	await(1, CM_EVENT_CONNECT_REQUEST);
	assert_false(run_for(1080 * NS_PER_S));
	assert_int_equal(active->state, CM_REQ_SENT);
	await(1, CM_EVENT_UNREACHABLE);
	finish();
}

TEST(only_the_peer_can_end_a_connection)
{
	union ibv_gid stranger = gid_from_ipv4(htobe32(0xc0000209));
	uint8_t mad[MAD_BYTES];

	start(1, false);
	establish(0);
	for (unsigned flaw = 0; flaw <= 4; flaw++) {
		cm_mad_encode(&(struct cm_message){ CM_DREQ,
						    .local_id = ids[0]->local_id + (flaw == 0),
						    .remote_id = ids[1]->local_id ^
								 (flaw == 1 ? 1U << 20 : 0),
						    .qpn = 200U + (flaw == 2) },
			      mad);
		deliver(flaw == 3 ? &stranger : &hosts[0].gid, 1, mad);
		assert_int_equal(ids[1]->state, flaw < 4 ? CM_ESTABLISHED : CM_DISCONNECTED);
	}
	finish();
}

TEST(requests_that_nobody_reads_are_bounded_and_expire)
{
	uint8_t mad[MAD_BYTES];

	start(1, false);
	network.loss = 100;

	struct cm_message request = cm_host_connect(&hosts[0], &hosts[1].gid, false)->last_sent;

	for (request.local_id = 1; request.local_id <= 1500; request.local_id++) {
		cm_mad_encode(&request, mad);
		deliver(&hosts[0].gid, 1, mad);
		deliver(&hosts[0].gid, 1, mad);
	}
	assert_int_equal(hosts[1].cm.half_open, 1024);
	assert_int_equal(sent[CM_REJ], 2 * (1500 - 1024));
	cm_advance(&hosts[1].cm, network.now_ns + 70 * NS_PER_S);
	cm_advance(&hosts[1].cm, network.now_ns + 140 * NS_PER_S);
	assert_int_equal(sent[CM_REJ], 2 * (1500 - 1024) + 1024);
	network.now_ns = hosts[1].cm.now_ns;
	finish();
}

static uint64_t cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* The least of three tries, for a channel whose IDs each have an unread event. */
static uint64_t closing_ns(uint32_t count)
{
	uint64_t least_ns = NEVER;

	for (unsigned try = 0; try < 3; try++) {
		start(1, false);
		for (uint32_t i = 0; i < count; i++) {
			struct cm_id *id =
				cm_id_create(&hosts[0].cm, &hosts[0].channel, RDMA_PS_TCP, false);

			id->uid = 1;
			assert_non_null(cm_event_queue(id, CM_EVENT_DISCONNECTED, 0));
		}

		uint64_t start_ns = cpu_ns();

		cm_channel_fini(&hosts[0].cm, &hosts[0].channel);
		least_ns = min_u64(least_ns, cpu_ns() - start_ns);
		assert_true(list_empty(&hosts[0].channel.events));
		finish();
	}
	return least_ns;
}

TEST(closing_a_channel_does_not_take_the_square_of_its_ids)
{
	/* A hundred times the IDs, with room for the caches that they no longer fit. */
	assert_in_range(closing_ns(30000), 0, 2000 * closing_ns(300));
}

TEST(a_host_is_parting_while_its_disconnect_is_open)
{
	start(1, false);
	establish(0);
	assert_false(cm_is_parting(&hosts[0].cm));
	cm_id_destroy(&hosts[0].cm, ids[0]);
	network.loss = 100;
	assert_true(cm_is_parting(&hosts[0].cm));
	while (run_for(200 * NS_PER_S))
		continue;
	assert_false(cm_is_parting(&hosts[0].cm));
	finish();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_connection_comes_and_goes_once_whatever_the_network_does),
		cmocka_unit_test(a_rejection_and_a_lookup_get_through_too),
		cmocka_unit_test(a_silent_host_is_unreachable_in_the_time_that_linux_takes),
		cmocka_unit_test(a_slow_program_has_as_long_to_accept_as_linux_gives_it),
		cmocka_unit_test(a_slow_program_of_the_same_host_has_as_long),
		cmocka_unit_test(only_the_peer_can_end_a_connection),
		cmocka_unit_test(requests_that_nobody_reads_are_bounded_and_expire),
		cmocka_unit_test(closing_a_channel_does_not_take_the_square_of_its_ids),
		cmocka_unit_test(a_host_is_parting_while_its_disconnect_is_open),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
