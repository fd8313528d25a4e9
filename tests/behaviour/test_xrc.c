/* XRC. Side A sends, and side B has the receive queue pair. */
#include "link.h"
#include "path.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

/* `link.qp` is the send or the receive queue pair, and `link.srq` is an XRC SRQ. */
struct xrc {
	struct link link;
	struct ibv_xrcd *xrcd;
	uint32_t own_srqn, peer_srqn;
};

static struct ibv_xrcd *open_domain(struct ibv_context *context, int fd, int flags)
{
	return ibv_open_xrcd(
		context, &(struct ibv_xrcd_init_attr){
				 IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags });
}

static struct xrc xrc_create(int file)
{
	needs_infiniband("XRC");

	struct xrc xrc = { link_create((struct shape){ 0 }) };
	struct link *link = &xrc.link;

	link_destroy_qp(link);
	xrc.xrcd = open_domain(link->context, file, O_CREAT);
	link->srq = ibv_create_srq_ex(link->context,
				      &(struct ibv_srq_init_attr_ex){
					      NULL,
					      { 16, 1 },
					      IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
						      IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
					      IBV_SRQT_XRC,
					      link->pd,
					      xrc.xrcd,
					      link->recv_cq });
	assert_non_null(link->srq);
	assert_int_equal(ibv_get_srq_num(link->srq, &xrc.own_srqn), 0);
	return xrc;
}

static void add_qp(struct xrc *xrc, enum ibv_qp_type type)
{
	struct link *link = &xrc->link;

	link->shape.type = type;
	link->qp = ibv_create_qp_ex(
		link->context,
		&(struct ibv_qp_init_attr_ex){ .send_cq = link->send_cq,
					       .cap = { 16, 0, 1 },
					       .qp_type = type,
					       .comp_mask = type == IBV_QPT_XRC_SEND
								    ? IBV_QP_INIT_ATTR_PD
								    : IBV_QP_INIT_ATTR_XRCD,
					       .pd = link->pd,
					       .xrcd = xrc->xrcd });
	assert_non_null(link->qp);
	link_to_init(link);
}

/* Both sides open one domain, by a file that they inherit. */
static int shared_file;

__attribute__((constructor)) static void make_shared_file(void)
{
	shared_file = memfd_create("xrc", 0);
}

static struct xrc xrc_up(struct side *side)
{
	struct xrc xrc = xrc_create(shared_file);

	add_qp(&xrc, side->is_a ? IBV_QPT_XRC_SEND : IBV_QPT_XRC_RECV);
	link_connect_sides(side, &xrc.link);
	xrc.peer_srqn = (uint32_t)exchange_number(side, xrc.own_srqn);
	return xrc;
}

static enum ibv_wc_status perform_on(const struct link *link, uint32_t srqn,
				     enum ibv_wr_opcode opcode, struct ibv_sge sge,
				     struct target target)
{
	struct ibv_send_wr wr = request(link, opcode, &sge, target);

	wr.qp_type.xrc.remote_srqn = srqn;
	post(link, &wr);
	return next_completion(link->send_cq).status;
}

static void check_every_operation(const struct link *link, uint32_t srqn, struct target memory)
{
	uint64_t original;

	fill(link->buffer, 9000, 1);
	assert_int_equal(perform_on(link, srqn, IBV_WR_SEND, slice(link, 0, 9000), memory), 0);
	assert_int_equal(perform_on(link, srqn, IBV_WR_RDMA_WRITE_WITH_IMM, slice(link, 0, 9000),
				    offset_by(memory, 16384)),
			 0);
	assert_int_equal(perform_on(link, srqn, IBV_WR_RDMA_READ, slice(link, 32768, 9000),
				    offset_by(memory, 16384)),
			 0);
	check_filled(link->buffer + 32768, 9000, 1);
	for (uint64_t turn = 0; turn < 2; turn++) {
		assert_int_equal(perform_on(link, srqn, IBV_WR_ATOMIC_FETCH_AND_ADD,
					    slice(link, 49152, 8), offset_by(memory, 60000)),
				 0);
		memcpy(&original, link->buffer + 49152, sizeof(original));
		assert_int_equal(original, turn);
	}
}

