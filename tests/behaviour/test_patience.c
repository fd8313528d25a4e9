/* Good requests succeed however busy the link is, and whatever their receiver is doing. */
#include "link.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

/* What programs commonly set, with which a request fails after half a second. */
#define USUAL_TIMEOUT 14
#define USUAL_PATIENCE_MS 537

/* More queue pairs on the CQs and the region of `model`. */
static struct link *link_crowd(struct side *side, const struct link *model, size_t count)
{
	struct link *crowd = calloc(count, sizeof(*crowd));

	for (size_t i = 0; i < count; i++) {
		crowd[i] = *model;
		crowd[i].shape.depth = 2;
		crowd[i].qp = link_new_qp(&crowd[i]);
		link_to_init(&crowd[i]);
		link_connect_sides(side, &crowd[i]);
	}
	return crowd;
}

static void post_one(const struct link *link, enum ibv_wr_opcode opcode, size_t bytes)
{
	struct ibv_sge sge = slice(link, 0, bytes);
	struct ibv_send_wr wr = request(link, opcode, &sge, link->peer.memory);

	post(link, &wr);
}

static void expect_successes(struct ibv_cq *cq, size_t count)
{
	while (count--)
		expect_completion(cq, 0, IBV_WC_SUCCESS);
}

PAIR_TEST(patience_many_queue_pairs_that_send_at_once_all_finish)
{
	size_t count = is_iwarp() ? 50 : 1000, bytes = 128 * KIB;
	struct link link = link_up(
		side, (struct shape){ .bytes = bytes, .depth = 1000, .timeout = USUAL_TIMEOUT });
	struct link *crowd = link_crowd(side, &link, count);

	for (size_t i = 0; i < count; i++) {
		post_one(&crowd[i], IBV_WR_RDMA_WRITE, bytes);
		post_one(&crowd[i], IBV_WR_RDMA_READ, bytes / 2);
	}
	expect_successes(link.send_cq, 2 * count);
	meet(side);
	free(crowd);
}

static void starve_a_crowd(struct side *side, bool has_srq)
{
	needs_infiniband("RNR retries");

	enum { CROWD = 500, ROUND_TRIPS = 500 };
	struct shape shape = { .depth = CROWD, .timeout = USUAL_TIMEOUT, .srq = has_srq };
	struct link healthy = link_up(side, (struct shape){ .timeout = USUAL_TIMEOUT });
	struct link link = link_up(side, shape), *crowd = link_crowd(side, &link, CROWD);

	for (size_t i = 0; side->is_a && i < CROWD; i++)
		post_one(&crowd[i], IBV_WR_SEND, 8 * KIB);
	for (int i = 0; i < ROUND_TRIPS; i++) {
		post_receive(&healthy, 0, slice(&healthy, 0, 8));
		assert_int_equal(send_slice(&healthy, 8, 8), IBV_WC_SUCCESS);
		expect_successes(healthy.recv_cq, 1);
	}
	expect_empty(link.send_cq);
	meet(side);
	for (size_t i = 0; !side->is_a && i < CROWD; i++)
		post_receive(&crowd[i], 0, slice(&link, 0, 8 * KIB));
	expect_successes(side->is_a ? link.send_cq : link.recv_cq, CROWD);
	meet(side);
	free(crowd);
}

PAIR_TEST(patience_sends_that_wait_for_receives_hold_up_no_others)
{
	starve_a_crowd(side, false);
}

PAIR_TEST(patience_sends_that_wait_for_one_shared_queue_all_get_a_receive)
{
	starve_a_crowd(side, true);
}

