/* Hairpins between the two devices. */
#include "ether.h"
#include "path.h"

#include <softhca/dv.h>

/* It takes UDP from one port, and sends it from another. */
static struct softhcadv_hairpin *open_hairpin(int from, uint8_t from_port, int to, uint8_t to_port,
					      struct ibv_flow **flow)
{
	struct ibv_context *peer = open_device(to);
	struct softhcadv_hairpin *hairpin =
		softhcadv_create_hairpin(ibv_alloc_pd(open_device(from)),
					 &(struct softhcadv_hairpin_attr){ 0, peer, to_port, 5 });
	struct rule rule = rule_of(IBV_FLOW_ATTR_NORMAL, 0);

	assert_non_null(hairpin);
	assert_int_equal(ibv_close_device(peer), 0);
	rule.attr.port = from_port;
	RULE_ADD(&rule, tcp_udp, IBV_FLOW_SPEC_UDP);
	*flow = rule_apply(hairpin->qp, rule);
	return hairpin;
}

/* The switch learns that NOBODY is at the sender's port, so only a hairpin leads to the receiver.
 */
static void open_ends(struct ether *sender, struct ether *receiver)
{
	needs_ethernet("hairpins");
	*sender = ether_open((struct ether_shape){ 0 });
	*receiver = ether_open((struct ether_shape){ .device = 1 });
	ether_send(sender, (struct recipe){ .from = NOBODY, .is_tcp = true });
	rule_apply(receiver->qp, rule_of(IBV_FLOW_ATTR_ALL_DEFAULT, 0));
}

PAIR_TEST(hairpin_forwards_unchanged_and_in_order_while_its_owner_is_stopped)
{
	needs_default_model("<softhca/dv.h>");
	struct ether sender, receiver;
	struct ibv_flow *flow;

	open_ends(&sender, &receiver);
	if (!side->is_a)
		open_hairpin(0, 1, 1, 1, &flow);
	meet(side);
	if (!side->is_a) {
		meet(side);
		return;
	}
	stop_b(side);
	ether_drain(&receiver);
	for (uint32_t first = 0; first < 600; first += 30) {
		for (uint32_t i = first; i < first + 60; i++) {
			uint32_t number = first + (i - first) % 30;
			struct recipe recipe = { .vlan = (uint16_t)(number % 3),
						 .port = (uint16_t)(number % 17),
						 .sequence = number,
						 .payload = number };

			if (i < first + 30)
				ether_send(&sender, recipe);
			else
				ether_post_receive(&receiver,
						   ether_expect(&receiver, recipe).wc.wr_id);
		}
		ether_send(&sender, (struct recipe){ .is_tcp = true });
		assert_int_equal(ether_drain(&receiver), 0);
	}
	continue_b(side);
	meet(side);
}

SOLO_TEST(hairpin_ends_only_whole_and_without_rules)
{
	needs_default_model("<softhca/dv.h>");
	struct ether sender, receiver;
	struct ibv_flow *flow;

	open_ends(&sender, &receiver);
	for (int by_closing = 0; by_closing < 2; by_closing++) {
		struct softhcadv_hairpin *hairpin = open_hairpin(0, 1, 1, 1, &flow);

		assert_int_equal(softhcadv_destroy_hairpin(hairpin), EBUSY);
		ether_send(&sender, (struct recipe){ 0 });
		assert_int_equal(ether_drain(&receiver), 1);
		if (by_closing) {
			assert_int_equal(ibv_close_device(hairpin->qp->context), 0);
		} else {
			assert_int_equal(ibv_destroy_flow(flow), 0);
			assert_int_equal(ibv_destroy_qp(hairpin->qp), EBUSY);
			assert_int_equal(softhcadv_destroy_hairpin(hairpin), 0);
		}
		ether_send(&sender, (struct recipe){ 0 });
		assert_int_equal(ether_drain(&receiver), 0);
	}
}

SOLO_TEST(hairpin_loops_end)
{
	needs_default_model("<softhca/dv.h>");
	struct ether sender, receiver;
	struct ibv_flow *flow;

	open_ends(&sender, &receiver);
	open_hairpin(0, 1, 0, 2, &flow);
	open_hairpin(0, 2, 0, 1, &flow);
	ether_send(&sender, (struct recipe){ 0 });
	assert_int_equal(ether_drain(&receiver), 2);
}