static void expect_both_messages(const struct link *link, uint32_t qpn)
{
	for (uint64_t number = 0; number < 2; number++) {
		struct ibv_wc wc = expect_completion(link->recv_cq, number, IBV_WC_SUCCESS);

		assert_true(wc.qp_num == qpn && wc.byte_len == 9000);
		assert_int_equal(wc.opcode, number ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	}
	check_filled(link->buffer + 16384, 9000, 1);
}

static void post_two(const struct link *link)
{
	post_receive(link, 0, slice(link, 0, 10000));
	post_receive(link, 1, slice(link, 0, 0));
}

PAIR_TEST(xrc_reaches_the_srqs_of_several_processes_by_one_connection)
{
	struct xrc xrc = xrc_up(side);
	struct link *link = &xrc.link;

	post_two(link);
	if (!side->is_a)
		assert_int_equal(ibv_modify_srq(link->srq, &(struct ibv_srq_attr){ .srq_limit = 2 },
						IBV_SRQ_LIMIT),
				 0);
	meet(side);
	if (side->is_a) {
		check_every_operation(link, xrc.peer_srqn, link->peer.memory);
		check_every_operation(link, xrc.own_srqn, link->own.memory);
	} else {
		assert_ptr_equal(expect_event(link, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq,
				 link->srq);
	}
	expect_both_messages(link, side->is_a ? link->peer.qpn : link->own.qpn);
	check_filled(link->buffer, 9000, 1);
}

PAIR_TEST(xrc_refuses_an_srq_of_another_domain_and_tells_every_handle)
{
	struct xrc xrc = xrc_up(side), other = xrc_create(-1);
	struct link *link = &xrc.link;

	if (side->is_a) {
		struct ibv_qp_open_attr attr = { IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
							 IBV_QP_OPEN_ATTR_TYPE,
						 link->peer.qpn, other.xrcd,
						 .qp_type = IBV_QPT_XRC_RECV };

		assert_true(!ibv_open_qp(other.link.context, &attr) && errno == EINVAL);
		attr.xrcd = xrc.xrcd;

		struct ibv_qp *opened = ibv_open_qp(link->context, &attr);

		post_two(&other.link);
		assert_int_equal(perform_on(link, other.own_srqn, IBV_WR_SEND, slice(link, 0, 8),
					    link->peer.memory),
				 IBV_WC_REM_INV_REQ_ERR);
		link->qp = opened;
	}
	assert_ptr_equal(expect_event(link, IBV_EVENT_QP_REQ_ERR).element.qp, link->qp);
	assert_int_equal(state_of(link->qp), IBV_QPS_ERR);
	expect_empty(other.link.recv_cq);
}

PAIR_TEST(xrc_read_beyond_the_region_fails_both_ends)
{
	struct xrc xrc = xrc_up(side);
	struct link *link = &xrc.link;

	if (side->is_a)
		assert_int_equal(perform_on(link, xrc.peer_srqn, IBV_WR_RDMA_READ,
					    slice(link, 0, 2),
					    offset_by(link->peer.memory, link->shape.bytes - 1)),
				 IBV_WC_REM_ACCESS_ERR);
	else
		expect_event(link, IBV_EVENT_QP_ACCESS_ERR);
	assert_int_equal(state_of(link->qp), IBV_QPS_ERR);
}

PAIR_TEST(xrc_atomic_write_needs_no_right_to_read)
{
	needs_default_model("atomic write");
	struct xrc xrc = xrc_up(side);
	struct link *link = &xrc.link;

	if (side->is_a)
		fill(link->buffer, 8, 1);
	else
		assert_int_equal(ibv_modify_qp(link->qp,
					       &(struct ibv_qp_attr){
						       IBV_QPS_RTS,
						       .qp_access_flags = IBV_ACCESS_REMOTE_WRITE },
					       IBV_QP_STATE | IBV_QP_ACCESS_FLAGS),
				 0);
	meet(side);
	if (side->is_a)
		assert_int_equal(perform_on(link, xrc.peer_srqn, IBV_WR_ATOMIC_WRITE,
					    slice(link, 0, 8), link->peer.memory),
				 IBV_WC_SUCCESS);
	meet(side);
	check_filled(link->buffer, 8, 1);
}

PAIR_TEST(xrc_receive_that_is_too_short_fails_the_connection_and_not_the_srq)
{
	struct xrc xrc = xrc_up(side);
	struct link *link = &xrc.link;

	for (int turn = 0; turn < 2; turn++) {
		if (!side->is_a)
			post_receive(link, 7, slice(link, 0, 3000));
		meet(side);
		if (side->is_a)
			assert_int_equal(perform_on(link, xrc.peer_srqn, IBV_WR_SEND,
						    slice(link, 0, turn ? 3000 : 3001),
						    link->peer.memory),
					 turn ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR);
		else
			expect_completion(link->recv_cq, 7,
					  turn ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR);
		link_reconnect(side, link);
	}
}

/* libmlx5 crashes there, as it frees a doorbell record that ibv_open_qp has not made. */
static bool can_close_handles(void)
{
	return !on_mlx5();
}

PAIR_TEST(xrc_receive_queue_pair_lasts_until_its_last_handle_goes)
{
	struct xrc xrc = xrc_create(shared_file), sender = side->is_a ? xrc_create(-1) : xrc;
	struct link *link = &xrc.link;

	if (!side->is_a)
		add_qp(&xrc, IBV_QPT_XRC_RECV);

	struct ibv_qp_open_attr attr = { IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						 IBV_QP_OPEN_ATTR_TYPE,
					 (uint32_t)exchange_number(side, link->own.qpn), xrc.xrcd,
					 .qp_type = IBV_QPT_XRC_RECV };

	if (side->is_a)
		assert_non_null(link->qp = ibv_open_qp(link->context, &attr));
	meet(side);
	if (!side->is_a)
		assert_int_equal(ibv_close_device(link->context), 0);
	meet(side);
	if (!side->is_a)
		return;
	link->shape.type = IBV_QPT_XRC_RECV;
	link->own.qpn = attr.qp_num;
	add_qp(&sender, IBV_QPT_XRC_SEND);
	link_connect_both(link, &sender.link);
	assert_int_equal(move_to(link->qp, IBV_QPS_INIT), EINVAL);
	post_two(link);
	check_every_operation(&sender.link, xrc.own_srqn, link->own.memory);
	expect_both_messages(link, attr.qp_num);
	if (!can_close_handles())
		return;
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; link->qp;
	     link->qp = ibv_open_qp(link->context, &attr)) {
		assert_true(!ibv_destroy_qp(link->qp) && now_ms() < deadline_ms);
		usleep(10000);
	}
}

PAIR_TEST(xrc_receive_queue_pair_outlives_its_process)
{
	struct xrc xrc = xrc_up(side);
	struct link *link = &xrc.link;
	struct ibv_qp_open_attr attr = { IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						 IBV_QP_OPEN_ATTR_TYPE,
					 link->peer.qpn, xrc.xrcd, .qp_type = IBV_QPT_XRC_RECV };

	if (!side->is_a)
		pause();

	struct ibv_qp *handles[] = { ibv_open_qp(link->context, &attr),
				     ibv_open_qp(link->context, &attr) };

	for (int turn = 0; turn < 2; turn++) {
		memset(link->buffer, 0, link->shape.bytes);
		post_two(link);
		if (turn)
			kill_b(side);
		check_every_operation(link, xrc.own_srqn, link->own.memory);
		expect_both_messages(link, attr.qp_num);
		assert_int_equal(state_of(handles[turn]), IBV_QPS_RTS);
	}
	assert_int_equal(move_to(handles[0], IBV_QPS_ERR), 0);
	assert_int_equal(state_of(handles[1]), IBV_QPS_ERR);
	if (!can_close_handles())
		return;
	assert_true(!ibv_destroy_qp(handles[0]) && !ibv_destroy_qp(handles[1]));
	assert_null(ibv_open_qp(link->context, &attr));
}

SOLO_TEST(xrc_domains_follow_their_files)
{
	struct xrc xrc = xrc_create(-1);
	struct ibv_context *context = xrc.link.context;
	int file = memfd_create("domain", 0);

	assert_null(open_domain(context, file, 0));
	assert_null(open_domain(context, -1, 0));

	struct ibv_xrcd *first = open_domain(context, file, O_CREAT | O_EXCL),
			*second = open_domain(context, file, 0);

	assert_true(first && second && !ibv_close_xrcd(first));
	assert_null(open_domain(context, file, O_CREAT | O_EXCL));
	assert_int_equal(ibv_close_xrcd(second), 0);
	assert_null(open_domain(context, file, 0));
	assert_int_equal(ibv_close_xrcd(xrc.xrcd), EBUSY);
	assert_int_equal(ibv_destroy_cq(xrc.link.recv_cq), EBUSY);
	assert_true(!ibv_destroy_srq(xrc.link.srq) && !ibv_close_xrcd(xrc.xrcd) &&
		    !ibv_destroy_cq(xrc.link.recv_cq));
}