/* The write is longer than a socket holds, and no try may be spent on an RNR NAK. */
PAIR_TEST(patience_stopped_receiver_fails_no_request)
{
	struct link link = link_up(
		side, (struct shape){ .bytes = 16 * MIB, .timeout = 8, .limits_rnr = true });

	fill(link.buffer, 16 * MIB, side->is_a);
	post_receive(&link, 0, slice(&link, 0, 64));
	meet(side);
	if (side->is_a) {
		stop_b(side);
		post_one(&link, IBV_WR_SEND, 64);
		post_one(&link, IBV_WR_RDMA_WRITE, 16 * MIB);
		post_one(&link, IBV_WR_RDMA_READ, 8);
		usleep(USUAL_PATIENCE_MS * 1000);
		continue_b(side);
		expect_successes(link.send_cq, 3);
	}
	meet(side);
	if (!side->is_a)
		expect_successes(link.recv_cq, 1);
	check_filled(link.buffer, 16 * MIB, true);
}

static pid_t find_manager(void)
{
	struct sockaddr_un address = { AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct ucred manager;
	socklen_t size = sizeof(manager);

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/control", getenv("SOFTHCA_DIR"));
	assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	assert_int_equal(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &manager, &size), 0);
	close(fd);
	return manager.pid;
}

PAIR_TEST(patience_first_requests_of_a_connection_need_no_manager)
{
	struct link link = link_up(side, (struct shape){ 0 });
	pid_t manager = side->is_a ? find_manager() : 0;

	post_receive(&link, 0, slice(&link, 0, 8));
	assert_true(!manager || !kill(manager, SIGSTOP));
	meet(side);

	enum ibv_wc_status sent = send_slice(&link, 8, 8);
	enum ibv_wc_status read =
		perform(&link, IBV_WR_RDMA_READ, slice(&link, 8, 8), link.peer.memory);

	meet(side);
	assert_true(!manager || !kill(manager, SIGCONT));
	assert_int_equal(sent | read, IBV_WC_SUCCESS);
}

static void converse_and_vanish(void *argument)
{
	struct side *side = argument;
	struct link link = link_up(side, (struct shape){ .timeout = USUAL_TIMEOUT });

	/* Answers that follow at once come to carry the acknowledgements. */
	for (int i = 0; i < 60; i++)
		post_receive(&link, 0, slice(&link, 0, 8));
	meet(side);
	for (int i = 0; i < 50; i++) {
		if (side->is_a)
			post_one(&link, IBV_WR_SEND, 8);
		expect_successes(link.recv_cq, 1);
		if (!side->is_a)
			post_one(&link, IBV_WR_SEND, 8);
		expect_successes(link.send_cq, 1);
	}
	if (!side->is_a) {
		expect_successes(link.recv_cq, 1);
		_exit(0);
	}
	post_one(&link, IBV_WR_SEND, 8);
	expect_successes(link.send_cq, 1);
}

PAIR_TEST(patience_receiver_that_exits_at_its_completion_has_acknowledged_it)
{
	for (int round = 0; round < 10; round++)
		if (side->is_a)
			converse_and_vanish(side);
		else
			in_child(converse_and_vanish, side);
	meet(side);
}

PAIR_TEST(patience_request_before_a_bad_one_completes_without_its_region_or_a_timeout)
{
	struct link link = link_up(side, (struct shape){ .never_times_out = true });

	if (side->is_a) {
		struct ibv_mr *source = register_memory(&link, new_pages(PAGE), PAGE, 0);
		struct ibv_sge good = { (uintptr_t)source->addr, 64, source->lkey }, bad = good;
		struct ibv_send_wr first =
			request(&link, IBV_WR_RDMA_WRITE, &good, link.peer.memory);
		struct ibv_send_wr second =
			request(&link, IBV_WR_RDMA_WRITE, &bad, link.peer.memory);

		await_delivery(&link); /* iWARP's passive side sends nothing until it has heard */
		bad.lkey ^= 0x5a00;
		first.next = &second;
		second.wr_id = 1;
		post(&link, &first);
		assert_int_equal(ibv_dereg_mr(source), 0);
		expect_completion(link.send_cq, 0, IBV_WC_SUCCESS);
		expect_completion(link.send_cq, 1, IBV_WC_LOC_PROT_ERR);
	}
	meet(side);
}
