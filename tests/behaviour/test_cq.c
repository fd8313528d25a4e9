/* Completion queues, channels and events. */
#include "link.h"
#include "path.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

static void expect_cq_event(const struct link *link)
{
	struct ibv_cq *cq;
	void *context;

	assert_true(becomes_readable(link->channel->fd, PATIENCE_MS));
	assert_int_equal(ibv_get_cq_event(link->channel, &cq, &context), 0);
	assert_ptr_equal(cq, link->recv_cq);
	assert_ptr_equal(context, link->pd);
	ibv_ack_cq_events(cq, 1);
}

/* B sends one message, which has arrived when this returns. */
static void deliver_one(struct side *side, const struct link *link, unsigned flags)
{
	struct ibv_sge sge = slice(link, 0, 8);
	struct ibv_send_wr wr = request(link, IBV_WR_SEND, &sge, link->peer.memory);

	if (side->is_a)
		post_receive(link, 1, sge);
	meet(side);
	if (!side->is_a) {
		wr.send_flags |= flags;
		post(link, &wr);
		expect_completion(link->send_cq, 0, IBV_WC_SUCCESS);
		await_delivery(link);
	}
	meet(side);
}

PAIR_TEST(cq_gives_one_event_for_each_arming)
{
	struct link link = link_up(side, (struct shape){ .channel = true });

	deliver_one(side, &link, 0);
	/* A ConnectX gives an event at once for what has not been polled. */
	if (on_mlx5() && side->is_a)
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	assert_int_equal(ibv_req_notify_cq(link.recv_cq, 0), 0);
	assert_false(becomes_readable(link.channel->fd, 20));
	deliver_one(side, &link, 0);
	if (side->is_a)
		expect_cq_event(&link);
	/* Nor does a completion that has had its event get another. */
	assert_int_equal(ibv_req_notify_cq(link.recv_cq, 0), 0);
	assert_false(becomes_readable(link.channel->fd, 20));
	deliver_one(side, &link, 0);
	if (side->is_a)
		expect_cq_event(&link);
	deliver_one(side, &link, 0);
	assert_false(becomes_readable(link.channel->fd, 20));
}

PAIR_TEST(cq_armed_for_solicited_ignores_the_rest_but_not_errors)
{
	struct link link = link_up(side, (struct shape){ .channel = true });

	assert_int_equal(ibv_req_notify_cq(link.recv_cq, 1), 0);
	deliver_one(side, &link, 0);
	assert_false(becomes_readable(link.channel->fd, 20));
	deliver_one(side, &link, IBV_SEND_SOLICITED);
	if (side->is_a)
		expect_cq_event(&link);
	assert_int_equal(ibv_req_notify_cq(link.recv_cq, 1), 0);
	post_receive(&link, 2, slice(&link, 0, 8));
	meet(side);
	assert_int_equal(move_to(link.qp, IBV_QPS_ERR), 0);
	expect_cq_event(&link);
}

PAIR_TEST(cq_events_are_never_lost_in_a_ping_pong)
{
	struct link link = link_up(side, (struct shape){ .channel = true });
	struct ibv_wc wc;

	for (uint64_t turn = 0; turn < 3000; turn++) {
		post_receive(&link, turn, slice(&link, 0, 8));
		pace(side);
		if (side->is_a)
			assert_int_equal(send_slice(&link, 8, 8), IBV_WC_SUCCESS);
		for (;;) {
			assert_int_equal(ibv_req_notify_cq(link.recv_cq, 0), 0);
			if (ibv_poll_cq(link.recv_cq, 1, &wc))
				break;
			expect_cq_event(&link);
		}
		assert_int_equal(wc.wr_id, turn);
		if (!side->is_a)
			assert_int_equal(send_slice(&link, 8, 8), IBV_WC_SUCCESS);
	}
}

static struct link loopback_with_an_event(void)
{
	struct link link = link_create((struct shape){ .channel = true });

	link_connect_to(&link, &link.own);
	assert_int_equal(ibv_req_notify_cq(link.recv_cq, 0), 0);
	post_receive(&link, 1, slice(&link, 0, 8));
	assert_int_equal(send_slice(&link, 0, 8), IBV_WC_SUCCESS);
	assert_true(becomes_readable(link.channel->fd, PATIENCE_MS));
	return link;
}

