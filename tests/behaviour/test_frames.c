/* Frames and their offloads: on raw packet queue pairs, and as IPoIB's datagrams on InfiniBand. */
#include "ether.h"
#include "path.h"

#include <stdio.h>

static struct ether sender, receiver;

static size_t longest(void)
{
	return on_subnet() ? 4096 : 9600;
}

SOLO_TEST(frames_arrive_whole_at_every_length)
{
	size_t header_bytes = build((struct recipe){ 0 }).length;

	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	for (size_t length = longest(); length >= header_bytes; length -= length > 300 ? 97 : 1) {
		struct recipe recipe = { .payload = length - header_bytes,
					 .sequence = (uint32_t)length };

		ether_send(&sender, recipe);

		struct got got = ether_expect(&receiver, recipe);

		assert_int_equal(got.wc.opcode, IBV_WC_RECV);
		assert_int_equal(got.wc.wc_flags,
				 (on_subnet() && on_mlx5() ? 0 : IBV_WC_IP_CSUM_OK) |
					 (on_subnet() ? IBV_WC_GRH : 0));
		ether_post_receive(&receiver, got.wc.wr_id);
	}
}

SOLO_TEST(frames_are_gathered_and_scattered)
{
	struct recipe recipe = { .payload = 180 };
	struct built built = build(recipe);
	struct ibv_sge parts[3], into[2];
	struct ibv_recv_wr *bad;

	ether_open_two(&sender, &receiver, (struct ether_shape){ .lacks_receives = true });

	struct ibv_send_wr wr = ether_request(&sender, parts, 5);

	into[0] = into[1] = ether_buffer(&receiver, 0);
	into[0].length = 51;
	into[1].addr += 51;
	parts[1] = (struct ibv_sge){ parts[0].addr + 1000, 24, parts[0].lkey };
	parts[2] = (struct ibv_sge){ parts[0].addr + 2000, (uint32_t)built.length - 29,
				     parts[0].lkey };
	memcpy(sender.outgoing, built.bytes, 5);
	memcpy(sender.outgoing + 1000, built.bytes + 5, 24);
	memcpy(sender.outgoing + 2000, built.bytes + 29, built.length - 29);
	wr.num_sge = 3;
	for (int round = 0; round < 2; round++, wr.send_flags |= IBV_SEND_INLINE) {
		memset(receiver.memory, 0, FRAME_ROOM);
		assert_int_equal(
			ibv_post_recv(receiver.qp, &(struct ibv_recv_wr){ 0, NULL, into, 2 }, &bad),
			0);
		assert_int_equal(ether_perform(&sender, &wr), IBV_WC_SUCCESS);
		ether_expect(&receiver, recipe);
	}
}

static struct recipe of_kind(int kind, size_t payload)
{
	return (struct recipe){ .source = kind & 1 ? "fd00::1" : NULL,
				.destination = kind & 1 ? "fd00::2" : NULL,
				.is_tcp = kind & 2,
				.vlan = kind & 4 ? 5 : 0,
				.source_port = 40000,
				.port = 40001,
				.payload = payload };
}

/* libmlx5 sets it for IPv4 alone. */
static unsigned checksum_flag(struct recipe recipe)
{
	return on_mlx5() && recipe.source && strchr(recipe.source, ':') ? 0 : IBV_WC_IP_CSUM_OK;
}

SOLO_TEST(frames_get_their_checksums_filled_and_checked)
{
	needs_offloads();
	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	for (int kind = 0; kind < 8; kind++) {
		struct recipe recipe = of_kind(kind, 333), bare = recipe;

		bare.lacks_checksums = true;

		unsigned ok = checksum_flag(recipe);
		struct built built = build(bare);

		ether_send_bytes(&sender, built.bytes, built.length, IBV_SEND_IP_CSUM);
		assert_int_equal(ether_expect(&receiver, recipe).wc.wc_flags & IBV_WC_IP_CSUM_OK,
				 ok);
		assert_memory_equal(sender.outgoing, built.bytes, built.length);
		ether_send(&sender, bare);
		assert_false(ether_expect(&receiver, bare).wc.wc_flags & IBV_WC_IP_CSUM_OK);
		built = build(recipe);
		built.bytes[built.length - 1] ^= 1;
		ether_send_bytes(&sender, built.bytes, built.length, 0);
		assert_false(ether_next(&receiver).wc.wc_flags & IBV_WC_IP_CSUM_OK);
		/* What pads a frame is no part of its packet. */
		built = build(recipe);
		built.bytes[built.length] = 0xaa;
		ether_send_bytes(&sender, built.bytes, built.length + 1, 0);
		assert_int_equal(ether_next(&receiver).wc.wc_flags & IBV_WC_IP_CSUM_OK, ok);
	}
}

