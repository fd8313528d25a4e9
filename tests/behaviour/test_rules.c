/* ibv_create_flow, and the switch that brings frames to a port's rules. */
#include "ether.h"
#include "path.h"

#include <arpa/inet.h>

static struct ether sender, receiver;

static struct rule normal(uint16_t priority)
{
	return rule_of(IBV_FLOW_ATTR_NORMAL, priority);
}

static struct rule tagged(struct rule rule, uint32_t tag)
{
	RULE_ADD(&rule, action_tag, IBV_FLOW_SPEC_ACTION_TAG, tag);
	return rule;
}

static struct rule for_port(uint16_t port, uint16_t priority)
{
	struct rule rule = normal(priority);

	RULE_ADD(&rule, tcp_udp, IBV_FLOW_SPEC_UDP, { htons(port) }, { 0xffff });
	return rule;
}

/* What matches no rule comes too, with no tag. */
static uint32_t tag_of(struct recipe recipe)
{
	ether_send(&sender, recipe);

	struct got got = ether_expect(&receiver, recipe);

	ether_post_receive(&receiver, got.wc.wr_id);
	return got.tag;
}

/* Empties the rule. */
static void check_match(struct rule *rule, struct recipe hit, struct recipe miss)
{
	struct ibv_flow *flow = rule_apply(receiver.qp, tagged(*rule, 0xabcdef));

	assert_int_equal(tag_of(hit), 0xabcdef);
	assert_int_equal(tag_of(miss), 0);
	assert_int_equal(ibv_destroy_flow(flow), 0);
	assert_int_equal(tag_of(hit), 0);
	*rule = normal(0);
}

SOLO_TEST(rules_match_the_link_header_under_masks)
{
	struct rule rule = normal(0);

	needs_ethernet("MACs");
	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	RULE_ADD(&rule, eth, IBV_FLOW_SPEC_ETH, { { 2, 0, 0, 0, 7, 0xff } },
		 { { 0xff, 0xff, 0xff, 0xff, 0xff } });
	check_match(&rule, (struct recipe){ 0x020000000742 }, (struct recipe){ 0x020000000842 });
	RULE_ADD(&rule, eth, IBV_FLOW_SPEC_ETH, { .src_mac = { [5] = 9 } },
		 { .src_mac = { [5] = 0xff } });
	check_match(&rule, (struct recipe){ .from = 0x020000000009 },
		    (struct recipe){ 0x020000000109 });
	RULE_ADD(&rule, eth, IBV_FLOW_SPEC_ETH, { .ether_type = htons(0x0800) },
		 { .ether_type = 0xffff });
	check_match(&rule, (struct recipe){ .vlan = 3 },
		    (struct recipe){ .source = "::1", .destination = "::2" });
	RULE_ADD(&rule, eth, IBV_FLOW_SPEC_ETH, { .vlan_tag = htons(7) },
		 { .vlan_tag = htons(0xfff) });
	check_match(&rule, (struct recipe){ .vlan = 0xe007 }, (struct recipe){ .vlan = 8 });
	RULE_ADD(&rule, eth, IBV_FLOW_SPEC_ETH, { .vlan_tag = 0 }, { .vlan_tag = htons(0xfff) });
	check_match(&rule, (struct recipe){ .vlan = 0x2000 }, (struct recipe){ 0 });
}

