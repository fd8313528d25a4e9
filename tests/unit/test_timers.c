/* The timers of send queues, and those of the CM on a fake clock. */
#include "unit.h"

#include "hca/sq.h"
#include "manager/cm/cm_private.h"
#include "manager/settings.h"
#include "util/os.h"

TEST(codes_are_those_of_the_specification)
{
	static const unsigned rnr_us[][2] = { { 0, 655360 }, { 1, 10 },	    { 2, 20 },
					      { 3, 30 },     { 5, 60 },	    { 12, 640 },
					      { 13, 960 },   { 31, 491520 } };

	for (size_t i = 0; i < ARRAY_SIZE(rnr_us); i++)
		assert_int_equal(sq_rnr_delay_ns((uint8_t)rnr_us[i][0]), rnr_us[i][1] * NS_PER_US);
	assert_int_equal(sq_ack_timeout_ns(14), 67108864);
	assert_int_equal(sq_ack_timeout_ns(0), NEVER);
}

static struct fabric fabric;
static struct cm cm;

static void count_nothing(struct cm_channel *channel, int change)
{
	(void)channel, (void)change;
}

static struct rdma_ucm_event_resp last_event(struct cm_channel *channel)
{
	struct rdma_ucm_event_resp event = { .event = UINT32_MAX };

	while (cm_event_get(channel, &event) > 0)
		continue;
	return event;
}

TEST(a_request_that_nobody_answers_times_out)
{
	union ip_address address = { .in = { AF_INET, 7, { htobe32(INADDR_LOOPBACK) } } },
			 none = { 0 };
	struct cm_channel server, client;

	settings_build_fabric(&(struct fabric_settings){ "test", 1, 1, MEMORY_AUTO }, &fabric);
	cm_init(&cm, &fabric, 1);
	cm_channel_init(&cm, &server, count_nothing);
	cm_channel_init(&cm, &client, count_nothing);

	struct cm_id *listener = cm_id_create(&cm, &server, RDMA_PS_TCP, false);
	struct cm_id *active = cm_id_create(&cm, &client, RDMA_PS_TCP, false);

	listener->uid = active->uid = 1;
	assert_int_equal(cm_bind(&cm, listener, &address, true), 0);
	assert_int_equal(cm_listen(&cm, listener), 0);
	assert_int_equal(cm_resolve_address(&cm, active, &none, &address, 0), 0);
	active->state = CM_ROUTE_RESOLVED;
	assert_int_equal(
		cm.protocol->connect(&cm, active, &(struct rdma_ucm_conn_param){ .valid = 1 }), 0);
	cm_deliver_local(&cm);

	struct cm_id *passive = table_get(&cm.ids, last_event(&server).id);
	uint64_t deadline_ns = cm_advance(&cm, 0), now_ns = 0;

	/* Linux has 16 tries, and after an MRA waits 69 s for each. */
	while (deadline_ns != NEVER) {
		assert_int_equal(cm_advance(&cm, deadline_ns - 1), deadline_ns);
		assert_int_not_equal(last_event(&client).event, CM_EVENT_UNREACHABLE);
		deadline_ns = cm_advance(&cm, now_ns = deadline_ns);
	}
	assert_in_range(now_ns, NS_PER_S * 16 * 68, NS_PER_S * 16 * 70);
	assert_int_equal(last_event(&client).event, CM_EVENT_UNREACHABLE);
	assert_int_equal(
		cm.protocol->accept(&cm, passive, &(struct rdma_ucm_accept){ 2, { .valid = 1 } }),
		-EINVAL);
	cm_channel_fini(&cm, &server);
	cm_channel_fini(&cm, &client);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(codes_are_those_of_the_specification),
		cmocka_unit_test(a_request_that_nobody_answers_times_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
