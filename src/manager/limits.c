#include "manager/limits.h"

#include "util/text_number.h"

#include "abi/records.h"

#include <strings.h>

#define FORMAT_VERSION 1
#define LONGEST_LINE 200

#define AT(field) offsetof(struct limits, field)
#define OBJECTS(kind) AT(objects[RESOURCE_##kind])

/* The names are those that ibv_devinfo prints. */
static const struct limit {
	const char *name;
	size_t offset;
	uint32_t least, most, values[PROFILES];
} table[] = {
	{ "max_qp", OBJECTS(QP), 1, 1 << 20, { 1 << 17, 4096, 8 } },
	{ "max_qp_wr", AT(qp_wr), 1, 32768, { 32768, 16384, 64 } },
	{ "max_sge", AT(sge), 1, OFFERED_SGE, { OFFERED_SGE, 16, 2 } },
	{ "max_inline_data", AT(inline_bytes), 0, 4096, { 1024, 512, 64 } },
	{ "max_qp_rd_atom", AT(rd_atomic), 1, 128, { 128, 16, 2 } },
	{ "max_cq", OBJECTS(CQ), 1, 1 << 21, { 1 << 18, 8192, 8 } },
	{ "max_cqe", AT(cqe), 1, (1 << 22) - 1, { (1 << 22) - 1, 65535, 255 } },
	{ "num_comp_vectors", AT(completion_vectors), 1, 1024, { 8, 4, 1 } },
	{ "max_srq", OBJECTS(SRQ), 0, 1 << 20, { 1 << 17, 1024, 2 } },
	{ "max_srq_wr", AT(srq_wr), 1, 65536, { 65536, 16384, 64 } },
	{ "max_pd", OBJECTS(PD), 1, 1 << 24, { 1 << 20, 4096, 4 } },
	{ "max_mr", OBJECTS(MR), 1, 1 << 24, { 1 << 20, 65536, 8 } },
	{ "max_mw", OBJECTS(MW), 0, 1 << 24, { 1 << 20, 4096, 4 } },
	{ "max_ah", OBJECTS(AH), 0, INT32_MAX, { 1 << 20, 65536, 8 } },
	{ "max_xrcd", OBJECTS(XRCD), 0, 1 << 20, { 1 << 16, 256, 2 } },
	{ "max_td", OBJECTS(TD), 0, 1 << 20, { 1 << 16, 256, 2 } },
	{ "max_dm_size", OBJECTS(DM), 0, 1 << 30, { 1 << 20, 1 << 17, 4096 } },
	{ "max_mcast_grp", AT(groups), 0, MAX_GROUPS, { MAX_GROUPS, 128, 2 } },
	{ "max_mcast_qp_attach", AT(group_qps), 0, MAX_GROUP_QPS, { MAX_GROUP_QPS, 64, 2 } },
	{ "max_num_tags", AT(tags), 0, 32768, { 1024, 127, 4 } },
	{ "max_ops", AT(tag_ops), 0, 1 << 20, { 32768, 1024, 16 } },
	{ "max_mkey_entries", AT(layout_entries), 0, 1 << 20, { 65536, 1024, 4 } },
	{ "max_flow", OBJECTS(RULE), 0, MAX_RULES, { MAX_RULES, 1024, 8 } },
	{ "max_rwq_ind_table", OBJECTS(RSS_TABLE), 0, MAX_RSS_TABLES, { 1024, 64, 4 } },
	{ "max_counters", OBJECTS(COUNTERS), 0, 1 << 20, { 1 << 16, 256, 2 } },
	{ "max_hairpin", OBJECTS(HAIRPIN), 0, 1024, { 256, 16, 1 } },
};

static uint32_t *field_of(struct limits *limits, const struct limit *limit)
{
	return (uint32_t *)((char *)limits + limit->offset);
}

void limits_choose(struct limits *limits, enum profile profile)
{
	for (size_t i = 0; i < ARRAY_SIZE(table); i++)
		*field_of(limits, &table[i]) = table[i].values[profile % PROFILES];
}

const char *limits_describe(const struct limits *limits, size_t index, uint32_t *value)
{
	if (index >= ARRAY_SIZE(table))
		return NULL;
	*value = *field_of((struct limits *)limits, &table[index]);
	return table[index].name;
}

