/* What a subnet manager sets reaches programs, and data obeys it. */
#include "smp.h"

static void expect_port_event(const struct link *link, enum ibv_event_type type, int port)
{
	assert_int_equal(expect_event(link, type).element.port_num, port);
}

SOLO_TEST(port_changes_raise_events_and_show_everywhere)
{
	struct link link = link_create((struct shape){ .device = 1 });
	struct attribute guids = smp_get(4, IB_ATTR_GUID_INFO, 0);
	union ibv_gid gid;
	__be16 pkey;

	smp_change_port(4, IB_PORT_LID_F, 0x140);
	expect_port_event(&link, IBV_EVENT_LID_CHANGE, 2);
	assert_int_equal(port_of(&link, 2).lid, 0x140);
	assert_int_equal(read_number("/sys/class/infiniband/softhca1/ports/2/lid"), 0x140);
	smp_change_port(4, IB_PORT_SMLID_F, 9);
	expect_port_event(&link, IBV_EVENT_SM_CHANGE, 2);
	assert_int_equal(port_of(&link, 2).sm_lid, 9);
	smp_change_port(4, IB_PORT_CLIENT_REREG_F, 1);
	expect_port_event(&link, IBV_EVENT_CLIENT_REREGISTER, 2);
	smp_set_pkeys(4, 0xffff, 0x8005);
	expect_port_event(&link, IBV_EVENT_PKEY_CHANGE, 2);
	assert_int_equal(ibv_query_pkey(link.context, 2, 1, &pkey), 0);
	assert_int_equal(be16toh(pkey), 0x8005);
	assert_int_equal(read_number("/sys/class/infiniband/softhca1/ports/2/pkeys/1"), 0x8005);
	guids.data[15] = 0x33;
	smp_put(4, IB_ATTR_GUID_INFO, 0, &guids);
	expect_port_event(&link, IBV_EVENT_GID_CHANGE, 2);
	assert_int_equal(ibv_query_gid(link.context, 2, 1, &gid), 0);
	assert_memory_equal(gid.raw, ((uint8_t[]){ 0xfe, 0x80, [15] = 0x33 }), 16);
	fault("link-down", "switch0:4");
	expect_port_event(&link, IBV_EVENT_PORT_ERR, 2);
	assert_int_equal(port_of(&link, 2).state, IBV_PORT_DOWN);
	fault("link-up", "softhca1:2");
	expect_port_event(&link, IBV_EVENT_PORT_ACTIVE, 2);
	assert_false(becomes_readable(link.context->async_fd, 0));
}

static struct link pair_across(struct link *to, enum ibv_qp_type type)
{
	struct link from = link_create((struct shape){ type, .impatient = true });

	*to = link_create((struct shape){ type, .device = 1 });
	link_connect_both(&from, to);
	return from;
}

static enum ibv_wc_status write_once(const struct link *link)
{
	return perform(link, IBV_WR_RDMA_WRITE, slice(link, 0, 8), link->peer.memory);
}

SOLO_TEST(data_needs_a_route_there_and_one_back)
{
	for (int end = 0; end < 2; end++) {
		struct link to, from = pair_across(&to, IBV_QPT_RC);
		uint16_t lid = port_of(end ? &from : &to, 1).lid;

		assert_int_equal(write_once(&from), IBV_WC_SUCCESS);
		smp_forward(lid, end ? 4 : 255);
		assert_int_equal(write_once(&from), IBV_WC_RETRY_EXC_ERR);
		smp_forward(lid, end ? 1 : 3);
	}
}

SOLO_TEST(data_waits_for_a_link_that_comes_back)
{
	struct link from = link_create((struct shape){ 0 });
	struct link to = link_create((struct shape){ .device = 1 });
	struct ibv_sge sge = slice(&from, 0, 100);

	link_connect_both(&from, &to);

	struct ibv_send_wr wr = request(&from, IBV_WR_RDMA_WRITE, &sge, from.peer.memory);

	fill(from.buffer, 100, 1);
	fault("link-down", "softhca1:1");
	post(&from, &wr);
	expect_empty(from.send_cq);
	check_all(to.buffer, 100, 0);
	fault("link-up", "softhca1:1");
	expect_completion(from.send_cq, 0, IBV_WC_SUCCESS);
	check_filled(to.buffer, 100, 1);
}

