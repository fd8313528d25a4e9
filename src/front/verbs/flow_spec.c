#include "front/verbs/flow_spec.h"

#include "ipc/explain.h"

#define SPEC(name) sizeof(struct ibv_flow_spec_##name)
#define FILTER(name) \
	offsetof(struct ibv_flow_spec_##name, val), offsetof(struct ibv_flow_spec_##name, mask)
#define COPY(filter, from, to)                                                 \
	{                                                                      \
		offsetof(struct ibv_flow_##filter##_filter, from),             \
			offsetof(struct frame_fields, to),                     \
			sizeof(((struct ibv_flow_##filter##_filter *)0)->from) \
	}
#define ADDRESSES(filter) COPY(filter, src_ip, src_ip), COPY(filter, dst_ip, dst_ip)
#define PORTS COPY(tcp_udp, src_port, src_port), COPY(tcp_udp, dst_port, dst_port)

static const struct spec_kind {
	enum ibv_flow_spec_type type;
	uint8_t size, value_at, mask_at;
	uint8_t part, rivals; /* enum frame_part: what it needs, and what it cannot go with */
	struct {
		uint8_t from, to, size;
	} fields[6];
} kinds[] = {
	{ IBV_FLOW_SPEC_ETH,
	  SPEC(eth),
	  FILTER(eth),
	  HAS_LINK,
	  HAS_LINK,
	  { COPY(eth, dst_mac, dst_mac), COPY(eth, src_mac, src_mac), COPY(eth, ether_type, type),
	    COPY(eth, vlan_tag, vlan) } },
	{ IBV_FLOW_SPEC_IPV4, SPEC(ipv4), FILTER(ipv4), HAS_IPV4, HAS_IP, { ADDRESSES(ipv4) } },
	{ IBV_FLOW_SPEC_IPV4_EXT,
	  SPEC(ipv4_ext),
	  FILTER(ipv4_ext),
	  HAS_IPV4,
	  HAS_IP,
	  { ADDRESSES(ipv4_ext), COPY(ipv4_ext, proto, protocol), COPY(ipv4_ext, tos, tos),
	    COPY(ipv4_ext, ttl, ttl), COPY(ipv4_ext, flags, ip_flags) } },
	{ IBV_FLOW_SPEC_IPV6,
	  SPEC(ipv6),
	  FILTER(ipv6),
	  HAS_IPV6,
	  HAS_IP,
	  { ADDRESSES(ipv6), COPY(ipv6, flow_label, flow_label), COPY(ipv6, next_hdr, protocol),
	    COPY(ipv6, traffic_class, tos), COPY(ipv6, hop_limit, ttl) } },
	{ IBV_FLOW_SPEC_TCP, SPEC(tcp_udp), FILTER(tcp_udp), HAS_TCP, HAS_PORTS, { PORTS } },
	{ IBV_FLOW_SPEC_UDP, SPEC(tcp_udp), FILTER(tcp_udp), HAS_UDP, HAS_PORTS, { PORTS } },
	{ IBV_FLOW_SPEC_VXLAN_TUNNEL,
	  SPEC(tunnel),
	  FILTER(tunnel),
	  HAS_VXLAN,
	  HAS_VXLAN,
	  { { 1, offsetof(struct frame_fields, vni), 3 } } },
	{ IBV_FLOW_SPEC_ACTION_TAG, SPEC(action_tag) },
	{ IBV_FLOW_SPEC_ACTION_DROP, SPEC(action_drop) },
	{ IBV_FLOW_SPEC_ACTION_COUNT, SPEC(counter_action) },
};

static const struct spec_kind *find_kind(uint32_t type)
{
	for (const struct spec_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++)
		if (type == kind->type || (type == (kind->type | IBV_FLOW_SPEC_INNER) &&
					   kind->part && kind->part != HAS_VXLAN))
			return kind;
	return NULL;
}

static int add_match(const struct spec_kind *kind, const struct ibv_flow_spec *spec,
		     struct rule_terms *terms)
{
	enum frame_layer layer = spec->hdr.type & IBV_FLOW_SPEC_INNER ? INNER : OUTER;
	struct frame_fields *value = &terms->value.layers[layer],
			    *mask = &terms->mask.layers[layer];

	if (mask->parts & kind->rivals)
		return refuse(-EINVAL, "spec %#x is for a header that an earlier one matches",
			      spec->hdr.type);
	for (size_t i = 0; i < ARRAY_SIZE(kind->fields); i++) {
		const char *from = (const char *)spec + kind->fields[i].from;

		memcpy((char *)value + kind->fields[i].to, from + kind->value_at,
		       kind->fields[i].size);
		memcpy((char *)mask + kind->fields[i].to, from + kind->mask_at,
		       kind->fields[i].size);
	}
	value->parts = mask->parts |= kind->part | (mask->vlan ? HAS_VLAN : 0);
	return 0;
}

/* Steps over it. Programs pack them, so it may be unaligned. */
static int read_spec(const char **at, bool may_match, struct rule_terms *terms,
		     struct flow_actions *actions)
{
	struct ibv_flow_spec spec = { 0 };

	memcpy(&spec.hdr, *at, sizeof(spec.hdr));

	const struct spec_kind *kind = find_kind(spec.hdr.type);

	if (!kind)
		return refuse(-EOPNOTSUPP, "the device has no spec of type %#x", spec.hdr.type);
	if (spec.hdr.size != kind->size)
		return refuse(-EINVAL, "spec %#x has size %u, not %u", spec.hdr.type, spec.hdr.size,
			      kind->size);
	memcpy(&spec, *at, kind->size);
	*at += kind->size;
	if (kind->part)
		return may_match ? add_match(kind, &spec, terms)
				 : refuse(-EINVAL, "only a normal rule can match");
	if (kind->type == IBV_FLOW_SPEC_ACTION_TAG)
		terms->tag = spec.flow_tag.tag_id;
	else if (kind->type == IBV_FLOW_SPEC_ACTION_DROP)
		actions->drops = true;
	else if (actions->counters || !(actions->counters = spec.flow_count.counters))
		return refuse(-EINVAL, "a rule can count in one set of counters");
	return 0;
}

int flow_spec_read(const struct ibv_flow_attr *attr, struct rule_terms *terms,
		   struct flow_actions *actions)
{
	static const uint32_t classes[] = { [IBV_FLOW_ATTR_NORMAL] = 1,
					    [IBV_FLOW_ATTR_MC_DEFAULT] = 2,
					    [IBV_FLOW_ATTR_ALL_DEFAULT] = 3 };
	const char *at = (const char *)(attr + 1);
	bool sniffs = attr->type == IBV_FLOW_ATTR_SNIFFER;
	int ret = 0;

	if (attr->flags & IBV_FLOW_ATTR_FLAGS_EGRESS)
		return refuse(-EOPNOTSUPP, "the device has no egress rules");
	if (attr->comp_mask || attr->flags & ~(uint32_t)IBV_FLOW_ATTR_FLAGS_DONT_TRAP ||
	    (!sniffs && attr->type >= ARRAY_SIZE(classes)))
		return refuse(-EINVAL, "type %u, flags %#x or comp_mask %#x is unknown", attr->type,
			      attr->flags, attr->comp_mask);
	*actions = (struct flow_actions){ 0 };
	*terms = (struct rule_terms){
		.rank = sniffs ? RANK_SNIFFER : classes[attr->type] << 16 | attr->priority,
		.traps = !sniffs && !(attr->flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP),
	};
	if (attr->type == IBV_FLOW_ATTR_MC_DEFAULT)
		terms->value.layers[OUTER].dst_mac[0] = terms->mask.layers[OUTER].dst_mac[0] = 1;
	for (unsigned i = 0; !ret && i < attr->num_of_specs; i++)
		ret = read_spec(&at, attr->type == IBV_FLOW_ATTR_NORMAL, terms, actions);
	/* Every frame has a link header, and rules that match alike are to be the same. */
	terms->mask.layers[OUTER].parts &= (uint8_t)~HAS_LINK;
	for (unsigned i = 0; i < KEY_WORDS; i++)
		terms->value.words[i] &= terms->mask.words[i];
	if (!ret && actions->drops && !terms->traps)
		return refuse(-EINVAL, "a rule that does not trap cannot drop");
	return ret;
}