SOLO_TEST(cq_wakes_a_thread_that_would_sleep_on_unpolled_completions)
{
	struct link link = loopback_with_an_event();
	struct ibv_cq *cq;
	void *context;

	expect_cq_event(&link);
	assert_int_equal(ibv_req_notify_cq(link.recv_cq, 0), 0);
	assert_int_equal(ibv_get_cq_event(link.channel, &cq, &context), 0);
	assert_ptr_equal(cq, link.recv_cq);
}

static void ignore(int number)
{
	(void)number;
}

SOLO_TEST(cq_destroy_takes_its_events_and_the_channel_acts_as_a_descriptor)
{
	struct link link = loopback_with_an_event();
	struct itimerval often = { { 0, 5000 }, { 0, 5000 } };
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(ibv_destroy_comp_channel(link.channel), EBUSY);
	assert_int_equal(ibv_destroy_cq(link.recv_cq), EBUSY);
	link_destroy_qp(&link);
	assert_int_equal(ibv_destroy_cq(link.recv_cq), 0);
	assert_false(becomes_readable(link.channel->fd, 0));

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	assert_int_equal(ibv_get_cq_event(link.channel, &cq, &context), -1);
	assert_int_equal(errno, EINTR);
	fcntl(link.channel->fd, F_SETFL, O_NONBLOCK);
	assert_int_equal(ibv_get_cq_event(link.channel, &cq, &context), -1);
	assert_int_equal(errno, EAGAIN);
}

static _Atomic bool acknowledged;

static void *acknowledge_later(void *cq)
{
	usleep(20000);
	acknowledged = true;
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

SOLO_TEST(cq_destroy_waits_for_the_acknowledgement)
{
	struct link link = loopback_with_an_event();
	struct ibv_cq *cq;
	pthread_t thread;
	void *context;

	assert_int_equal(ibv_get_cq_event(link.channel, &cq, &context), 0);
	link_destroy_qp(&link);
	assert_int_equal(pthread_create(&thread, NULL, acknowledge_later, cq), 0);
	assert_int_equal(ibv_destroy_cq(cq), 0);
	assert_true(acknowledged);
}

PAIR_TEST(cq_overrun_is_an_error_of_the_cq_and_its_queue_pairs)
{
	struct link link = link_up(side, (struct shape){ .cqe = 4 });
	struct ibv_sge sge = slice(&link, 0, 8);
	struct ibv_send_wr wr = request(&link, IBV_WR_SEND, &sge, link.peer.memory);
	struct ibv_wc wc[16];
	int capacity = link.recv_cq->cqe + on_mlx5();

	for (int i = 0; i < capacity; i++)
		deliver_one(side, &link, 0);
	assert_false(becomes_readable(link.context->async_fd, 10));
	post_receive(&link, 1, sge);
	meet(side);
	if (!side->is_a) {
		post(&link, &wr);
		return;
	}
	assert_ptr_equal(expect_event(&link, IBV_EVENT_CQ_ERR).element.cq, link.recv_cq);
	expect_event(&link, IBV_EVENT_QP_FATAL);
	assert_int_equal(state_of(link.qp), IBV_QPS_ERR);
	assert_int_equal(ibv_poll_cq(link.recv_cq, 16, wc), capacity);
	assert_true(ibv_poll_cq(link.recv_cq, 16, wc) < on_mlx5());
}

PAIR_TEST(cq_resize_keeps_its_completions)
{
	struct link link = link_up(side, (struct shape){ .cqe = 7 });

	for (int i = 0; i < 5; i++)
		deliver_one(side, &link, 0);
	assert_int_equal(ibv_resize_cq(link.recv_cq, 3), side->is_a ? EINVAL : 0);
	assert_int_equal(ibv_resize_cq(link.recv_cq, 40), 0);
	assert_true(link.recv_cq->cqe >= 40);
	for (int i = 0; i < 35; i++)
		deliver_one(side, &link, 0);
	for (int i = 0; side->is_a && i < 40; i++)
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	expect_empty(link.recv_cq);
}

PAIR_TEST(cq_resizes_between_polls_take_none_of_its_room)
{
	struct link link = link_up(side, (struct shape){ .cqe = 7 });

	for (int i = 0; i < 3; i++)
		deliver_one(side, &link, 0);
	for (int i = 0; i < 100; i++)
		assert_int_equal(ibv_resize_cq(link.recv_cq, i % 2 ? 7 : 15), 0);
	assert_int_equal(ibv_resize_cq(link.recv_cq, 1), side->is_a ? EINVAL : 0);
	for (int i = 0; i < 4; i++)
		deliver_one(side, &link, 0);
	for (int i = 0; side->is_a && i < 7; i++)
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	expect_empty(link.recv_cq);
}

SOLO_TEST(cq_extended_polling_allows_posting_meanwhile)
{
	struct link link = link_create((struct shape){ 0 });
	struct ibv_cq_init_attr_ex attr = { .cqe = 16, .wc_flags = IBV_WC_STANDARD_FLAGS };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(link.context, &attr);
	struct ibv_sge sge = slice(&link, 0, 24);
	struct ibv_send_wr wr = request(&link, IBV_WR_RDMA_WRITE_WITH_IMM, &sge, link.own.memory);

	link.send_cq = link.recv_cq = ibv_cq_ex_to_cq(cq);
	link.qp = link_new_qp(&link);
	link_to_init(&link);
	link_connect_to(&link, &link.own);
	assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), ENOENT);
	post_receive(&link, 5, slice(&link, 100, 100));
	wr.imm_data = 6;
	post(&link, &wr);

	uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	int ret, writes = 0, receives = 0;

	while ((ret = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 })) &&
	       now_ms() < deadline_ms)
		continue;
	for (; writes + receives < 3 && now_ms() < deadline_ms; ret = ibv_next_poll(cq)) {
		if (ret || ibv_wc_read_opcode(cq) == IBV_WC_RDMA_WRITE) {
			writes += !ret;
			continue;
		}
		wr = request(&link, IBV_WR_RDMA_WRITE, &sge, link.own.memory);
		post(&link, &wr);
		assert_int_equal(cq->wr_id, 5);
		assert_int_equal(ibv_wc_read_byte_len(cq), 24);
		assert_int_equal(ibv_wc_read_imm_data(cq), 6);
		assert_int_equal(ibv_wc_read_qp_num(cq), link.peer.qpn);
		receives++;
	}
	assert_true(writes == 2 && receives == 1 && ret == ENOENT);
	ibv_end_poll(cq);
}

