#include "tools/nic/flows.h"

#include "tools/nic/match.h"
#include "util/lock.h"
#include "util/os.h"

#define FLOWS 256
/* The kernel in turn follows the channel by which packets come, so each move must get time. */
#define HOLD_NS NS_PER_S
#define IDLE_NS (10 * NS_PER_S)

struct followed_flow {
	struct frame_fields fields; /* of what comes in */
	const struct channel *channel;
	struct ibv_flow *rule; /* NULL where RSS leads there already */
	uint64_t used_ns, moved_ns;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct followed_flow flows[FLOWS];

static uint32_t hash_of(const union frame_key *key)
{
	static struct toeplitz toeplitz;
	static bool is_ready;

	if (!is_ready)
		toeplitz_init(&toeplitz, toeplitz_usual_key);
	is_ready = true;
	return toeplitz_hash(&toeplitz, key, CHANNEL_HASH_FIELDS);
}

static void forget(struct followed_flow *flow)
{
	if (flow->rule)
		ibv_destroy_flow(flow->rule);
	*flow = (struct followed_flow){ 0 };
}

static void steer(struct followed_flow *flow)
{
	struct match match = {
		flow->fields,
		{ .src_port = UINT16_MAX, .dst_port = UINT16_MAX, .parts = flow->fields.parts }
	};

	memset(match.mask.src_ip, 0xff, sizeof(match.mask.src_ip));
	memset(match.mask.dst_ip, 0xff, sizeof(match.mask.dst_ip));

	struct match_rule rule = match_rule(&match, nic.place.number, UINT16_MAX);

	flow->rule = ibv_create_flow(flow->channel->steered, &rule.attr);
	if (flow->rule)
		flow->channel->counters[CHANNEL_STEERED_FLOWS]++;
}

void flows_follow(struct channel *channel, const struct frame_fields *sent)
{
	if (!channel->steered || !(sent->parts & HAS_PORTS))
		return;

	union frame_key key = { { { .src_port = sent->dst_port,
				    .dst_port = sent->src_port,
				    .parts = sent->parts & (HAS_IP | HAS_PORTS) } } };
	struct frame_fields *fields = &key.layers[OUTER];
	uint64_t now_ns = os_now_ns();

	memcpy(fields->src_ip, sent->dst_ip, sizeof(fields->src_ip));
	memcpy(fields->dst_ip, sent->src_ip, sizeof(fields->dst_ip));
	scoped_mutex(&mutex);

	uint32_t hash = hash_of(&key);
	struct followed_flow *flow = &flows[(hash >> RSS_TABLE_LOG) % FLOWS];
	bool is_same = !memcmp(&flow->fields, fields, sizeof(*fields));

	if (is_same)
		flow->used_ns = now_ns;
	if (!flow->channel ||
	    (is_same ? flow->channel != channel && flow->moved_ns + HOLD_NS < now_ns
		     : flow->used_ns + HOLD_NS < now_ns)) {
		forget(flow);
		*flow = (struct followed_flow){ *fields, channel, NULL, now_ns, now_ns };
		if (hash % (1 << RSS_TABLE_LOG) % nic.record->channel_count != channel->number)
			steer(flow);
	}
}

void flows_expire(void)
{
	scoped_mutex(&mutex);

	uint64_t now_ns = os_now_ns();

	for (struct followed_flow *flow = flows; flow < flows + FLOWS; flow++)
		if (flow->channel && now_ns - flow->used_ns > IDLE_NS)
			forget(flow);
}
