/* Rules as programs give them, and frames. The classifier must agree with a look at every rule. */
#include "frames.h"
#include "front/verbs/flow_spec.h"
#include "proto/ip.h"
#include "steering/classifier.h"

#include <netinet/ip.h>

#define RULES 24

const char *const fuzz_words[] = { NULL };

static struct steering steering;

static bool take_rule(struct input *input, struct rule_terms *terms)
{
	static const struct {
		uint16_t type, size;
	} specs[] = { { IBV_FLOW_SPEC_ETH, sizeof(struct ibv_flow_spec_eth) },
		      { IBV_FLOW_SPEC_IPV4, sizeof(struct ibv_flow_spec_ipv4) },
		      { IBV_FLOW_SPEC_IPV4_EXT, sizeof(struct ibv_flow_spec_ipv4_ext) },
		      { IBV_FLOW_SPEC_IPV6, sizeof(struct ibv_flow_spec_ipv6) },
		      { IBV_FLOW_SPEC_TCP, sizeof(struct ibv_flow_spec_tcp_udp) },
		      { IBV_FLOW_SPEC_UDP, sizeof(struct ibv_flow_spec_tcp_udp) },
		      { IBV_FLOW_SPEC_VXLAN_TUNNEL, sizeof(struct ibv_flow_spec_tunnel) },
		      { IBV_FLOW_SPEC_ACTION_DROP, sizeof(struct ibv_flow_spec_action_drop) } };
	uint8_t shape = take(input);
	struct {
		struct ibv_flow_attr attr;
		uint8_t specs[3 * sizeof(struct ibv_flow_spec)];
	} rule = { { .type = shape % 16 < 4 ? shape % 16 : 0,
		     .priority = shape >> 4 & 1,
		     .flags = shape & 32 ? IBV_FLOW_ATTR_FLAGS_DONT_TRAP : 0 } };
	uint8_t *at = rule.specs;
	struct flow_actions actions;

	for (; rule.attr.num_of_specs < shape >> 6; rule.attr.num_of_specs++) {
		uint8_t kind = take(input);
		struct ibv_flow_spec spec = {
			.hdr = { specs[kind % 8].type | (kind >> 3 == 1 ? IBV_FLOW_SPEC_INNER : 0U),
				 specs[kind % 8].size }
		};

		for (int changes = kind >> 6; changes--;)
			((uint8_t *)&spec)[take(input) % specs[kind % 8].size] |= 1;
		at = mempcpy(at, &spec, specs[kind % 8].size);
	}
	return !flow_spec_read(&rule.attr, terms, &actions);
}

static bool matches(const struct rule_terms *terms, uint32_t scope, const union frame_key *key)
{
	for (unsigned i = 0; i < KEY_WORDS; i++)
		if ((key->words[i] & terms->mask.words[i]) != terms->value.words[i])
			return false;
	return terms->scope == scope;
}

/* The lower comes first. The classifier may take either of two that are level. */
static uint64_t standing(const struct rule_terms *terms)
{
	uint64_t result = (uint64_t)terms->rank << 16 | UINT16_MAX;

	for (unsigned i = 0; i < KEY_WORDS; i++)
		result -= (uint64_t)__builtin_popcountll(terms->mask.words[i]);
	return result;
}

static bool are_alike(const struct rule_terms *a, const struct rule_terms *b)
{
	return a->rank == b->rank && !memcmp(a->mask.words, b->mask.words, sizeof(a->mask)) &&
	       !memcmp(a->value.words, b->value.words, sizeof(a->value));
}

static void check_choices(struct sorter *sorter, uint32_t rule_count, uint32_t scope,
			  const union frame_key *key, bool only_sniffers)
{
	const struct rule_terms *trap = NULL;
	bool is_chosen[RULES] = { false };

	for (uint32_t i = sorter_match(sorter, scope, key, only_sniffers); i--;) {
		const struct choice *choice = sorter->matches[i];
		const struct rule_terms *terms = &steering.rules[choice->index].terms;

		require(!is_chosen[choice->index] && matches(terms, scope, key));
		require(!terms->traps || !trap || are_alike(trap, terms));
		is_chosen[choice->index] = true;
		trap = terms->traps ? terms : trap;
	}
	for (uint32_t i = 0; i < rule_count; i++) {
		const struct rule_terms *terms = &steering.rules[i].terms;

		if (only_sniffers)
			require(is_chosen[i] ==
				(terms->scope == scope && terms->rank == RANK_SNIFFER));
		else if (trap && standing(terms) > standing(trap))
			require(!is_chosen[i]);
		else if (!trap || standing(terms) < standing(trap) || are_alike(terms, trap))
			require(is_chosen[i] == matches(terms, scope, key));
	}
}

static void check_offloads(const struct frame *frame, uint8_t *bytes, uint32_t length)
{
	static struct toeplitz toeplitz;

	require(frame->at.ip <= frame->at.ports && frame->at.ports <= frame->at.payload &&
		frame->at.payload <= length);
	toeplitz_hash(&toeplitz, &frame->key, TOEPLITZ_FIELDS);
	offload_verify(frame, bytes, length);

	bool is_whole = offload_fill(frame, bytes, length);

	require(is_whole == offload_verify(frame, bytes, length));
	if (!(frame->key.layers[OUTER].parts & HAS_PORTS))
		return;
	offload_segment(frame, bytes, length, 100, 50, false);
	require(offload_fill(frame, bytes, length));
}

static void check_mark(uint8_t *bytes, uint32_t length)
{
	struct frame frame;

	require(!ip_mark_congestion(bytes, length) ||
		(!frame_parse(&frame, FRAME_ETHERNET, bytes, length) &&
		 IPTOS_ECN(frame.key.layers[OUTER].tos) == IPTOS_ECN_CE));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	static struct classifiers classifiers = { PTHREAD_MUTEX_INITIALIZER };
	struct sorter sorter = { &classifiers };
	uint32_t count = 0;

	for (int wanted = take(&input) % (RULES + 1); wanted--;) {
		struct rule_terms terms;

		if (!take_rule(&input, &terms))
			continue;
		terms.scope = take(&input) % 8 ? 1 : 2;
		require(steering_claim(&steering, POOL_RULES, 1) == (int)count);
		steering_enforce(&steering, count++, &terms);
	}
	require(sorter_refresh(&sorter, &steering));
	while (input.size) {
		uint32_t length;
		uint8_t *bytes = take_frame(&input, FRAME_ETHERNET, &length);
		struct frame frame;

		if (!frame_parse(&frame, FRAME_ETHERNET, bytes, length)) {
			for (uint32_t turn = 0; turn < 5; turn++)
				check_choices(&sorter, count, turn % 3 + 1, &frame.key, turn == 4);
			check_offloads(&frame, bytes, length);
			check_mark(bytes, length);
		}
		free(bytes);
	}
	sorter_fini(&sorter);
	steering_release_member(&steering, 1);
	return 0;
}