SOLO_TEST(rules_match_addresses_ports_and_tunnels)
{
	needs_offloads();
	struct recipe six = { .source = "fd00::1", .destination = "fd00::2", .tos = 0x28 },
		      inner = { .is_tcp = true, .port = 80 };
	struct rule rule = normal(0);

	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	RULE_ADD(&rule, ipv4, IBV_FLOW_SPEC_IPV4, { inet_addr("10.7.0.0") },
		 { inet_addr("255.255.0.0") });
	check_match(&rule, (struct recipe){ .source = "10.7.3.4" },
		    (struct recipe){ .destination = "10.7.3.4" });
	RULE_ADD(&rule, ipv4, IBV_FLOW_SPEC_IPV4, { 0 });
	check_match(&rule, (struct recipe){ 0 }, six);
	RULE_ADD(&rule, ipv4_ext, IBV_FLOW_SPEC_IPV4_EXT, { 0, 0, IPPROTO_UDP, 0x10, 64, 2 },
		 { 0, 0, 0xff, 0xfc, 0xff, 7 });
	check_match(&rule, (struct recipe){ .tos = 0x11 }, (struct recipe){ .tos = 0x14 });
	RULE_ADD(&rule, ipv6, IBV_FLOW_SPEC_IPV6,
		 { .dst_ip = { [15] = 2 }, .next_hdr = IPPROTO_UDP, 0x28, 64 },
		 { .dst_ip = { [15] = 0xff }, htonl(0xfffff), 0xff, 0xff, 0xff });
	check_match(&rule, six,
		    (struct recipe){ .source = "fd00::2", .destination = "fd00::1", .tos = 0x28 });
	RULE_ADD(&rule, tcp_udp, IBV_FLOW_SPEC_TCP, { htons(80) }, { 0xffff });
	check_match(&rule, inner, (struct recipe){ .port = 80 });
	RULE_ADD(&rule, tcp_udp, IBV_FLOW_SPEC_UDP, { 0, htons(0x1200) }, { 0, htons(0xff00) });
	check_match(&rule, (struct recipe){ .source_port = 0x1234 },
		    (struct recipe){ .port = 0x1234 });
	RULE_ADD(&rule, tunnel, IBV_FLOW_SPEC_VXLAN_TUNNEL, { htonl(0x123456) },
		 { htonl(0xffffff) });
	check_match(&rule, (struct recipe){ .vni = 0x123456, .inner = &inner },
		    (struct recipe){ .vni = 0x123457, .inner = &inner });
	RULE_ADD(&rule, eth, IBV_FLOW_SPEC_ETH | IBV_FLOW_SPEC_INNER, { { 2 } }, { { 0xff } });
	RULE_ADD(&rule, ipv4, IBV_FLOW_SPEC_IPV4 | IBV_FLOW_SPEC_INNER, { inet_addr("10.0.0.1") },
		 { UINT32_MAX });
	RULE_ADD(&rule, tcp_udp, IBV_FLOW_SPEC_TCP | IBV_FLOW_SPEC_INNER, { htons(80) },
		 { 0xffff });
	check_match(&rule,
		    (struct recipe){ .source = "::1", .destination = "::2", .inner = &inner },
		    inner);
}

SOLO_TEST(rules_of_a_thousand_each_take_their_own)
{
	needs_offloads();
	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	for (uint16_t i = 1; i <= 1000; i++) {
		struct rule rule = for_port(i, i % 7);

		RULE_ADD(&rule, ipv4, IBV_FLOW_SPEC_IPV4, { inet_addr("10.0.0.1") },
			 { htonl(UINT32_MAX << i % 20) });
		rule_apply(receiver.qp, tagged(rule, i));
	}
	for (uint16_t i = 0; i < 2 * 1010; i++)
		assert_int_equal(tag_of((struct recipe){ .port = i % 1010 }),
				 i % 1010 <= 1000 ? i % 1010 : 0);
}

#define TAKERS 6
static struct ether takers[TAKERS];

/* A digit for each queue pair: how many copies it got. */
static const char *copies_of(struct recipe recipe)
{
	static char digits[TAKERS + 1];

	ether_send(&sender, recipe);
	for (int i = 0; i < TAKERS; i++)
		digits[i] = (char)('0' + ether_drain(&takers[i]));
	return digits;
}

static void open_takers(void)
{
	needs_ethernet("switch");
	sender = ether_open((struct ether_shape){ .device = 1 });
	for (int i = 0; i < TAKERS; i++)
		takers[i] = ether_open((struct ether_shape){ 0 });
}

