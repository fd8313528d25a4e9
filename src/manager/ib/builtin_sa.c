/* The built-in subnet administrator (IBTA 15). */
#include "manager/ib/agents.h"
#include "manager/ib/builtin.h"
#include "manager/ib/sma.h"

enum {
	NODE_RECORD_LID = FIELD(0, 16),
	NODE_RECORD_INFO = 4,
	NODE_RECORD_BYTES = 112,
	CLASS_INFO_BYTES = 72,
};

struct query {
	struct management *management;
	struct subnet *subnet;
	uint32_t port;
	uint64_t components;
	const uint8_t *wanted;
	FILE *records;
	size_t count;
};

static void add(struct query *query, const uint8_t *record, size_t length)
{
	query->count += fwrite(record, length, 1, query->records);
}

static int class_info(struct query *query)
{
	add(query, (uint8_t[CLASS_INFO_BYTES]){ 1, SA_VERSION, [7] = BUILTIN_LIFETIME },
	    CLASS_INFO_BYTES);
	return 0;
}

static int nodes(struct query *query)
{
	/* By their bits in the component mask. */
	static const uint32_t fields[] = {
		0, 0, 0, 0, NODE_TYPE, NODE_PORT_COUNT, NODE_SYSTEM_GUID, NODE_GUID, NODE_PORT_GUID
	};
	struct subnet *subnet = query->subnet;

	subnet_for_each_end(end, subnet) {
		uint8_t record[NODE_RECORD_BYTES] = { 0 }, *info = record + NODE_RECORD_INFO;
		bool fits = subnet_has_lid(subnet, end->port,
					   query->components & 1
						   ? field_get(query->wanted, NODE_RECORD_LID)
						   : subnet_lid(subnet, end->port, 0));

		field_put(record, NODE_RECORD_LID, subnet_lid(subnet, end->port, 0));
		sma_describe_node(subnet, end->port, end->port, info);
		memcpy(info + NODE_INFO_BYTES, subnet_node_of(subnet, end->port)->description,
		       NODE_DESCRIPTION_BYTES);
		for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
			fits &= !fields[i] || !(query->components >> i & 1) ||
				field_get64(info, fields[i]) ==
					field_get64(query->wanted + NODE_RECORD_INFO, fields[i]);
		if (fits)
			add(query, record, sizeof(record));
	}
	return 0;
}

static union ibv_gid gid_at(const uint8_t *at)
{
	union ibv_gid gid;

	memcpy(&gid, at, sizeof(gid));
	return gid;
}

/* Returns the LID by which the end port is one side of the wanted path, or 0 if it is not. */
static uint32_t side_of_path(const struct query *query, uint32_t port, bool is_source)
{
	uint32_t lid = field_get(query->wanted, is_source ? PATH_SLID : PATH_DLID);
	union ibv_gid gid = gid_at(query->wanted + (is_source ? PATH_SGID : PATH_DGID));

	if (query->components & (is_source ? PATH_HAS_SGID : PATH_HAS_DGID) &&
	    subnet_find_gid(query->subnet, port, &gid) < 0)
		return 0;
	if (query->components & (is_source ? PATH_HAS_SLID : PATH_HAS_DLID))
		return subnet_has_lid(query->subnet, port, lid) ? lid : 0;
	return subnet_lid(query->subnet, port, 0);
}

static void add_path(struct query *query, uint32_t from, uint32_t slid, uint32_t dlid)
{
	struct subnet *subnet = query->subnet;
	uint32_t sl = query->components & PATH_HAS_SL ? field_get(query->wanted, PATH_SL) : 0;
	uint32_t pkey = query->components & PATH_HAS_PKEY ? field_get(query->wanted, PATH_PKEY)
							  : DEFAULT_PKEY;
	int index = subnet_find_partition(subnet, from, pkey);
	uint8_t record[PATH_BYTES] = { 0 };
	struct trace out, back;
	uint32_t mtu, mbps;

	if (index < 0 || !trace_route(subnet, &out, from, dlid, sl) ||
	    !trace_route(subnet, &back, out.end, slid, sl) ||
	    subnet_match_pkey(subnet, out.end, subnet_pkey(subnet, from, (uint32_t)index)) < 0)
		return;

	union ibv_gid gids[] = { subnet_gid(subnet, out.end, 0), subnet_gid(subnet, from, 0) };

	trail_measure(subnet, &out.trail, &mtu, &mbps);
	memcpy(record + PATH_DGID, gids, sizeof(gids));
	if (query->components & PATH_HAS_SERVICE_ID)
		field_copy(record, query->wanted, PATH_SERVICE_ID);
	field_put(record, PATH_DLID, dlid);
	field_put(record, PATH_SLID, slid);
	field_put(record, PATH_IS_REVERSIBLE, 1);
	field_put(record, PATH_PKEY, pkey);
	field_put(record, PATH_SL, sl);
	put_exactly(record, PATH_MTU, mtu);
	put_exactly(record, PATH_RATE, link_rate_code(mbps));
	put_exactly(record, PATH_LIFETIME, BUILTIN_LIFETIME);
	add(query, record, sizeof(record));
}