/* With SOFTHCA_TEST_PCAP naming a file, the segments are written there for tshark to judge. */
static void record(struct got got)
{
	static FILE *file;
	const char *path = getenv("SOFTHCA_TEST_PCAP");
	uint32_t start[] = { 0xa1b2c3d4, 0x40002, 0, 0, FRAME_ROOM, 1 };
	uint32_t header[] = { 0, 0, (uint32_t)got.length, (uint32_t)got.length };

	if (path && !file && (file = fopen(path, "w")))
		fwrite(start, sizeof(start), 1, file);
	if (file) {
		fwrite(header, sizeof(header), 1, file);
		fwrite(got.bytes, got.length, 1, file);
		fflush(file);
	}
}

static void expect_segments(struct recipe whole, size_t total, size_t mss)
{
	enum { FIN_AND_PSH = 0x09, CWR = 0x80 };

	for (size_t at = 0; at < total; at += mss) {
		struct recipe segment = whole;

		segment.id += (uint16_t)(at / mss);
		segment.sequence += (uint32_t)at;
		segment.tcp_flags &=
			(uint8_t) ~((at ? CWR : 0) | (at + mss < total ? FIN_AND_PSH : 0));
		segment.data = sender.outgoing + at;
		segment.payload = total - at < mss ? total - at : mss;

		struct got got = ether_expect(&receiver, segment);

		assert_int_equal(got.wc.wc_flags & IBV_WC_IP_CSUM_OK, checksum_flag(segment));
		record(got);
		ether_post_receive(&receiver, got.wc.wr_id);
	}
	expect_empty(ibv_cq_ex_to_cq(receiver.cq));
}

static struct ibv_send_wr tso_request(struct built *header, struct ibv_sge *sge, size_t total,
				      uint16_t mss)
{
	struct ibv_send_wr wr = ether_request(&sender, sge, total);

	wr.opcode = IBV_WR_TSO;
	wr.tso.hdr = header->bytes;
	wr.tso.hdr_sz = (uint16_t)header->header_bytes;
	wr.tso.mss = mss;
	return wr;
}

SOLO_TEST(frames_are_cut_from_a_long_message)
{
	needs_offloads();
	enum { TOTAL = 64001, MSS = 1399 };

	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	fill(sender.outgoing, TOTAL, 1);
	for (int kind = 0; kind < 8; kind++) {
		struct recipe whole = of_kind(kind, 0);
		struct ibv_sge parts[2];
		struct ibv_send_wr *bad;

		whole.id = 0xfffd;
		whole.sequence = 0xffffff00;
		whole.tcp_flags = 0x89;
		/* The later ones go through rules, which on InfiniBand is another way. */
		if (kind == 4)
			rule_apply(receiver.qp, rule_of(IBV_FLOW_ATTR_NORMAL, 0));

		struct built header = build(whole);
		struct ibv_send_wr wr = tso_request(&header, parts, 2001, MSS);

		parts[1] = (struct ibv_sge){ parts[0].addr + 2001, TOTAL - 2001, parts[0].lkey };
		wr.num_sge = kind % 3 ? 1 : 2;
		parts[0].length = kind % 3 ? TOTAL : 2001;
		assert_int_equal(ibv_post_send(sender.qp, &wr, &bad), 0);
		assert_int_equal(expect_completion(sender.send_cq, 0, IBV_WC_SUCCESS).opcode,
				 IBV_WC_TSO);
		expect_segments(whole, TOTAL, MSS);
	}
}

SOLO_TEST(frames_that_wait_keep_their_tso_header)
{
	needs_offloads();
	struct recipe whole = of_kind(2, 0);
	struct built header = build(whole);
	struct ibv_send_wr *bad;
	struct ibv_sge sge;

	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	fill(sender.outgoing, 5000, 2);

	struct ibv_qp_ex *ex = ibv_qp_to_qp_ex(sender.qp);
	struct ibv_send_wr wr = tso_request(&header, &sge, 5000, 1000);

	for (int by_calls = 0; by_calls < 2; by_calls++, header = build(whole)) {
		assert_int_equal(move_to(sender.qp, IBV_QPS_SQD), 0);
		if (by_calls) {
			ibv_wr_start(ex);
			ex->wr_flags = IBV_SEND_SIGNALED;
			ibv_wr_send_tso(ex, header.bytes, wr.tso.hdr_sz, 1000);
			if (on_subnet())
				ibv_wr_set_ud_addr(ex, sender.ah, sender.peer_qpn, QKEY);
			ibv_wr_set_sge_list(ex, 1, &sge);
		}
		assert_int_equal(
			by_calls ? ibv_wr_complete(ex) : ibv_post_send(sender.qp, &wr, &bad), 0);
		memset(header.bytes, 0, header.length);
		assert_int_equal(move_to(sender.qp, IBV_QPS_RTS), 0);
		expect_completion(sender.send_cq, 0, IBV_WC_SUCCESS);
		expect_segments(whole, 5000, 1000);
	}
}

