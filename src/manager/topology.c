#include "manager/topology.h"

#include "abi/identity.h"

#include <ctype.h>
#include <fnmatch.h>
#include <strings.h>

#define MAX_DEPTH 8
#define MAX_LMC 7

/* ibsim starts its GUIDs here. */
#define FIRST_ADAPTER_GUID 0x100000
#define FIRST_SWITCH_GUID 0x200000
#define FIRST_ROUTER_GUID 0x300000

struct parser {
	struct topology *topology;
	struct place place;
	const char *at;
	unsigned depth;
	bool is_in_node;
	struct topology_node next; /* what the lines before a node say of it */
	uint64_t guids[NODE_ROUTER + 1], guid_bases[NODE_ROUTER + 1];
	struct link_rate rate;
};

#define mistake(parser, ...) topology_mistake((parser)->topology, (parser)->place, __VA_ARGS__)

static bool expected(struct parser *parser, const char *what)
{
	return *parser->at ? mistake(parser, "expected %s at '%.40s'", what, parser->at)
			   : mistake(parser, "expected %s before the end of the line", what);
}

static char peek(struct parser *parser)
{
	parser->at += strspn(parser->at, " \t");
	return *parser->at;
}

/* A word is taken only whole. */
static bool take(struct parser *parser, const char *text)
{
	size_t length = strlen(text);

	peek(parser);
	if (strncasecmp(parser->at, text, length) != 0 ||
	    (isalpha((unsigned char)text[length - 1]) &&
	     isalpha((unsigned char)parser->at[length])))
		return false;
	parser->at += length;
	return true;
}

static bool take_number(struct parser *parser, int base, uint64_t *value)
{
	char *end;

	if (!isxdigit((unsigned char)peek(parser)))
		return false;
	errno = 0;
	*value = strtoull(parser->at, &end, strncasecmp(parser->at, "0x", 2) ? base : 16);
	if (errno || end == parser->at)
		return false;
	parser->at = end;
	return true;
}

static bool need_number(struct parser *parser, const char *what, uint32_t least, uint32_t most,
			uint32_t *result)
{
	uint64_t value;

	if (!take_number(parser, 10, &value))
		return expected(parser, what);
	*result = (uint32_t)value;
	return (value >= least && value <= most) ||
	       mistake(parser, "%s must be from %u to %u, not %llu", what, least, most,
		       (unsigned long long)value);
}

static bool need_quoted(struct parser *parser, const char *what, char *text, size_t size)
{
	const char *end = peek(parser) == '"' ? strchr(parser->at + 1, '"') : NULL;

	if (!end || end == parser->at + 1)
		return expected(parser, what);
	if ((size_t)(end - parser->at) > size)
		return mistake(parser, "%s has more than %zu bytes", what, size - 1);
	snprintf(text, size, "%.*s", (int)(end - parser->at - 1), parser->at + 1);
	parser->at = end + 1;
	return true;
}

static bool need_end(struct parser *parser)
{
	return !peek(parser) || *parser->at == '#' || expected(parser, "the end of the line");
}

static bool take_guid_in_brackets(struct parser *parser, uint64_t *guid)
{
	return !take(parser, "(") || (take_number(parser, 16, guid) && take(parser, ")")) ||
	       expected(parser, "a GUID and ')'");
}

/* As in [12], [12][ext 6] or [1](2c9030001e3f1). */
static bool need_port(struct parser *parser, uint32_t most, uint32_t *number, uint64_t *guid)
{
	if (!need_number(parser, "a port's number", 1, most, number))
		return false;
	if (!take(parser, "]"))
		return expected(parser, "']'");
	if (take(parser, "[ext"))
		parser->at += strspn(parser->at, " 0123456789]");
	return take_guid_in_brackets(parser, guid);
}