/* An adapter goes on working while a batch is open, and so lets a program poll inside one. */
PAIR_TEST(cq_can_be_polled_inside_a_batch_of_wr_calls)
{
	struct link link = link_up(side, (struct shape){ .extended = true });
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(link.qp);

	post_receive(&link, 1, slice(&link, 0, 8));
	if (side->is_a)
		ibv_wr_start(qp);
	meet(side);
	if (!side->is_a) {
		assert_int_equal(send_slice(&link, 8, 8), IBV_WC_SUCCESS);
		return;
	}
	expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	ibv_wr_abort(qp);
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { IBV_VALUES_MASK_RAW_CLOCK };

	assert_int_equal(ibv_query_rt_values_ex(context, &values), 0);
	return (uint64_t)values.raw_clock.tv_nsec;
}

PAIR_TEST(cq_timestamps_say_when_a_message_came_and_not_when_it_was_polled)
{
	struct link link = link_create((struct shape){ 0 });
	struct ibv_cq_ex *cq = ibv_create_cq_ex(
		link.context,
		&(struct ibv_cq_init_attr_ex){
			8, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
				       IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK |
				       IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_FLOW_TAG });
	uint64_t before = device_clock(link.context);
	time_t wall_before = time(NULL);

	link.recv_cq = ibv_cq_ex_to_cq(cq);
	link_renew_qp(&link);
	post_receive(&link, 1, slice(&link, 0, 8));
	link_connect_sides(side, &link);
	assert_int_equal(send_slice(&link, 8, 8), 0);
	meet(side);

	uint64_t after = device_clock(link.context);

	assert_true(!ibv_resize_cq(link.recv_cq, 100) &&
		    !ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	assert_in_range(ibv_wc_read_completion_ts(cq), before, after);
	assert_in_range(ibv_wc_read_completion_wallclock_ns(cq) / 1000000000, wall_before,
			time(NULL) + 1);
	/* A ConnectX has the QP number where a frame has its tag. */
	assert_true(!ibv_wc_read_cvlan(cq) && (on_mlx5() || !ibv_wc_read_flow_tag(cq)));
	ibv_end_poll(cq);
}

PAIR_TEST(cq_moderation_holds_an_event_for_its_count_or_its_period)
{
	struct link link = link_up(side, (struct shape){ .channel = true });
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(
		ibv_modify_cq(link.recv_cq,
			      &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE, { 3, 60000 } }),
		0);
	for (uint64_t messages = 3; messages > 1; messages--) {
		uint64_t start_ms = now_ms();

		for (uint64_t i = 0; i < messages; i++)
			post_receive(&link, i, slice(&link, 0, 8));
		assert_int_equal(ibv_req_notify_cq(link.recv_cq, 0), 0);
		meet(side);
		for (uint64_t i = 0; i < messages; i++)
			assert_int_equal(send_slice(&link, 8, 8), 0);
		assert_int_equal(ibv_get_cq_event(link.channel, &cq, &context), 0);
		ibv_ack_cq_events(cq, 1);
		assert_true(messages == 3 || now_ms() - start_ms >= 59);
		for (uint64_t i = 0; i < messages; i++)
			expect_completion(cq, i, IBV_WC_SUCCESS);
		meet(side);
	}
}

