/* Sends frames of many flows from the second device, and expects each back with its MACs swapped.
 */
#include "../behaviour/ether.h"

enum { FRAMES = 100000, FLOWS = 1000 };

static struct recipe frame(uint32_t number, bool is_echo)
{
	const uint64_t macs[] = { NOBODY, NOBODY + 1 };

	return (struct recipe){ macs[is_echo],
				macs[!is_echo],
				.source_port = (uint16_t)(number % FLOWS),
				.port = 9,
				.id = (uint16_t)number,
				.sequence = number,
				.payload = 18 + number % 1400 };
}

SOLO_TEST(frames_come_back)
{
	struct ether ether = ether_open((struct ether_shape){ .device = 1 });
	static bool has_come[FRAMES];

	rule_apply(ether.qp, rule_of(IBV_FLOW_ATTR_ALL_DEFAULT, 0));
	for (uint32_t first = 0; first < FRAMES; first += ETHER_DEPTH / 2) {
		for (uint32_t i = 0; i < ETHER_DEPTH / 2; i++)
			ether_send(&ether, frame(first + i, false));
		for (uint32_t i = 0; i < ETHER_DEPTH / 2; i++) {
			struct got got = ether_next(&ether);
			uint32_t number = first + (uint16_t)((got.bytes[18] << 8 | got.bytes[19]) -
							     (int)first);
			struct built built = build(frame(number, true));

			assert_true(number < FRAMES && !has_come[number] &&
				    got.length == built.length);
			assert_memory_equal(got.bytes, built.bytes, built.length);
			has_come[number] = true;
			ether_post_receive(&ether, got.wc.wr_id);
		}
	}
}