static bool take_lids(struct parser *parser, struct lid_range *lids)
{
	if (take(parser, "lid") && !need_number(parser, "a LID", 0, UINT16_MAX, &lids->lid))
		return false;
	if (take(parser, "lmc") && !need_number(parser, "an LMC", 0, MAX_LMC, &lids->lmc))
		return false;
	/* A port that no manager has found yet can have the permissive LID. */
	lids->lid = lids->lid == LID_PERMISSIVE ? 0 : lids->lid;
	return lids->lid < LID_MULTICAST ||
	       mistake(parser, "LID %u is past the last, %u", lids->lid, LID_MULTICAST - 1);
}

/* In a comment. It may hold quotation marks itself. */
static void take_description(struct parser *parser, char description[NODE_DESCRIPTION_BYTES + 1])
{
	const char *end = peek(parser) == '"' ? strrchr(parser->at + 1, '"') : NULL;

	if (!end)
		return;
	snprintf(description, NODE_DESCRIPTION_BYTES + 1, "%.*s", (int)(end - parser->at - 1),
		 parser->at + 1);
	parser->at = end + 1;
}

/* As in 4xFDR10. Anything else in a comment is left alone. */
static bool take_rate(struct parser *parser, struct link_rate *rate)
{
	char *end;
	unsigned long lanes =
		isdigit((unsigned char)peek(parser)) ? strtoul(parser->at, &end, 10) : 0;

	if (!lanes || tolower((unsigned char)*end) != 'x')
		return true;
	parser->at = end + 1;
	if (lanes > UINT8_MAX || !link_width_bit((uint32_t)lanes))
		return mistake(parser, "a link has 1, 2, 4, 8 or 12 lanes, not %lu", lanes);
	rate->lanes = (uint8_t)lanes;
	for (unsigned speed = 0; speed < LINK_SPEEDS; speed++) {
		if (take(parser, link_speed_name((uint8_t)speed))) {
			rate->speed = (uint8_t)speed; /* FDR10 comes before FDR */
			return true;
		}
	}
	return take(parser, "???") || expected(parser, "a speed from SDR to XDR");
}

/* ibsim's masks. Its examples say that a width of 4 means four lanes. */
static bool take_mask(struct parser *parser, char kind, struct link_rate *rate)
{
	uint32_t mask;

	if (!take(parser, "="))
		return expected(parser, "'='");
	if (!need_number(parser, kind == 'w' ? "a width" : "a speed", kind == 'w',
			 kind == 'w'   ? 31
			 : kind == 's' ? 7
				       : 15,
			 &mask))
		return false;
	if (kind == 'w')
		rate->lanes = mask == 4 ? 4 : link_most_lanes(mask);
	else if (kind == 'e' && mask)
		rate->speed = (uint8_t)(FDR - 1 + log2_ceil(mask + 1));
	else if (rate->speed == LINK_SPEEDS || rate->speed < FDR)
		rate->speed = (uint8_t)(kind == 's' && mask ? log2_ceil(mask + 1) - 1 : QDR);
	return true;
}

/* Returns NULL without memory. */
static void *grow(void *array, uint32_t count, size_t size)
{
	return count & (count - 1) ? array : reallocarray(array, max_u64(2ULL * count, 1), size);
}

static bool count_lid(struct parser *parser)
{
	return ++parser->topology->lid_count < LID_MULTICAST ||
	       mistake(parser, "the subnet needs more than the %u LIDs that there are",
		       LID_MULTICAST - 1);
}