struct bystander {
	struct ibv_comp_channel *channel;
	pthread_t thread;
	_Atomic int stat_fd;
};

static void *wait_in_vain(void *argument)
{
	struct bystander *bystander = argument;
	struct ibv_comp_channel *channel = bystander->channel;
	struct ibv_cq *cq;
	void *context;

	bystander->stat_fd = open("/proc/thread-self/stat", O_RDONLY);
	ibv_get_cq_event(channel, &cq, &context);
	return NULL;
}

static void start_bystander(struct bystander *bystander, struct ibv_context *context)
{
	char stat[128] = "";

	*bystander = (struct bystander){ ibv_create_comp_channel(context), .stat_fd = -1 };
	assert_non_null(bystander->channel);
	assert_int_equal(pthread_create(&bystander->thread, NULL, wait_in_vain, bystander), 0);
	while (pread(bystander->stat_fd, stat, sizeof(stat) - 1, 0) < 0 || !strstr(stat, ") S "))
		usleep(100);
}

/* Programs such as rping destroy a channel on which a thread of theirs still waits. */
PAIR_TEST(cq_event_reaches_its_own_waiter_and_the_others_stay_until_cancelled)
{
	struct link link = link_up(side, (struct shape){ .channel = true });
	struct bystander bystanders[64];
	struct ibv_cq *cq;
	void *result;

	for (int i = 0; i < 64; i++)
		start_bystander(&bystanders[i], link.context);
	for (int i = 0; i < 32; i++)
		assert_int_equal(ibv_destroy_comp_channel(bystanders[i].channel), 0);
	post_receive(&link, 1, slice(&link, 8, 8));
	assert_int_equal(ibv_req_notify_cq(link.recv_cq, 0), 0);
	meet(side);
	for (int turn = side->is_a; turn < 200 + side->is_a; turn++) {
		if (turn % 2) {
			assert_int_equal(send_slice(&link, 0, 8), IBV_WC_SUCCESS);
			continue;
		}
		assert_int_equal(ibv_get_cq_event(link.channel, &cq, &result), 0);
		assert_ptr_equal(cq, link.recv_cq);
		ibv_ack_cq_events(cq, 1);
		expect_completion(cq, 1, IBV_WC_SUCCESS);
		post_receive(&link, 1, slice(&link, 8, 8));
		assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
	}
	meet(side);
	for (int i = 0; i < 64; i++) {
		pthread_cancel(bystanders[i].thread);
		pthread_join(bystanders[i].thread, &result);
		assert_ptr_equal(result, PTHREAD_CANCELED);
	}
}