SOLO_TEST(rules_apply_in_the_order_of_their_kinds_and_priorities)
{
	struct rule passing = for_port(7, 1), dropping = for_port(8, 0);

	open_takers();
	assert_string_equal(copies_of((struct recipe){ 0 }), "000000");
	rule_apply(takers[0].qp, rule_of(IBV_FLOW_ATTR_ALL_DEFAULT, 0));
	assert_string_equal(copies_of((struct recipe){ ALL_MACS }), "100000");
	rule_apply(takers[1].qp, rule_of(IBV_FLOW_ATTR_MC_DEFAULT, 0));
	assert_string_equal(copies_of((struct recipe){ 0x01005e000001 }), "010000");
	assert_string_equal(copies_of((struct recipe){ 0 }), "100000");
	rule_apply(takers[2].qp, for_port(7, 5));
	assert_string_equal(copies_of((struct recipe){ ALL_MACS, .port = 7 }), "001000");
	rule_apply(takers[3].qp, for_port(7, 5));
	assert_string_equal(copies_of((struct recipe){ .port = 7 }), "001100");
	passing.attr.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	rule_apply(takers[4].qp, passing);
	assert_string_equal(copies_of((struct recipe){ .port = 7 }), "001110");
	rule_apply(takers[5].qp, rule_of(IBV_FLOW_ATTR_SNIFFER, 0));
	rule_apply(takers[5].qp, normal(2));
	assert_string_equal(copies_of((struct recipe){ .port = 7 }), "000011");
	RULE_ADD(&dropping, action_drop, IBV_FLOW_SPEC_ACTION_DROP);
	rule_apply(takers[0].qp, dropping);
	rule_apply(takers[1].qp, normal(0));
	assert_string_equal(copies_of((struct recipe){ .port = 8 }), "000001");
	assert_string_equal(copies_of((struct recipe){ .port = 7 }), "010001");
}

static uint64_t own_mac(struct ibv_context *context)
{
	uint64_t guid = be64toh(ibv_get_device_guid(context->device));

	return (guid >> 40 ^ 0x020000) << 24 | (guid & 0xffffff);
}

SOLO_TEST(rules_see_what_the_switch_brings_to_their_port)
{
	struct rule second_port = normal(0);

	open_takers();
	second_port.attr.port = 2;
	takers[2] = sender;
	takers[3] = ether_open((struct ether_shape){ .device = 1 });
	takers[4] = ether_open((struct ether_shape){ .device = 1 });
	for (int i = 0; i < 4; i++)
		rule_apply(takers[i].qp, i == 1 ? second_port : normal(0));
	rule_apply(takers[4].qp, rule_of(IBV_FLOW_ATTR_SNIFFER, 0));
	assert_string_equal(copies_of((struct recipe){ 0 }), "110110");
	assert_string_equal(copies_of((struct recipe){ own_mac(takers[0].context) }), "100010");
	ether_send(&takers[5], (struct recipe){ 0x020000000001, NOBODY });
	assert_string_equal(copies_of((struct recipe){ 0 }), "101120");
	assert_string_equal(copies_of((struct recipe){ ALL_MACS }), "110110");
	assert_int_equal(move_to(takers[5].qp, IBV_QPS_RESET), 0);
	assert_string_equal(copies_of((struct recipe){ 0 }), "110110");
}

SOLO_TEST(rules_count_what_they_match)
{
	struct rule taking = for_port(7, 0), dropping = for_port(8, 0);
	struct ibv_counter_attach_attr points[] = { { IBV_COUNTER_BYTES, 0 },
						    { IBV_COUNTER_PACKETS, 2 } };
	uint64_t values[4];

	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });

	struct ibv_counters *counters =
		ibv_create_counters(receiver.context, &(struct ibv_counters_init_attr){ 0 });

	RULE_ADD(&taking, counter_action, IBV_FLOW_SPEC_ACTION_COUNT, counters);
	RULE_ADD(&dropping, action_drop, IBV_FLOW_SPEC_ACTION_DROP);
	RULE_ADD(&dropping, counter_action, IBV_FLOW_SPEC_ACTION_COUNT, counters);
	/* libmlx5 keeps a lock after that error. */
	if (!on_mlx5())
		assert_null(ibv_create_flow(receiver.qp, &taking.attr));
	for (size_t i = 0; i < COUNT(points); i++)
		assert_int_equal(ibv_attach_counters_point_flow(counters, &points[i], NULL), 0);

	struct ibv_flow *flows[] = { rule_apply(receiver.qp, taking),
				     rule_apply(receiver.qp, dropping) };

	for (uint16_t port = 6; port < 10; port++)
		ether_send(&sender, (struct recipe){ .port = port, .payload = 10 });
	assert_int_equal(ether_drain(&receiver), 3);
	assert_int_equal(ibv_attach_counters_point_flow(counters, points, NULL), EBUSY);
	for (size_t i = 0; i < COUNT(flows); i++) {
		assert_int_equal(ibv_destroy_counters(counters), EBUSY);
		assert_int_equal(ibv_destroy_qp(receiver.qp), EBUSY);
		assert_int_equal(ibv_destroy_flow(flows[i]), 0);
		assert_int_equal(ibv_read_counters(counters, values, 4, 0), 0);
		assert_memory_equal(
			values,
			((uint64_t[]){ 2 * build((struct recipe){ .payload = 10 }).length, 0, 2,
				       0 }),
			sizeof(values));
	}
	assert_int_equal(ibv_destroy_counters(counters), 0);
}