static int paths(struct query *query)
{
	subnet_for_each_end(source, query->subnet) {
		uint32_t slid = side_of_path(query, source->port, true), dlid;

		if (!slid)
			continue;
		subnet_for_each_end(destination, query->subnet)
			if ((dlid = side_of_path(query, destination->port, false)))
				add_path(query, source->port, slid, dlid);
		if (query->count * PATH_BYTES > MAX_MESSAGE_MAD_BYTES / 8)
			return STATUS_SA_NO_RESOURCES;
	}
	return 0;
}

static int groups(struct query *query)
{
	for (const uint8_t *record = NULL;
	     (record = builtin_next_group(query->management, record));)
		if (!(query->components & MEMBER_HAS_MGID) ||
		    !memcmp(record, query->wanted, sizeof(union ibv_gid)))
			add(query, record, MEMBER_BYTES);
	return 0;
}

static int change_membership(struct query *query, bool joins)
{
	union ibv_gid gid = gid_at(query->wanted + MEMBER_PORT_GID);
	uint8_t record[MEMBER_BYTES];

	if (subnet_find_gid(query->subnet, query->port, &gid) < 0)
		return STATUS_SA_INVALID;
	memcpy(record, query->wanted, sizeof(record));

	int status = joins ? builtin_join(query->management, query->port, record, query->components)
			   : builtin_leave(query->management, query->port, record);

	add(query, record, sizeof(record));
	return status;
}

static int run(struct query *query, uint32_t method, uint32_t attribute)
{
	if (method == METHOD_SET || method == METHOD_DELETE)
		return attribute == SA_MEMBER_RECORD
			       ? change_membership(query, method == METHOD_SET)
			       : STATUS_BAD_ATTRIBUTE;
	switch (attribute) {
	case ATTRIBUTE_CLASS_PORT_INFO:
		return class_info(query);
	case SA_NODE_RECORD:
		return nodes(query);
	case SA_PATH_RECORD:
		return paths(query);
	case SA_MEMBER_RECORD:
		return groups(query);
	default:
		return STATUS_BAD_ATTRIBUTE;
	}
}

void builtin_administer(struct mad_agent *agent, const struct mad_address *address,
			const uint8_t *mad, size_t length, int error)
{
	struct management *management = container_of(agent, struct management, administrator);
	uint32_t method = field_get(mad, MAD_METHOD);
	char *text = NULL;
	struct query query = { management, management->subnet, address->port };

	if (error || !(query.records = open_memstream(&text, &length)))
		return;
	query.components = field_get64(mad, SA_COMPONENTS);
	query.wanted = mad + SA_DATA;
	fwrite(mad, SA_DATA, 1, query.records);

	int status = run(&query, method, field_get(mad, MAD_ATTRIBUTE));

	if (!status && method != METHOD_GET_TABLE && query.count != 1)
		status = query.count ? STATUS_SA_TOO_MANY_RECORDS : STATUS_SA_NO_RECORDS;
	if (!fclose(query.records) && length >= SA_DATA) {
		uint8_t *response = (uint8_t *)text;

		length = status ? SA_DATA : length;
		mad_turn(response, (uint32_t)status);
		memset(response + MAD_HEADER_BYTES, 0, RMPP_PAYLOAD - MAD_HEADER_BYTES);
		field_put(response, RMPP_IS_ACTIVE, method == METHOD_GET_TABLE);
		field_put(response, SA_RECORD_WORDS,
			  (length - SA_DATA) / max_u64(query.count, 1) / 8);
		agent_send(management, agent, address, response, length,
			   (struct mad_patience){ 0 });
	}
	free(text);
}