static bool parse_link(struct parser *parser)
{
	struct topology *topology = parser->topology;
	struct topology_link link = { parser->place, topology->node_count - 1, .remote_number = 1,
				      .rate = parser->rate };
	char ignored[NODE_DESCRIPTION_BYTES + 1];
	uint64_t remote_guid;

	if (!parser->is_in_node)
		return mistake(parser, "a port must follow its node's Switch, Ca or Hca line");

	const struct topology_node *node = &topology->nodes[link.node];

	if (!need_port(parser, node->port_count, &link.number, &link.guid) ||
	    !need_quoted(parser, "the quoted name of a node", link.remote, sizeof(link.remote)) ||
	    (take(parser, "[") &&
	     !need_port(parser, MAX_NODE_PORTS, &link.remote_number, &remote_guid)))
		return false;
	for (char kind;
	     (kind = (char)tolower((unsigned char)peek(parser))) && strchr("wse", kind);) {
		parser->at++;
		if (!take_mask(parser, kind, &link.rate))
			return false;
	}
	if (!take_rate(parser, &link.rate) || !need_end(parser))
		return false;
	/* As in: # lid 2 lmc 0 "the peer's description" lid 1 4xQDR */
	if (take(parser, "#")) {
		if (!take_lids(parser, &link.lids))
			return false;
		take_description(parser, ignored);
		if (!take_lids(parser, &(struct lid_range){ 0 }) || !take_rate(parser, &link.rate))
			return false;
	}
	/* The node has counted one LID already. */
	if (node->type != NODE_SWITCH && topology->link_count &&
	    topology->links[topology->link_count - 1].node == link.node && !count_lid(parser))
		return false;

	struct topology_link *links = grow(topology->links, topology->link_count, sizeof(link));

	if (!links)
		return mistake(parser, "out of memory");
	topology->links = links;
	links[topology->link_count++] = link;
	return true;
}

static bool parse_node(struct parser *parser, enum node_type type)
{
	struct topology *topology = parser->topology;
	struct topology_node node = parser->next;

	node.place = parser->place;
	node.type = type;
	node.guid = parser->guids[type];
	if (!need_number(parser, "the number of ports", 1, MAX_NODE_PORTS, &node.port_count) ||
	    !need_quoted(parser, "the node's quoted name", node.name, sizeof(node.name)) ||
	    !need_end(parser) || !count_lid(parser))
		return false;
	memcpy(node.description, node.name, sizeof(node.name));
	/* As in: # "description" enhanced port 0 lid 6 lmc 0 */
	if (take(parser, "#")) {
		take_description(parser, node.description);
		node.has_enhanced_port = take(parser, "enhanced");
		take(parser, "base");
		if (take(parser, "port"))
			take_number(parser, 10, &(uint64_t){ 0 });
		if (type == NODE_SWITCH && !take_lids(parser, &node.lids))
			return false;
	}

	struct topology_node *nodes = grow(topology->nodes, topology->node_count, sizeof(node));

	if (!nodes)
		return mistake(parser, "out of memory");
	topology->nodes = nodes;
	nodes[topology->node_count++] = node;
	parser->guids[type] += type == NODE_SWITCH ? 1 : node.port_count + 1;
	parser->next = (struct topology_node){ .vendor_id = VENDOR_ID, .device_id = PART_ID };
	parser->is_in_node = true;
	return true;
}

/* After a '+' it counts from the last one that had an '='. */
static bool parse_guid(struct parser *parser, enum node_type type)
{
	bool is_relative = take(parser, "+");
	uint64_t value;

	if ((!is_relative && !take(parser, "=")) || !take_number(parser, 10, &value))
		return expected(parser, "'=' and a GUID");
	if (!is_relative)
		parser->guid_bases[type] = value;
	parser->guids[type] = parser->guid_bases[type] + (is_relative ? value : 0);
	return take_guid_in_brackets(parser, &parser->next.port_guid) && need_end(parser);
}

static bool parse_setting(struct parser *parser)
{
	struct topology_node *next = &parser->next;
	uint32_t *field = take(parser, "vendid")  ? &next->vendor_id
			  : take(parser, "devid") ? &next->device_id
						  : NULL;

	if (field)
		return (take(parser, "=") || expected(parser, "'='")) &&
		       need_number(parser, "an ID", 0,
				   field == &next->vendor_id ? 0xffffff : 0xffff, field);
	if (take(parser, "sysimgguid"))
		return (take(parser, "=") && take_number(parser, 10, &next->system_guid)) ||
		       expected(parser, "'=' and a GUID");
	if (take(parser, "width"))
		return take_mask(parser, 'w', &parser->rate);
	if (take(parser, "speed"))
		return take_mask(parser, 's', &parser->rate);
	if (take(parser, "extspeed"))
		return take_mask(parser, 'e', &parser->rate);
	if (take(parser, "do"))
		return mistake(parser, "ibsim's commands are not run; 'softhca fault' cuts links");
	return expected(parser, "Switch, Ca, Hca, Rt, a [port] or a setting such as caguid=");
}

