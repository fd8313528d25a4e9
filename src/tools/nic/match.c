#include "tools/nic/match.h"

#include "proto/bytes.h"
#include "util/text_number.h"

#include <arpa/inet.h>
#include <netinet/ether.h>

enum form { AS_MAC, AS_IP, AS_NUMBER, AS_PROTOCOL };

#define AT(name) offsetof(struct frame_fields, name)
#define MAC "a MAC such as 02:00:00:00:00:01"
#define IP "an IP address, with or without /PREFIX"
#define SHORT "a number up to 65535"

static const struct field {
	const char *name, *valid;
	size_t at, bytes;
	enum form form;
	uint32_t max;
} fields[] = {
	{ "src-mac", MAC, AT(src_mac), MAC_BYTES, AS_MAC },
	{ "dst-mac", MAC, AT(dst_mac), MAC_BYTES, AS_MAC },
	{ "type", SHORT, AT(type), 2, AS_NUMBER, UINT16_MAX },
	{ "vlan", "a number up to 4095", AT(vlan), 2, AS_NUMBER, 0xfff },
	{ "src-ip", IP, AT(src_ip), 16, AS_IP },
	{ "dst-ip", IP, AT(dst_ip), 16, AS_IP },
	{ "proto", "tcp or udp", AT(protocol), 1, AS_PROTOCOL },
	{ "src-port", SHORT, AT(src_port), 2, AS_NUMBER, UINT16_MAX },
	{ "dst-port", SHORT, AT(dst_port), 2, AS_NUMBER, UINT16_MAX },
};

static bool parse_ip(const char *text, uint8_t *value, uint8_t *mask, uint8_t *parts)
{
	size_t length = strcspn(text, "/");
	bool is_ipv6 = strchr(text, ':');
	uint64_t most = is_ipv6 ? 128 : 32, bits = most;
	char address[INET6_ADDRSTRLEN] = "";

	if (length >= sizeof(address) || (text[length] && !text_number(text + length + 1, &bits)) ||
	    bits > most ||
	    inet_pton(is_ipv6 ? AF_INET6 : AF_INET, memcpy(address, text, length), value) != 1)
		return false;
	while (bits--)
		mask[bits / 8] |= (uint8_t)(0x80 >> bits % 8);
	*parts |= is_ipv6 ? HAS_IPV6 : HAS_IPV4;
	return true;
}

static bool parse_value(struct match *match, const struct field *field, const char *text)
{
	uint8_t *value = (uint8_t *)&match->value + field->at,
		*mask = (uint8_t *)&match->mask + field->at;
	uint64_t number;

	switch (field->form) {
	case AS_MAC:
		memset(mask, 0xff, MAC_BYTES);
		return strlen(text) == 3 * MAC_BYTES - 1 &&
		       ether_aton_r(text, (struct ether_addr *)value);
	case AS_IP:
		return parse_ip(text, value, mask, &match->mask.parts);
	case AS_PROTOCOL:
		match->mask.parts |= !strcasecmp(text, "tcp")	? HAS_TCP
				     : !strcasecmp(text, "udp") ? HAS_UDP
								: 0;
		return match->mask.parts & HAS_PORTS;
	default:
		if (!text_number(text, &number) || number > field->max)
			return false;
		bytes_put(&value, field->bytes, number);
		bytes_put(&mask, field->bytes, field->max);
		return true;
	}
}

bool match_parse(struct match *match, char *const *words, struct text_error *error)
{
	bool seen[ARRAY_SIZE(fields)] = { false };

	*match = (struct match){ 0 };
	for (; *words; words++) {
		size_t length = strcspn(*words, "="), i = 0;

		while (i < ARRAY_SIZE(fields) &&
		       (strncasecmp(*words, fields[i].name, length) != 0 || fields[i].name[length]))
			i++;
		if (i == ARRAY_SIZE(fields) || !(*words)[length])
			return text_mistake(
				error,
				"'%.40s' is no FIELD=VALUE; there are src-mac, dst-mac, type, "
				"vlan, src-ip, dst-ip, proto, src-port and dst-port",
				*words);
		if (seen[i])
			return text_mistake(error, "%s is given twice", fields[i].name);
		seen[i] = true;
		if (!parse_value(match, &fields[i], *words + length + 1))
			return text_mistake(error, "%s must be %s, not '%.60s'", fields[i].name,
					    fields[i].valid, *words + length + 1);
	}
	if ((match->mask.parts & HAS_IP) == HAS_IP)
		return text_mistake(error, "one address is IPv4, and the other IPv6");
	if ((match->mask.src_port || match->mask.dst_port) && !(match->mask.parts & HAS_PORTS))
		return text_mistake(error, "a port needs proto=tcp or proto=udp");
	return true;
}

static void add(struct match_rule *rule, const void *spec, uint16_t size)
{
	memcpy((char *)rule + rule->attr.size, spec, size);
	rule->attr.size += size;
	rule->attr.num_of_specs++;
}

static void add_headers(struct match_rule *rule, const struct match *match)
{
	struct ibv_flow_spec_eth eth = { IBV_FLOW_SPEC_ETH, sizeof(eth) };
	struct ibv_flow_spec_ipv4 ipv4 = { IBV_FLOW_SPEC_IPV4, sizeof(ipv4) };
	struct ibv_flow_spec_ipv6 ipv6 = { IBV_FLOW_SPEC_IPV6, sizeof(ipv6) };
	const struct frame_fields *value = &match->value, *mask = &match->mask;

	_Static_assert(sizeof(eth.val) == AT(src_ip), "the fields start as the filter does");
	memcpy(&eth.val, value, sizeof(eth.val));
	memcpy(&eth.mask, mask, sizeof(eth.mask));
	add(rule, &eth, sizeof(eth));
	if (mask->parts & HAS_IPV4) {
		memcpy(&ipv4.val.src_ip, value->src_ip, sizeof(ipv4.val.src_ip));
		memcpy(&ipv4.val.dst_ip, value->dst_ip, sizeof(ipv4.val.dst_ip));
		memcpy(&ipv4.mask.src_ip, mask->src_ip, sizeof(ipv4.mask.src_ip));
		memcpy(&ipv4.mask.dst_ip, mask->dst_ip, sizeof(ipv4.mask.dst_ip));
		add(rule, &ipv4, sizeof(ipv4));
	} else if (mask->parts & HAS_IPV6) {
		memcpy(&ipv6.val, (const char *)value + AT(src_ip), AT(src_port) - AT(src_ip));
		memcpy(&ipv6.mask, (const char *)mask + AT(src_ip), AT(src_port) - AT(src_ip));
		add(rule, &ipv6, sizeof(ipv6));
	}
}

struct match_rule match_rule(const struct match *match, uint8_t port, uint16_t priority)
{
	struct match_rule rule = {
		{ .size = sizeof(rule.attr), .priority = priority, .port = port }
	};
	struct ibv_flow_spec_tcp_udp ports = { match->mask.parts & HAS_TCP ? IBV_FLOW_SPEC_TCP
									   : IBV_FLOW_SPEC_UDP,
					       sizeof(ports),
					       { match->value.dst_port, match->value.src_port },
					       { match->mask.dst_port, match->mask.src_port } };

	add_headers(&rule, match);
	if (match->mask.parts & HAS_PORTS)
		add(&rule, &ports, sizeof(ports));
	return rule;
}
