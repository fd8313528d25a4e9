/* Windows that share one queue, a round trip at a time. */
#include "unit.h"

#include "transport/roce/congestion.h"
#include "util/os.h"

#define MTU 4096
#define ROUND_TRIP_NS (400 * NS_PER_US)

static struct congestion begin(void)
{
	struct congestion congestion;

	congestion_init(&congestion, MTU);
	congestion_note_round_trip(&congestion, ROUND_TRIP_NS);
	return congestion;
}

TEST(what_is_seen_within_a_round_trip_cuts_once)
{
	struct congestion marked = begin(), lossy = begin();

	for (uint64_t now_ns = NS_PER_S; now_ns < NS_PER_S + ROUND_TRIP_NS; now_ns += NS_PER_US) {
		congestion_note_mark(&marked, now_ns);
		congestion_note_loss(&lossy, now_ns);
	}
	assert_int_equal(marked.packets, 53);
	assert_int_equal(lossy.packets, 32);
}

TEST(a_window_below_one_packet_is_paced)
{
	struct congestion congestion = begin();

	assert_int_equal(congestion_gap_ns(&congestion, 1), 0);
	for (uint64_t round = 1; round < 100; round++)
		congestion_note_mark(&congestion, round * NS_PER_S);
	assert_int_equal(congestion.packets, 1);
	assert_int_equal(congestion_gap_ns(&congestion, 1), 32 * ROUND_TRIP_NS);
}

/* The link holds LINE packets, and the queue marks once it has THRESHOLD more. */
TEST(a_latecomer_gets_its_share_and_the_line_stays_full)
{
	enum { LINE = 48, THRESHOLD = 16, SENDERS = 3, ROUNDS = 2000, LATE = 500, SETTLED = 1000 };
	struct congestion senders[SENDERS] = { begin(), begin(), begin() };
	uint32_t sent[SENDERS] = { 0 }, carried = 0;

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		uint32_t count = SENDERS - (round < LATE), total = 0;

		for (uint32_t i = 0; i < count; i++)
			total += senders[i].packets;
		for (uint32_t i = 0; i < count; i++) {
			sent[i] += round > SETTLED ? senders[i].packets : 0;
			if (total > LINE + THRESHOLD)
				congestion_note_mark(&senders[i], round * ROUND_TRIP_NS);
			congestion_note_arrivals(&senders[i], senders[i].packets);
		}
		if (round > SETTLED) {
			assert_in_range(total, 0, LINE + 2 * THRESHOLD);
			carried += (uint32_t)min_u64(total, LINE);
		}
	}
	assert_int_equal(carried, LINE * (ROUNDS - SETTLED));
	for (uint32_t i = 1; i < SENDERS; i++)
		assert_in_range(sent[i], sent[0] * 9 / 10, sent[0] * 11 / 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_is_seen_within_a_round_trip_cuts_once),
		cmocka_unit_test(a_window_below_one_packet_is_paced),
		cmocka_unit_test(a_latecomer_gets_its_share_and_the_line_stays_full),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
