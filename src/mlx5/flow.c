#include "mlx5/flow.h"

#include "hca/internal.h"
#include "proto/fields.h"

#include <net/ethernet.h>

#define OTHERS_AT 0x40
#define INNER_AT 0x80
#define IPV4_AT 12 /* in the place of an IPv6 address */

enum {
	MATCH_ETHERTYPE = FIELD(0x30, 16),
	MATCH_CVLAN = FIELD(0x90, 1),
	MATCH_IP_VERSION = FIELD(0x93, 4),
	MATCH_TCP_PORTS = FIELD(0xa0, 32),
	MATCH_UDP_PORTS = FIELD(0xe0, 32),
	MATCH_VNI = FIELD(0xa0, 24),
	MATCH_OUTER_FLOW_LABEL = FIELD(0xec, 20),
	MATCH_INNER_FLOW_LABEL = FIELD(0x10c, 20),
};
enum { SOURCE_IP_AT = 0x20, DESTINATION_IP_AT = 0x30 };

/* The fields that are the same bytes in a frame's key. */
#define SAME(at, field)                                           \
	{                                                         \
		at, offsetof(struct frame_fields, field),         \
			sizeof(((struct frame_fields *)0)->field) \
	}
static const struct {
	uint8_t from, to, size;
} plain_fields[] = { SAME(0x0, src_mac),   SAME(0x6, type), SAME(0x8, dst_mac), SAME(0xe, vlan),
		     SAME(0x10, protocol), SAME(0x11, tos), SAME(0x1b, ttl) };

static void clear_known_headers(uint8_t *headers)
{
	static const uint32_t fields[] = { MATCH_CVLAN, MATCH_IP_VERSION, MATCH_TCP_PORTS,
					   MATCH_UDP_PORTS };

	for (size_t i = 0; i < ARRAY_SIZE(plain_fields); i++)
		memset(headers + plain_fields[i].from, 0, plain_fields[i].size);
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		field_put(headers, fields[i], 0);
	memset(headers + SOURCE_IP_AT, 0, 2 * sizeof(struct in6_addr));
}

int flow_check_mask(const uint8_t mask[MATCH_BYTES])
{
	uint8_t rest[MATCH_BYTES];

	memcpy(rest, mask, sizeof(rest));
	clear_known_headers(rest);
	clear_known_headers(rest + INNER_AT);
	field_put(rest + OTHERS_AT, MATCH_VNI, 0);
	field_put(rest + OTHERS_AT, MATCH_OUTER_FLOW_LABEL, 0);
	field_put(rest + OTHERS_AT, MATCH_INNER_FLOW_LABEL, 0);
	for (size_t i = 0; i < sizeof(rest); i++)
		if (rest[i])
			return refuse(-EOPNOTSUPP,
				      "the device cannot match bits %#x of byte %#zx of the match "
				      "parameters",
				      rest[i], i);
	return 0;
}

/* For the mask and the value alike. */
static void copy_headers(struct frame_fields *to, const uint8_t *headers, bool is_ipv4,
			 uint32_t ports)
{
	size_t skipped = is_ipv4 ? IPV4_AT : 0;

	for (size_t i = 0; i < ARRAY_SIZE(plain_fields); i++)
		memcpy((char *)to + plain_fields[i].to, headers + plain_fields[i].from,
		       plain_fields[i].size);
	memcpy(to->src_ip, headers + SOURCE_IP_AT + skipped, sizeof(to->src_ip) - skipped);
	memcpy(to->dst_ip, headers + DESTINATION_IP_AT + skipped, sizeof(to->dst_ip) - skipped);
	to->src_port = htobe16((uint16_t)(field_get(headers, ports) >> 16));
	to->dst_port = htobe16((uint16_t)field_get(headers, ports));
}