SOLO_TEST(data_needs_a_partition_with_a_full_member)
{
	static const struct {
		uint16_t ours, theirs;
		bool arrives;
	} cases[] = { { 0x8001, 0x0001, true },
		      { 0x0001, 0x8001, true },
		      { 0x0001, 0x0001, false },
		      { 0x8001, 0x8002, false } };

	for (size_t i = 0; i < COUNT(cases); i++) {
		struct link to, from = pair_across(&to, IBV_QPT_RC);
		uint32_t before = port_of(&to, 1).bad_pkey_cntr;

		smp_set_pkeys(1, cases[i].ours, 0);
		smp_set_pkeys(3, cases[i].theirs, 0);
		assert_int_equal(write_once(&from),
				 cases[i].arrives ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
		assert_int_equal(port_of(&to, 1).bad_pkey_cntr > before, !cases[i].arrives);
	}
}

/* Returns the length that arrived, with room for a GRH, or 0. */
static uint32_t send_by_lid(struct link *from, const struct link *to, struct ibv_ah_attr attr,
			    struct ibv_wc *wc)
{
	from->ah = ibv_create_ah(from->pd, &attr);
	post_receive(to, 1, slice(to, 0, 100));
	assert_int_equal(send_slice(from, 0, 4), IBV_WC_SUCCESS);
	return ibv_poll_cq(to->recv_cq, 1, wc) ? wc->byte_len : 0;
}

SOLO_TEST(datagram_tells_its_lids_and_sl_and_can_be_answered)
{
	struct link to, from = pair_across(&to, IBV_QPT_UD);
	struct ibv_ah_attr attr = { .dlid = 0x43, .sl = 9, .src_path_bits = 1, .port_num = 1 },
			   back;
	struct ibv_wc wc;

	for (int port = 1; port <= 3; port += 2) {
		smp_change_port(port, IB_PORT_LID_F, port == 1 ? 0x20 : 0x40);
		smp_change_port(port, IB_PORT_LMC_F, 2);
	}
	assert_int_equal(send_by_lid(&from, &to, attr, &wc), 0);
	smp_forward(0x43, 3);
	smp_forward(0x21, 1);
	assert_int_equal(send_by_lid(&from, &to, attr, &wc), GRH + 4);
	assert_int_equal(wc.wc_flags, 0);
	assert_int_equal(wc.slid, 0x21);
	assert_int_equal(wc.dlid_path_bits, 3);
	assert_int_equal(wc.sl, 9);
	assert_int_equal(ibv_init_ah_from_wc(to.context, 1, &wc, NULL, &back), 0);
	assert_int_equal(send_by_lid(&to, &from, back, &wc), GRH + 4);
	assert_int_equal(wc.slid, 0x43);
}

SOLO_TEST(datagram_is_dropped_where_its_sl_maps_to_vl_15)
{
	struct link to, from = pair_across(&to, IBV_QPT_UD);
	struct ibv_ah_attr attr = { .dlid = port_of(&to, 1).lid, .port_num = 1 };
	struct ibv_wc wc;

	smp_put(0, IB_ATTR_SLVL_TABLE, 1 << 8 | 3, &(struct attribute){ { 0x0f } });
	for (attr.sl = 0; attr.sl < 3; attr.sl++)
		assert_int_equal(send_by_lid(&from, &to, attr, &wc), attr.sl == 1 ? 0 : GRH + 4);
}

SOLO_TEST(multicast_follows_the_switchs_table)
{
	struct link to, from = pair_across(&to, IBV_QPT_UD);
	struct ibv_ah_attr attr = address_of((union ibv_gid){ .raw = { 0xff, 0x12, [15] = 1 } });
	struct ibv_wc wc;

	attr.dlid = 0xc001;
	from.peer.qpn = 0xffffff;
	assert_int_equal(ibv_attach_mcast(to.qp, &attr.grh.dgid, attr.dlid), 0);
	for (int port = 4; port >= 2; port--) {
		smp_put(0, IB_ATTR_MULTICASTFORWTBL, 0,
			&(struct attribute){ { [3] = (uint8_t)(1 << port) } });
		assert_int_equal(send_by_lid(&from, &to, attr, &wc), port == 3 ? GRH + 4 : 0);
	}
}