static void expect_failure(struct ibv_send_wr wr, enum ibv_wc_status status)
{
	assert_int_equal(ether_perform(&sender, &wr), status);
	assert_int_equal(state_of(sender.qp), IBV_QPS_SQE);
	assert_int_equal(move_to(sender.qp, IBV_QPS_RTS), 0);
	assert_int_equal(ether_drain(&receiver), 0);
}

SOLO_TEST(frames_that_cannot_be_sent_fail_their_request)
{
	needs_offloads();
	struct built header = build(of_kind(2, 0));
	struct ibv_send_wr wr, *bad;
	struct ibv_sge sge;

	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	ether_send(&sender, (struct recipe){ 0 });
	assert_int_equal(ether_drain(&receiver), 1);
	expect_failure(ether_request(&sender, &sge, longest() + 1), IBV_WC_LOC_LEN_ERR);
	expect_failure(tso_request(&header, &sge, 20000, (uint16_t)longest()), IBV_WC_LOC_LEN_ERR);
	if (!on_mlx5()) /* which refuses to post it */
		expect_failure(tso_request(&header, &sge, 256 * KIB + 1, 1000), IBV_WC_LOC_LEN_ERR);
	wr = ether_request(&sender, &sge, 64);
	sge.lkey++;
	expect_failure(wr, IBV_WC_LOC_PROT_ERR);
	wr = tso_request(&header, &sge, 2000, 1000);
	wr.tso.hdr_sz -= 4;
	expect_failure(wr, IBV_WC_LOC_QP_OP_ERR);
	if (on_mlx5()) /* which leaves the rest to its WQE */
		return;
	wr.tso.hdr_sz = 129;
	assert_int_equal(ibv_post_send(sender.qp, &wr, &bad), EINVAL);
	wr = tso_request(&header, &sge, 2000, 0);
	assert_int_equal(ibv_post_send(sender.qp, &wr, &bad), EINVAL);
	wr.opcode = IBV_WR_RDMA_WRITE;
	assert_int_equal(ibv_post_send(sender.qp, &wr, &bad), EINVAL);
}

SOLO_TEST(frames_that_are_truncated_or_malformed_are_counted_and_dropped)
{
	int counted_at = !on_subnet();
	unsigned long long count = port_counter(counted_at, "malformed_packets");

	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	rule_apply(receiver.qp, rule_of(IBV_FLOW_ATTR_SNIFFER, 0));
	for (int kind = 0; kind < 8; kind++) {
		struct built built = build(of_kind(kind, 0));

		for (size_t length = 0; length < built.length; length++, count++)
			ether_send_bytes(&sender, built.bytes, length,
					 kind & 1 ? IBV_SEND_IP_CSUM : 0);
	}
	for (uint8_t words = 4; words < 16; words += 11, count += 2) {
		struct built ip = build(of_kind(2, 0)), tcp = ip;

		ip.bytes[ip.length - 40] = 0x40 | words;
		tcp.bytes[tcp.length - 8] = (uint8_t)(words << 4);
		ether_send_bytes(&sender, ip.bytes, ip.length, 0);
		ether_send_bytes(&sender, tcp.bytes, tcp.length, 0);
	}
	assert_int_equal(ether_drain(&receiver), 0);
	assert_int_equal(port_counter(counted_at, "malformed_packets"), count);
}

SOLO_TEST(frames_lose_their_vlan_tag_if_asked)
{
	needs_ethernet("VLANs");
	ether_open_two(&sender, &receiver,
		       (struct ether_shape){ .create_flags = IBV_QP_CREATE_CVLAN_STRIPPING });
	for (size_t payload = 0; payload < 80; payload += 9) {
		ether_send(&sender, (struct recipe){ .vlan = 0x6123, .payload = payload });
		ether_send(&sender, (struct recipe){ .payload = payload });
		assert_int_equal(
			ether_expect(&receiver, (struct recipe){ .payload = payload }).cvlan,
			0x6123);
		assert_int_equal(
			ether_expect(&receiver, (struct recipe){ .payload = payload }).cvlan, 0);
	}

	struct built header = build(of_kind(6, 0));
	struct ibv_sge sge;
	struct ibv_send_wr wr = tso_request(&header, &sge, 3000, 1400);

	assert_int_equal(ether_perform(&sender, &wr), IBV_WC_SUCCESS);
	expect_segments(of_kind(2, 0), 3000, 1400);
}