static void read_layer(struct rule_terms *terms, enum frame_layer layer, const uint8_t *mask,
		       const uint8_t *value)
{
	static const uint8_t zeros[IPV4_AT];
	struct frame_fields *to_mask = &terms->mask.layers[layer],
			    *to_value = &terms->value.layers[layer];
	uint32_t version = field_get(value, MATCH_IP_VERSION) & field_get(mask, MATCH_IP_VERSION);
	bool is_ipv6 = version == 6 ||
		       (field_get(value, MATCH_ETHERTYPE) & field_get(mask, MATCH_ETHERTYPE)) ==
			       ETHERTYPE_IPV6 ||
		       (version != 4 && (memcmp(mask + SOURCE_IP_AT, zeros, IPV4_AT) != 0 ||
					 memcmp(mask + DESTINATION_IP_AT, zeros, IPV4_AT) != 0));
	uint32_t ports = field_get(mask, MATCH_TCP_PORTS) ? MATCH_TCP_PORTS : MATCH_UDP_PORTS;
	uint8_t needed =
		(uint8_t)((version ? is_ipv6 ? HAS_IPV6 : HAS_IPV4 : 0) |
			  (field_get(mask, ports) ? ports == MATCH_TCP_PORTS ? HAS_TCP : HAS_UDP
						  : 0));

	copy_headers(to_mask, mask, !is_ipv6, ports);
	copy_headers(to_value, value, !is_ipv6, ports);
	to_mask->parts = (uint8_t)(needed | field_get(mask, MATCH_CVLAN) * HAS_VLAN);
	to_value->parts = (uint8_t)(needed | field_get(value, MATCH_CVLAN) * HAS_VLAN);
}

static void copy_others(union frame_key *key, const uint8_t *others)
{
	field_put(key->layers[OUTER].vni, FIELD(0, 24), field_get(others, MATCH_VNI));
	key->layers[OUTER].flow_label = htobe32(field_get(others, MATCH_OUTER_FLOW_LABEL));
	key->layers[INNER].flow_label = htobe32(field_get(others, MATCH_INNER_FLOW_LABEL));
}

struct rule_terms flow_read_terms(const struct flow_entry *entry)
{
	struct rule_terms terms = { .rank = 1U << 16 | entry->priority,
				    .tag = entry->tag,
				    .traps = entry->traps };

	read_layer(&terms, OUTER, entry->mask, entry->value);
	read_layer(&terms, INNER, entry->mask + INNER_AT, entry->value + INNER_AT);
	copy_others(&terms.mask, entry->mask + OTHERS_AT);
	copy_others(&terms.value, entry->value + OTHERS_AT);
	for (unsigned i = 0; i < KEY_WORDS; i++)
		terms.value.words[i] &= terms.mask.words[i];
	return terms;
}

/* Every rule has a queue pair, so one that drops has its own. */
struct flow {
	struct fw_object object;
	struct rule rule;
	struct pd pd;
	struct qp *qp;
};

static int end_flow(struct fw_object *object)
{
	struct flow *flow = container_of(object, struct flow, object);

	if (object->core)
		rule_fini(&flow->rule);
	if (flow->qp)
		qp_destroy_hidden(flow->qp);
	if (flow->pd.object.is_hidden)
		pd_fini(&flow->pd);
	return 0;
}

static int make_sink(struct flow *flow, struct context *context)
{
	struct cq *cq = internal_cq(context->object.hca, context->device);
	int ret = cq ? pd_init(&flow->pd, context) : refuse_memory("a flow");

	flow->pd.object.is_hidden = !ret;
	return ret
		       ?: qp_create_hidden(context,
					   &(struct qp_spec){ frame_qp_type(context->session),
							      &qp_sends_nothing, &flow->pd, cq,
							      cq },
					   &flow->qp);
}

int flow_create(struct firmware *firmware, struct context *context, const struct flow_entry *entry,
		struct fw_object **result)
{
	struct flow *flow = fw_create(firmware, context, FW_FLOW, sizeof(*flow));

	if (!flow)
		return refuse_as(-ENOMEM);
	flow->object.end = end_flow;

	int ret = entry->target ? 0 : make_sink(flow, context);
	struct qp *qp = entry->target ?: flow->qp;

	if (ret || (ret = rule_check_target(qp, ETHERNET_PORT)) ||
	    (ret = rule_init(
		     &flow->rule, qp,
		     &(struct rule_spec){ flow_read_terms(entry), ETHERNET_PORT, !entry->target,
					  entry->counter ? &entry->counter->counters : NULL }))) {
		fw_destroy(&flow->object);
		return ret;
	}
	flow->object.core = &flow->rule.object;
	*result = &flow->object;
	return 0;
}