/* NOLINTBEGIN(misc-no-recursion): files include each other, to MAX_DEPTH */
static bool parse_text(struct parser *parser, char *text, unsigned file);

static bool parse_include(struct parser *parser)
{
	struct place place = parser->place;
	unsigned file = place.file;
	char name[1024], *text;

	if (!need_quoted(parser, "the quoted name of a file", name, sizeof(name)) ||
	    !need_end(parser))
		return false;
	if (parser->depth == MAX_DEPTH)
		return mistake(parser, "files include each other more than %d deep", MAX_DEPTH);
	if (!parser->topology->include ||
	    !(text = parser->topology->include(parser->topology, name, &file)))
		return mistake(parser, "cannot include '%.200s'", name);
	parser->depth++;

	bool is_good = parse_text(parser, text, file);

	parser->depth--;
	parser->place = place;
	free(text);
	return is_good;
}

/* What ibnetdiscover and its libraries print on standard error, which people save with the rest. */
static bool is_warning(const char *line)
{
	static const char *const patterns[] = { "ibwarn: *", "ibpanic: *", "ibdebug: *",
						"*iberror: *", "*.c:[0-9]*; *" };
	char start[80];

	snprintf(start, sizeof(start), "%.*s", (int)strcspn(line, "\"#"), line);
	for (size_t i = 0; i < ARRAY_SIZE(patterns) && strchr(start, ':'); i++)
		if (!fnmatch(patterns[i], start, 0))
			return true;
	return false;
}

static bool parse_line(struct parser *parser)
{
	static const struct {
		const char *word;
		bool (*parse)(struct parser *parser, enum node_type type);
		enum node_type type;
	} starts[] = {
		{ "Switch", parse_node, NODE_SWITCH },	   { "Ca", parse_node, NODE_ADAPTER },
		{ "Hca", parse_node, NODE_ADAPTER },	   { "Rt", parse_node, NODE_ROUTER },
		{ "switchguid", parse_guid, NODE_SWITCH }, { "caguid", parse_guid, NODE_ADAPTER },
		{ "hcaguids", parse_guid, NODE_ADAPTER },  { "rtguid", parse_guid, NODE_ROUTER },
	};

	if (!peek(parser) || *parser->at == '#' || is_warning(parser->at))
		return true;
	if (take(parser, "["))
		return parse_link(parser);
	parser->is_in_node = false;
	for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
		if (take(parser, starts[i].word))
			return starts[i].parse(parser, starts[i].type);
	if (take(parser, "include"))
		return parse_include(parser);
	/* The headings of `ibnetdiscover --grouping`. */
	if (take(parser, "Chassis") || take(parser, "Non-Chassis") || take(parser, "Hostname"))
		return true;
	return parse_setting(parser) && need_end(parser);
}

static bool parse_text(struct parser *parser, char *text, unsigned file)
{
	parser->place = (struct place){ file, 0 };
	while ((parser->at = strsep(&text, "\n"))) {
		parser->place.line++;
		if (!parse_line(parser))
			return false;
	}
	return true;
}
/* NOLINTEND(misc-no-recursion) */

bool topology_parse(struct topology *topology, char *text)
{
	struct parser parser = { topology, .next = { .vendor_id = VENDOR_ID, .device_id = PART_ID },
				 .guids = { 0, FIRST_ADAPTER_GUID, FIRST_SWITCH_GUID,
					    FIRST_ROUTER_GUID },
				 .rate.speed = LINK_SPEEDS };

	memcpy(parser.guid_bases, parser.guids, sizeof(parser.guids));
	return parse_text(&parser, text, 0);
}

void topology_fini(struct topology *topology)
{
	free(topology->nodes);
	free(topology->links);
}