static uint64_t device_time(void)
{
	struct ibv_values_ex values = { IBV_VALUES_MASK_RAW_CLOCK };

	assert_int_equal(ibv_query_rt_values_ex(receiver.context, &values), 0);
	return (uint64_t)values.raw_clock.tv_nsec;
}

SOLO_TEST(frames_are_stamped_as_they_arrive)
{
	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });

	uint64_t before = device_time();

	ether_send(&sender, (struct recipe){ 0 });

	uint64_t after = device_time();

	assert_in_range(ether_next(&receiver).time, before, after);
}

SOLO_TEST(frames_take_from_a_shared_queue_down_to_its_limit)
{
	struct ibv_recv_wr *bad;

	ether_open_two(&sender, &receiver, (struct ether_shape){ .lacks_receives = true });

	struct ibv_srq *srq =
		ibv_create_srq(receiver.pd, &(struct ibv_srq_init_attr){ .attr = { 8, 1 } });
	struct ibv_qp *qp = ether_new_qp(&receiver, (struct ibv_qp_init_attr_ex){ .srq = srq });

	sender.peer_qpn = qp->qp_num;
	rule_apply(qp, rule_of(IBV_FLOW_ATTR_NORMAL, 0));
	for (uint64_t i = 0; i < 4; i++) {
		struct ibv_sge sge = ether_buffer(&receiver, i);

		assert_int_equal(
			ibv_post_srq_recv(srq, &(struct ibv_recv_wr){ i, NULL, &sge, 1 }, &bad), 0);
	}
	assert_int_equal(
		ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 2 }, IBV_SRQ_LIMIT), 0);
	for (uint32_t i = 0; i < 3; i++) {
		assert_false(becomes_readable(receiver.context->async_fd, 0));
		ether_send(&sender, (struct recipe){ .payload = i });
		assert_int_equal(ether_expect(&receiver, (struct recipe){ .payload = i }).wc.qp_num,
				 on_mlx5() && !on_subnet() ? 0 : qp->qp_num);
	}
	expect_event(&(struct link){ .context = receiver.context }, IBV_EVENT_SRQ_LIMIT_REACHED);
	assert_int_equal(ibv_destroy_srq(srq), EBUSY);
}

SOLO_TEST(frames_wait_a_while_for_a_queue_that_has_run_dry)
{
	unsigned long long drops = receive_drops();

	ether_open_two(&sender, &receiver, (struct ether_shape){ .lacks_receives = true });
	rule_apply(receiver.qp, rule_of(IBV_FLOW_ATTR_NORMAL, 0));
	ether_send(&sender, (struct recipe){ 0 });
	ether_post_receive(&receiver, 0);
	for (size_t i = 1; i < 5; i++)
		ether_send(&sender, (struct recipe){ .payload = i });
	ether_expect(&receiver, (struct recipe){ .payload = 1 });
	assert_int_equal(receive_drops(), drops + 4);
	ether_post_receive(&receiver, 0);
	ether_send(&sender, (struct recipe){ .payload = 5 });
	ether_expect(&receiver, (struct recipe){ .payload = 5 });
}

PAIR_TEST(frames_keep_their_order_between_processes)
{
	enum { FRAMES = 5000 };
	unsigned long long drops = receive_drops();
	uint32_t count = 0;

	needs_ethernet("raw packet queue pairs");

	struct ether own = ether_open((struct ether_shape){ .device = side->is_a });

	if (!side->is_a)
		rule_apply(own.qp, rule_of(IBV_FLOW_ATTR_NORMAL, 0));
	meet(side);
	for (uint32_t i = 0; side->is_a && i < FRAMES; i++)
		ether_send(&own,
			   (struct recipe){ .is_tcp = true, .sequence = i, .payload = i % 1400 });
	/* Only a receiver that the machine holds up for long loses any, and those are counted. */
	for (uint32_t next = 0; !side->is_a && count < FRAMES;) {
		struct ibv_wc wc;
		bool is_over = other_side_waits(side);

		if (ibv_poll_cq(ibv_cq_ex_to_cq(own.cq), 1, &wc) != 1) {
			if (is_over)
				break;
			continue;
		}

		const uint8_t *bytes = (uint8_t *)ether_buffer(&own, wc.wr_id).addr;
		uint32_t sequence = (uint32_t)(bytes[40] << 8 | bytes[41]);

		assert_true(sequence >= next && wc.wc_flags & IBV_WC_IP_CSUM_OK);
		check_filled(bytes + 54, sequence % 1400, sequence);
		next = sequence + 1;
		count++;
		ether_post_receive(&own, wc.wr_id);
	}
	meet(side);
	if (!side->is_a)
		assert_true(count > ETHER_DEPTH && count + receive_drops() - drops == FRAMES);
}
