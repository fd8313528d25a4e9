/* Two adapters in one process, driven by the test front end over shared memory. */
#include "../simulation/front.h"
#include "unit.h"

#include "hca/cq_setup.h"
#include "hca/qp_state.h"
#include "transport/shm/local.h"

#include <dlfcn.h>

#define BYTES 8192

static struct end {
	struct adapter *adapter;
	struct cq cq;
	struct mr mr;
	struct qp qp;
	_Alignas(uint64_t) uint8_t memory[BYTES];
} ends[2], *const a = &ends[0], *const b = &ends[1];

static void open_end(struct end *end)
{
	struct adapter *adapter = end->adapter ? end->adapter : front_add_adapter();
	struct qp_spec spec = { IBV_QPT_RC, &local_connected,	   &adapter->pd,       &end->cq,
				&end->cq,   .cap = { 4, 4, 1, 1 }, .signals_all = true };

	*end = (struct end){ adapter };
	adapter->event_count = adapter->notifications = 0;
	hca_lock(&adapter->hca);
	assert_int_equal(
		cq_init(&end->cq, &adapter->context, &(struct cq_spec){ 8, .has_events = true }),
		0);
	assert_int_equal(mr_init(&end->mr, &adapter->pd, (uintptr_t)end->memory, BYTES, 0,
				 IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS),
			 0);
	assert_int_equal(qp_init(&end->qp, &adapter->context, &spec), 0);
	hca_unlock(&adapter->hca);
	front_open_qp(&end->qp);
}

static void connect_end(struct end *own, const struct end *peer)
{
	front_connect_qp(&own->qp,
			 (struct ibv_qp_attr){ .path_mtu = IBV_MTU_1024,
					       .dest_qp_num = peer->qp.qpn,
					       .ah_attr.grh.dgid = qp_port(&peer->qp)->gids[0].gid,
					       .max_rd_atomic = 1,
					       .max_dest_rd_atomic = 1,
					       .timeout = 14,
					       .rnr_retry = 7 });
}

static int set_up(void **state)
{
	(void)state;
	open_end(a);
	open_end(b);
	connect_end(a, b);
	connect_end(b, a);
	for (size_t i = 0; i < BYTES; i++)
		a->memory[i] = (uint8_t)(i % 251);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	for (struct end *end = ends; end < ends + ARRAY_SIZE(ends); end++) {
		hca_lock(&end->adapter->hca);
		qp_fini(&end->qp);
		assert_int_equal(mr_fini(&end->mr), 0);
		cq_fini(&end->cq);
		hca_unlock(&end->adapter->hca);
	}
	return 0;
}

/* Regions start at address 0. */
static void post(struct end *end, struct request request, uint32_t length)
{
	request.sges = &(struct ibv_sge){ 0, length, end->mr.key };
	request.num_sge = 1;
	assert_int_equal(front_post(&end->qp, request), 0);
}

static void post_receive(struct end *end, uint64_t wr_id)
{
	struct ibv_recv_wr *bad,
		wr = { wr_id, NULL, &(struct ibv_sge){ 0, BYTES, end->mr.key }, 1 };

	assert_int_equal(qp_post_recv(&end->qp, &wr, &bad), 0);
}

static struct ibv_wc expect(struct end *end, uint64_t wr_id, enum ibv_wc_status status)
{
	struct ibv_wc wc;

	assert_int_equal(cq_poll(&end->cq, 1, &wc), 1);
	assert_int_equal(wc.wr_id, wr_id);
	assert_int_equal(wc.status, status);
	return wc;
}

TEST(needs_no_libibverbs)
{
	assert_null(dlsym(RTLD_DEFAULT, "ibv_open_device"));
}

TEST(send_completes_at_both_ends_and_notifies_only_the_armed_one)
{
	post_receive(b, 2);
	cq_arm(&b->cq, false);
	post(a, (struct request){ 1, .opcode = IBV_WR_SEND }, 5000);
	assert_memory_equal(b->memory, a->memory, 5000);
	front_serve(a->adapter);
	front_serve(b->adapter);
	assert_int_equal(a->adapter->notifications, 0);
	assert_int_equal(b->adapter->notifications, 1);
	expect(a, 1, IBV_WC_SUCCESS);
	assert_int_equal(expect(b, 2, IBV_WC_SUCCESS).byte_len, 5000);
}

TEST(send_waits_for_its_receive)
{
	struct ibv_wc wc;

	post(a, (struct request){ 1, .opcode = IBV_WR_SEND }, 8);
	assert_int_equal(cq_poll(&a->cq, 1, &wc), 0);
	post_receive(b, 2);
	while (!cq_poll(&a->cq, 1, &wc))
		front_serve(a->adapter);
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	expect(b, 2, IBV_WC_SUCCESS);
}

TEST(write_read_and_atomic_reach_the_others_memory)
{
	uint64_t before, after;

	post(a, (struct request){ 1, .opcode = IBV_WR_RDMA_WRITE, .remote = { 4096, b->mr.key } },
	     4096);
	expect(a, 1, IBV_WC_SUCCESS);
	post(b, (struct request){ 2, .opcode = IBV_WR_RDMA_READ, .remote = { 0, a->mr.key } },
	     4096);
	expect(b, 2, IBV_WC_SUCCESS);
	assert_memory_equal(b->memory, a->memory, 4096);
	assert_memory_equal(b->memory + 4096, a->memory, 4096);

	post(a,
	     (struct request){ 3, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
			       .remote = { 8, b->mr.key, .compare_add = 7 } },
	     8);
	expect(a, 3, IBV_WC_SUCCESS);
	memcpy(&before, a->memory, sizeof(before));
	memcpy(&after, b->memory + 8, sizeof(after));
	assert_memory_equal(&before, a->memory + 8, sizeof(before));
	assert_int_equal(after, before + 7);
}

TEST(key_of_one_adapter_means_nothing_to_the_other)
{
	post_receive(b, 2);
	post(a, (struct request){ 1, .opcode = IBV_WR_RDMA_WRITE, .remote = { 0, a->mr.key } }, 8);
	expect(a, 1, IBV_WC_REM_ACCESS_ERR);
	front_serve(b->adapter);
	expect(b, 2, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(a->adapter->event_count, 0);
	assert_int_equal(b->adapter->event_count, 1);
	assert_int_equal(b->adapter->events[0].type, IBV_EVENT_QP_ACCESS_ERR);
	assert_ptr_equal(b->adapter->events[0].object, &b->qp.object);
}

#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(needs_no_libibverbs),
		CONNECTED(send_completes_at_both_ends_and_notifies_only_the_armed_one),
		CONNECTED(send_waits_for_its_receive),
		CONNECTED(write_read_and_atomic_reach_the_others_memory),
		CONNECTED(key_of_one_adapter_means_nothing_to_the_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