/* Takes off spaces and quotation marks. */
static char *trim(char *text)
{
	static const char around[] = " \t\"'";

	for (size_t length = strlen(text); length && strchr(around, text[length - 1]);)
		text[--length] = 0;
	return text + strspn(text, around);
}

static const struct limit *find_limit(const char *name)
{
	for (const struct limit *limit = table; limit < table + ARRAY_SIZE(table); limit++)
		if (!strcasecmp(name, limit->name))
			return limit;
	return NULL;
}

/* `seen` has, for each limit, the line that set it. */
static bool parse_line(struct limits *limits, char *line, unsigned seen[], struct text_error *error)
{
	char *divider = strpbrk(line, "=:");
	uint64_t number;

	if (!divider)
		return text_mistake(error, "expected NAME = NUMBER, not '%.60s'", line);
	*divider = 0;

	const char *name = trim(line), *value = trim(divider + 1);
	const struct limit *limit = find_limit(name);

	if (!strcasecmp(name, "version"))
		return (text_number(value, &number) && number == FORMAT_VERSION) ||
		       text_mistake(error, "this softhca reads version %d, not '%.60s'",
				    FORMAT_VERSION, value);
	if (!limit)
		return text_mistake(error, "'%.60s' is no limit; softhca(1) lists them", name);
	if (!text_number(value, &number) || number < limit->least || number > limit->most)
		return text_mistake(error, "%s must be a number from %u to %u, not '%.60s'",
				    limit->name, limit->least, limit->most, value);
	if (seen[limit - table])
		return text_mistake(error, "%s was set already, on line %u", limit->name,
				    seen[limit - table]);
	seen[limit - table] = error->line;
	*field_of(limits, limit) = (uint32_t)number;
	return true;
}

/*
 * Most of what `ibv_devinfo -v` prints is no limit of ours. A card may allow more than we can, and
 * the second `max_sge` is that of tag matching.
 */
static bool parse_devinfo_line(struct limits *limits, char *line, unsigned seen[],
			       struct text_error *error)
{
	char *divider = strchr(line, ':');
	uint64_t number;

	if (!divider)
		return !strchr(line, '=') || parse_line(limits, line, seen, error);
	*divider = 0;

	char *name = trim(line), *value = trim(divider + 1);
	const struct limit *limit =
		find_limit(!strcasecmp(name, "maximum available device memory") ? "max_dm_size"
			   : !strcasecmp(name, "max_rwq_indirection_tables") ? "max_rwq_ind_table"
									     : name);

	if (!limit || seen[limit - table])
		return true;
	*(strcasestr(value, "Bytes") ?: strchr(value, 0)) = 0;
	if (!text_number(value, &number))
		return text_mistake(error, "%s must be a number, not '%.60s'", limit->name, value);
	seen[limit - table] = error->line;
	*field_of(limits, limit) = (uint32_t)max_u64(min_u64(number, limit->most), limit->least);
	return true;
}

static bool starts_device(const char *line)
{
	return !strncasecmp(line + strspn(line, " \t"), "hca_id:", strlen("hca_id:"));
}

static bool is_devinfo(const char *text)
{
	while (!starts_device(text)) {
		text = strchr(text, '\n');
		if (!text)
			return false;
		text++;
	}
	return true;
}

bool limits_parse(struct limits *limits, const char *text, struct text_error *error)
{
	unsigned seen[ARRAY_SIZE(table)] = { 0 }, device_line = 0;
	__auto_type parse = is_devinfo(text) ? parse_devinfo_line : parse_line;

	for (error->line = 1; *text; error->line++) {
		size_t length = strcspn(text += strspn(text, " \t"), "#\n");
		char line[LONGEST_LINE] = "";

		if (length >= sizeof(line))
			return text_mistake(error, "the line is too long");
		memcpy(line, text, length);
		if (starts_device(line) && device_line)
			break;
		if (starts_device(line))
			device_line = error->line;
		if (length && !parse(limits, trim(line), seen, error))
			return false;
		text = strchrnul(text, '\n');
		text += *text != 0;
	}
	error->line = device_line;
	return !device_line || seen[0] ||
	       text_mistake(error, "this output of ibv_devinfo has no limits; run it with -v");
}