static int error_of(struct ibv_qp *qp, struct rule *rule)
{
	int error = ibv_create_flow(qp, &rule->attr) ? 0 : errno;

	*rule = normal(0);
	return error;
}

SOLO_TEST(rules_that_make_no_sense_are_refused)
{
	struct rule rule = normal(0);

	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	assert_int_equal(error_of(link_create((struct shape){ 0 }).qp, &rule), EINVAL);
	rule.attr.port = 3;
	assert_int_equal(error_of(receiver.qp, &rule), EINVAL);
	rule.attr.flags = IBV_FLOW_ATTR_FLAGS_EGRESS;
	assert_int_equal(error_of(receiver.qp, &rule), EOPNOTSUPP);
	RULE_ADD(&rule, gre, IBV_FLOW_SPEC_GRE);
	assert_int_equal(error_of(receiver.qp, &rule), EOPNOTSUPP);
	/* The stock libibverbs goes by the type, and ignores the size. */
	if (!on_mlx5()) {
		RULE_ADD(&rule, ipv6, IBV_FLOW_SPEC_IPV4);
		assert_int_equal(error_of(receiver.qp, &rule), EINVAL);
	}
	RULE_ADD(&rule, ipv4, IBV_FLOW_SPEC_IPV4);
	RULE_ADD(&rule, ipv6, IBV_FLOW_SPEC_IPV6);
	assert_int_equal(error_of(receiver.qp, &rule), EINVAL);
	rule = for_port(1, 0);
	rule.attr.type = IBV_FLOW_ATTR_SNIFFER;
	assert_int_equal(error_of(receiver.qp, &rule), EINVAL);
}

PAIR_TEST(rules_end_with_their_process)
{
	needs_ethernet("rules of a port");
	if (side->is_a)
		ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });
	else
		rule_apply(ether_open((struct ether_shape){ 0 }).qp, normal(0));
	meet(side);
	if (!side->is_a)
		meet(side);
	ether_send(&sender, (struct recipe){ 0 });
	assert_int_equal(ether_drain(&receiver), 0);
	kill_b(side);
	for (uint64_t start = now_ms(); !ether_drain(&receiver);
	     ether_send(&sender, (struct recipe){ 0 }))
		assert_true(now_ms() - start < PATIENCE_MS);
}

SOLO_TEST(rules_steer_what_is_sent_to_an_underlay)
{
	if (!on_subnet())
		needs_default_model("underlay for raw packets");
	ether_open_two(&sender, &receiver, (struct ether_shape){ 0 });

	struct ibv_qp_init_attr_ex attr = { .create_flags = IBV_QP_CREATE_SOURCE_QPN,
					    .source_qpn = sender.qp->qp_num };
	struct ibv_qp *underlay = sender.qp;
	struct ether taker = receiver;

	sender.qp = ether_new_qp(&sender, attr);
	attr.source_qpn = receiver.qp->qp_num;
	taker.qp = ether_new_qp(&receiver, attr);
	ether_post_receive(&taker, 63);
	rule_apply(taker.qp, for_port(7, 0));
	for (uint16_t port = 6; port < 8; port++) {
		ether_send(&sender, (struct recipe){ .port = port });

		struct got got = ether_expect(&receiver, (struct recipe){ .port = port });

		assert_int_equal(got.wc.wr_id == 63, port == 7);
		if (!on_mlx5()) /* whose CQE has the flow tag in that place */
			assert_int_equal(got.wc.qp_num, (port == 7 ? taker : receiver).qp->qp_num);
		assert_int_equal(got.wc.src_qp, underlay->qp_num);
	}
	assert_int_equal(ibv_destroy_qp(underlay), EBUSY);
	assert_int_equal(ibv_close_device(sender.context) | ibv_close_device(receiver.context), 0);
}
