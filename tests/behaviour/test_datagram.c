/* Unreliable datagrams and multicast. */
#include "cm_link.h"
#include "path.h"

#include <netinet/ip.h>

static const struct shape datagram = { .type = IBV_QPT_UD };

PAIR_TEST(datagram_has_its_ip_header_and_can_be_answered)
{
	needs_ethernet("IP header");

	struct link link = link_up(side, datagram);

	post_receive(&link, 1, slice(&link, 8192, GRH + 4096));
	fill(link.buffer, 4096, side->is_a);
	meet(side);
	if (side->is_a)
		assert_int_equal(send_slice(&link, 0, 4096), IBV_WC_SUCCESS);

	struct ibv_wc wc = expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	const struct iphdr *header = (const struct iphdr *)(link.buffer + 8192 + 20);

	assert_int_equal(wc.byte_len, GRH + 4096);
	assert_int_equal(wc.src_qp, link.peer.qpn);
	assert_int_equal(wc.wc_flags, IBV_WC_GRH);
	assert_int_equal(wc.sl, 2);
	assert_int_equal(header->version, 4);
	assert_int_equal(header->ttl, 9);
	assert_int_equal(be16toh(header->tot_len), 20 + 8 + 12 + 8 + 4096 + 4);
	assert_memory_equal(&header->saddr, &link.peer.gid.raw[12], 4);
	check_filled(link.buffer + 8192 + GRH, 4096, !side->is_a);
	if (!side->is_a) {
		link.ah = ibv_create_ah_from_wc(link.pd, &wc,
						(struct ibv_grh *)(link.buffer + 8192), 1);
		assert_int_equal(send_slice(&link, 0, 4096), IBV_WC_SUCCESS);
	}
}

PAIR_TEST(datagram_between_ipv6_gids_has_a_grh)
{
	struct link link = link_up(side, datagram);
	const struct ibv_grh *grh = (const struct ibv_grh *)link.buffer;
	struct ibv_ah_attr attr = address_of(link.own.gid), back;

	assert_int_equal(ibv_query_gid(link.context, 1, 0, &attr.grh.dgid), 0);
	attr.sl = 1;
	attr.grh.sgid_index = 0;
	attr.grh.flow_label = 0x12345;
	attr.grh.traffic_class = 0x68;
	link.ah = ibv_create_ah(link.pd, &attr);
	post_receive(&link, 1, slice(&link, 0, GRH));
	meet(side);
	assert_int_equal(send_slice(&link, 100, 0), IBV_WC_SUCCESS);

	struct ibv_wc wc = expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);

	assert_int_equal(wc.sl, 1);
	assert_int_equal(be32toh(grh->version_tclass_flow), 0x66812345);
	assert_memory_equal(grh->sgid.raw, attr.grh.dgid.raw, 16);
	assert_int_equal(
		ibv_init_ah_from_wc(link.context, 1, &wc, (struct ibv_grh *)link.buffer, &back), 0);
	assert_int_equal(back.grh.sgid_index, 0);
	assert_int_equal(back.grh.traffic_class, 0x68);
}

static uint32_t qkey_violations(const struct link *link)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(link->context, 1, &port), 0);
	return port.qkey_viol_cntr;
}

PAIR_TEST(datagram_is_dropped_for_a_wrong_qkey_qpn_or_gid)
{
	struct link link = link_up(side, datagram);
	struct ibv_sge sge = slice(&link, 0, 1);
	struct ibv_send_wr wrs[4];
	struct ibv_ah_attr nowhere =
		address_of((union ibv_gid){ .raw = { 0x20, 0x01, 0x0d, 0xb8 } });
	uint32_t before = qkey_violations(&link);

	for (size_t i = 0; i < COUNT(wrs); i++) {
		wrs[i] = request(&link, IBV_WR_SEND_WITH_IMM, &sge, link.peer.memory);
		wrs[i].imm_data = (uint32_t)i;
	}
	wrs[0].wr.ud.remote_qkey = QKEY + 1;
	wrs[1].wr.ud.remote_qpn = 0xabcdef;
	wrs[2].wr.ud.ah = ibv_create_ah(link.pd, &nowhere);
	wrs[3].wr.ud.remote_qkey = 0x80000000; /* stands for the sender's own */
	post_receive(&link, 1, slice(&link, 100, 100));
	meet(side);
	for (size_t i = 0; i < COUNT(wrs); i++) {
		post(&link, &wrs[i]);
		expect_completion(link.send_cq, 0, IBV_WC_SUCCESS);
	}
	assert_int_equal(expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS).imm_data, 3);
	meet(side);
	assert_int_equal(qkey_violations(&link), before + 2);
}

PAIR_TEST(datagram_does_not_wait_for_a_later_receive)
{
	for (int srq = 0; srq < 2; srq++) {
		struct link link = link_up(side, (struct shape){ .type = IBV_QPT_UD, .srq = srq });
		unsigned long long before = receive_drops();

		post_receive(&link, 1, slice(&link, 100, 100));
		meet(side);
		for (size_t size = 1; size <= 3; size++)
			assert_int_equal(send_slice(&link, 0, size), IBV_WC_SUCCESS);
		meet(side);
		await_receive_drops(before + 4);
		post_receive(&link, 2, slice(&link, 100, 100));
		meet(side);
		assert_int_equal(send_slice(&link, 0, 4), IBV_WC_SUCCESS);
		assert_int_equal(expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS).byte_len,
				 GRH + 1);
		assert_int_equal(expect_completion(link.recv_cq, 2, IBV_WC_SUCCESS).byte_len,
				 GRH + 4);
	}
}

PAIR_TEST(datagrams_of_two_senders_complete_in_posting_order)
{
	const uint32_t each = by_packets() ? 10 : 500; /* what any socket has room for */
	struct link link = link_up(
		side, (struct shape){ .type = IBV_QPT_UD, .depth = 2 * each, .bytes = 8 * MIB });

	for (uint32_t i = 0; side->is_a && i < 2 * each; i++)
		post_receive(&link, i, slice(&link, (i + 1) * (8 * KIB), 8 * KIB));
	if (side->is_a)
		link.peer.qpn = link.own.qpn;
	fill(link.buffer, 3000, 1);
	meet(side);
	for (uint32_t i = 0; i < each; i++)
		assert_int_equal(send_slice(&link, 0, 3000), IBV_WC_SUCCESS);
	for (uint32_t i = 0; side->is_a && i < 2 * each; i++) {
		expect_completion(link.recv_cq, i, IBV_WC_SUCCESS);
		check_filled(link.buffer + (i + 1) * (8 * KIB) + GRH, 3000, 1);
	}
}

PAIR_TEST(datagram_longer_than_its_receive_is_a_length_error)
{
	struct link link = link_up(side, datagram);

	post_receive(&link, 1, slice(&link, 1000, GRH + 10));
	meet(side);
	if (side->is_a) {
		assert_int_equal(send_slice(&link, 0, 11), IBV_WC_SUCCESS);
		return;
	}
	expect_completion(link.recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	assert_int_equal(state_of(link.qp), IBV_QPS_ERR);
	check_all(link.buffer + 1000 + GRH + 10, 8, 0);
}

PAIR_TEST(datagram_over_the_mtu_stops_only_the_send_queue)
{
	struct link link = link_up(side, datagram);

	post_receive(&link, 1, slice(&link, 8192, 100));
	if (side->is_a) {
		assert_int_equal(send_slice(&link, 0, 4097), IBV_WC_LOC_LEN_ERR);
		assert_int_equal(state_of(link.qp), IBV_QPS_SQE);
		assert_int_equal(send_slice(&link, 0, 1), IBV_WC_WR_FLUSH_ERR);
	}
	meet(side);
	if (side->is_a) {
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
		assert_int_equal(move_to(link.qp, IBV_QPS_RTS), 0);
	}
	assert_int_equal(send_slice(&link, 0, 1), IBV_WC_SUCCESS);
	if (!side->is_a)
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
}

PAIR_TEST(multicast_reaches_each_attached_queue_pair_once)
{
	struct link link = link_up(side, datagram);
	struct ibv_ah_attr attr =
		cm_join_group((union ibv_gid){ .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } });
	union ibv_gid group = attr.grh.dgid;

	link.ah = ibv_create_ah(link.pd, &attr);
	link.peer.qpn = 0xffffff;
	assert_int_equal(ibv_attach_mcast(link.qp, &link.own.gid, 0), EINVAL);
	assert_int_equal(ibv_attach_mcast(link.qp, &group, attr.dlid), 0);
	assert_int_equal(ibv_attach_mcast(link.qp, &group, attr.dlid), 0);
	assert_int_equal(ibv_destroy_qp(link.qp), EBUSY);
	for (uint64_t i = 0; i < 3; i++)
		post_receive(&link, i, slice(&link, 1000, 200));
	fill(link.buffer, 100, 8);

	for (uint64_t round = 0; round < 2; round++) {
		if (round == 1 && !side->is_a) {
			assert_int_equal(ibv_detach_mcast(link.qp, &group, attr.dlid), 0);
			assert_int_equal(ibv_detach_mcast(link.qp, &group, attr.dlid), EINVAL);
		}
		meet(side);
		if (side->is_a)
			assert_int_equal(send_slice(&link, 0, 100), IBV_WC_SUCCESS);
		meet(side);
		if (round == 0 || side->is_a)
			expect_completion(link.recv_cq, round, IBV_WC_SUCCESS);
		expect_empty(link.recv_cq);
		check_filled(link.buffer + 1000 + GRH, 100, 8);
	}
}

SOLO_TEST(datagram_goes_by_a_handle_of_the_pd_beneath_its_parent_domain)
{
	needs_infiniband("datagrams");

	struct link link = link_create((struct shape){ .type = IBV_QPT_UD });
	struct ibv_ah_attr address = address_of(link.own.gid);
	struct ibv_pd *other = ibv_alloc_pd(link.context);
	struct ibv_sge sge = slice(&link, 0, 8);

	link.ah = ibv_create_ah(link.pd, &address);
	link.pd = ibv_alloc_parent_domain(link.context,
					  &(struct ibv_parent_domain_init_attr){ link.pd });
	link_renew_qp(&link);
	link_connect_to(&link, &link.own);
	post_receive(&link, 1, slice(&link, PAGE, PAGE));
	assert_int_equal(send_slice(&link, 0, 8), IBV_WC_SUCCESS);
	expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);

	struct ibv_send_wr wr = request(&link, IBV_WR_SEND, &sge, link.peer.memory), *bad;

	wr.wr.ud.ah = ibv_create_ah(other, &address);
	/* A WQE has the address, and not the handle. */
	assert_int_equal(ibv_post_send(link.qp, &wr, &bad), on_mlx5() ? 0 : EINVAL);
}
