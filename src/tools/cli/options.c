#include "tools/cli/options.h"

#include "ipc/debug_settings.h"
#include "tools/cli/fault_value.h"
#include "tools/cli/report.h"
#include "util/os.h"
#include "util/text_number.h"

#include <ctype.h>
#include <net/if.h>
#include <strings.h>

struct option_info {
	const char *name, *variable, *help, *value_name;
	/* NULL for a flag. */
	bool (*parse)(const struct option_info *info, void *field, const char *value);
	size_t offset;
	const char *valid;
	uint32_t max;		/* for a quantity, its enum value_kind */
	const char *choices[3]; /* the default first */
};

static bool parse_name(UNUSED const struct option_info *info, void *field, const char *value)
{
	static const char allowed[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
	size_t length = strlen(value);

	if (!length || length > FABRIC_NAME_MAX || strspn(value, allowed) != length)
		return false;
	memcpy(field, value, length + 1);
	return true;
}

static bool parse_interface(UNUSED const struct option_info *info, void *field, const char *value)
{
	size_t length = strlen(value);

	if (!length || length >= IF_NAMESIZE || strpbrk(value, "/: \t\r\n"))
		return false;
	memcpy(field, value, length + 1);
	return true;
}

static bool parse_count(const struct option_info *info, void *field, const char *value)
{
	char *end;
	unsigned long number = strtoul(value, &end, 10);

	*(uint32_t *)field = (uint32_t)number;
	return isdigit((unsigned char)value[0]) && !*end && number >= 1 && number <= info->max;
}

static bool parse_choice(const struct option_info *info, void *field, const char *value)
{
	for (uint32_t i = 0; i < ARRAY_SIZE(info->choices) && info->choices[i]; i++) {
		if (!strcasecmp(value, info->choices[i])) {
			*(uint32_t *)field = i;
			return true;
		}
	}
	return false;
}

static bool parse_path(UNUSED const struct option_info *info, void *field, const char *value)
{
	*(const char **)field = value;
	return *value;
}

/* A P_Key, of 16 bits, must name a partition. */
static bool parse_key(const struct option_info *info, void *field, const char *value)
{
	uint64_t number;

	if (!text_number(value, &number) || number > info->max)
		return false;
	*(uint32_t *)field = (uint32_t)number;
	return info->max != UINT16_MAX || number % PKEY_FULL_MEMBER;
}

static bool parse_repeated(UNUSED const struct option_info *info, void *field, const char *value)
{
	const char **values = field;
	size_t count = 0;

	while (values[count])
		count++;
	return count < MAX_REPEATS && *(values[count] = value);
}

static bool parse_seed(UNUSED const struct option_info *info, void *field, const char *value)
{
	return text_number(value, field) && *(uint64_t *)field <= INT64_MAX;
}

static bool parse_checks(const struct option_info *info, void *field, const char *value)
{
	uint32_t kinds;

	return parse_path(info, field, value) && debug_settings_parse_checks(value, &kinds);
}

static bool parse_quantity(const struct option_info *info, void *field, const char *value)
{
	struct fault fault = { 0 };
	char text[64];

	if ((size_t)snprintf(text, sizeof(text), "%s", value) >= sizeof(text))
		return false;

	/* As a fault does, it takes a space before the unit. */
	char *space = strchr(text, ' ');

	if (space && fault_value_is_unit(space + 1, strlen(space + 1)))
		memmove(space, space + 1, strlen(space));
	if (!fault_value_parse(info->max, text, &fault, field) || fault.terms.counts_packets)
		return false;
	if (info->max == VALUE_RATE)
		*(uint64_t *)field = fault.terms.value;
	return true;
}

#define FIELD(name) offsetof(struct options, name)
#define SETTING(name) FIELD(settings.name)
#define PATH(field) "FILE", parse_path, FIELD(field), "the name of a file"
#define INTERFACE(offset) "IF", parse_interface, offset, "the name of a network interface"
#define COUNT(offset, max) "N", parse_count, offset, "a number from 1 to " TEXT(max), max
#define ONE_OF(value_name, field, valid, ...) \
	value_name, parse_choice, SETTING(field), valid, .choices = { __VA_ARGS__ }
#define CHOICE(field, first, second) \
	ONE_OF(first "|" second, field, first " or " second, first, second)

static const struct option_info table[OPTION_IDS] = {
	[OPTION_FABRIC] = { "fabric", "SOFTHCA_FABRIC",
			    "which fabric; those of different names never meet (default: the link)",
			    "NAME", parse_name, SETTING(name),
			    "1 to " TEXT(FABRIC_NAME_MAX) " letters, digits, '.', '_' or '-'" },
	[OPTION_LINK] = { "link", "SOFTHCA_LINK",
			  "the kind of adapter: roce (the default), iwarp or ib",
			  ONE_OF("KIND", link, "roce, iwarp or ib", "roce", "iwarp", "ib") },
	[OPTION_MODEL] = { "model", "SOFTHCA_MODEL",
			   "mlx5 shows a ConnectX-5 to the stock libmlx5 (default softhca)",
			   ONE_OF("NAME", model, "softhca or mlx5", "softhca", "mlx5") },
	[OPTION_NETDEV] = { "netdev", "SOFTHCA_NETDEV", "reach other hosts through this interface",
			    INTERFACE(SETTING(netdev)) },
	[OPTION_DEVICES] = { "devices", "SOFTHCA_DEVICES",
			     "how many adapters, up to " TEXT(MAX_DEVICES) " (default 1)",
			     COUNT(SETTING(device_count), MAX_DEVICES) },
	[OPTION_PORTS] = { "ports", "SOFTHCA_PORTS",
			   "ports on each adapter, up to " TEXT(MAX_PORTS) " (default 1)",
			   COUNT(SETTING(port_count), MAX_PORTS) },
	[OPTION_PATH] = { "path", "SOFTHCA_PATH",
			  "wire sends packets even on this host (default auto)",
			  CHOICE(path, "auto", "wire") },
	[OPTION_MEMORY] = { "memory", "SOFTHCA_MEMORY",
			    "copy never remaps a program's pages (default auto)",
			    CHOICE(memory_mode, "auto", "copy") },
	[OPTION_GSO] = { "gso", "SOFTHCA_GSO",
			 "off gives the kernel each RoCE packet alone (default on)",
			 CHOICE(gso, "on", "off") },
	[OPTION_MPA] = { "mpa", "SOFTHCA_MPA", "the MPA revision that iWARP asks for (default 2)",
			 CHOICE(mpa, "2", "1") },
	[OPTION_MPA_CRC] = { "mpa-crc", "SOFTHCA_MPA_CRC",
			     "whether iWARP asks for CRC32c (default on)",
			     CHOICE(mpa_crc, "on", "off") },
	[OPTION_PROFILE] = { "profile", "SOFTHCA_PROFILE",
			     "the adapter's limits: default, small or tiny",
			     ONE_OF("NAME", profile, "default, small or tiny", "default", "small",
				    "tiny") },
	[OPTION_SETTINGS] = { "settings", "SOFTHCA_SETTINGS", "a file that changes single limits",
			      PATH(settings_file) },
	[OPTION_SM] = { "sm", "SOFTHCA_SM",
			"external leaves an InfiniBand subnet to opensm (default builtin)",
			ONE_OF("WHO", sm, "builtin or external", "builtin", "external") },
	[OPTION_TOPOLOGY] = { "topology", "SOFTHCA_TOPOLOGY",
			      "an InfiniBand subnet, as ibsim or ibnetdiscover writes it",
			      PATH(topology_file) },
	[OPTION_NODE] = { "node", "SOFTHCA_NODE",
			  "the subnet's adapter that the program gets (default: the first)", "NAME",
			  parse_path, FIELD(node), "the name of a node" },
	[OPTION_FAULT] = { "fault", "SOFTHCA_FAULT",
			   "inject a fault, such as drop=1%; may be repeated", "FAULT",
			   parse_repeated, FIELD(faults),
			   "a fault, up to " TEXT(MAX_REPEATS) " times" },
	[OPTION_FAULT_PLAN] = { "fault-plan", "SOFTHCA_FAULT_PLAN", "inject the faults of a file",
				PATH(fault_plan) },
	[OPTION_SEED] = { "seed", SEED_VARIABLE,
			  "repeat the choices of faults and checks (default: random)", "N",
			  parse_seed, FIELD(seed), "a number of up to 63 bits" },
	[OPTION_EXPLAIN] = { "explain", EXPLAIN_VARIABLE,
			     "say on stderr why a verb or a request fails or hangs", "" },
	[OPTION_MEMLOCK] = { "memlock", MEMLOCK_VARIABLE,
			     "count regions against 'ulimit -l', as Linux does", "" },
	[OPTION_CHECK] = { "check", CHECK_VARIABLE,
			   "report mistakes that hardware would punish only at times", "" },
	[OPTION_CHECK_SKIP] = { "check-skip", CHECK_SKIP_VARIABLE,
				"leave out these parts of --check, such as leaks,cq", "LIST",
				parse_checks, FIELD(skipped_checks),
				"one or more of " CHECK_NAMES ", between commas" },
	[OPTION_SUPPRESSIONS] = { "suppressions", "SOFTHCA_SUPPRESSIONS",
				  "findings that --check is to leave out; may be repeated", "FILE",
				  parse_repeated, FIELD(suppression_files),
				  "the name of a file, up to " TEXT(MAX_REPEATS) " times" },
	[OPTION_CHECK_ALL] = { "check-all", "SOFTHCA_CHECK_ALL",
			       "--check, with the known findings of middleware too", "" },
	[OPTION_TRACE] = { "trace", "SOFTHCA_TRACE",
			   "write the fabric's verbs and requests for Perfetto", PATH(trace_file) },
	[OPTION_FINDINGS_JSON] = { "findings-json", "SOFTHCA_FINDINGS_JSON",
				   "--check, and write its findings as JSON; - is stdout",
				   PATH(findings_file) },
	[OPTION_CAPTURE] = { "capture", "SOFTHCA_CAPTURE",
			     "write the fabric's packets as pcapng; - is stdout",
			     PATH(capture_file) },
	[OPTION_SUMMARY] = { "summary", "SOFTHCA_SUMMARY",
			     "print each host's bytes, operations and errors at the end", "" },
	[OPTION_SUMMARY_JSON] = { "summary-json", "SOFTHCA_SUMMARY_JSON",
				  "write the same as JSON; - is stdout", PATH(summary_file) },
	[OPTION_REQUIRE_TRAFFIC] = { "require-traffic", "SOFTHCA_REQUIRE_TRAFFIC",
				     "fail if no RDMA byte has moved", "" },
	[OPTION_SYSFS] = { "sysfs", "SOFTHCA_SYSFS",
			   "mount the adapters in /sys, for Go and static programs", "" },
	[OPTION_HOSTS] = { "hosts", "SOFTHCA_HOSTS",
			   "how many hosts, up to " TEXT(
				   MAX_HOSTS) " (default 2, or the topology's)",
			   COUNT(SETTING(host_count), MAX_HOSTS) },
	[OPTION_LINK_RATE] = { "link-rate", "SOFTHCA_LINK_RATE",
			       "the rate of each host's link, such as 1gbit", "RATE",
			       parse_quantity, FIELD(shape.bits_per_s),
			       "a rate such as 1gbit or 100MB/s", VALUE_RATE },
	[OPTION_LINK_DELAY] = { "link-delay", "SOFTHCA_LINK_DELAY",
				"the time from one host to another, such as 100us", "TIME",
				parse_quantity, FIELD(shape.delay_ns),
				"a time such as 50us, 10ms or 2s", VALUE_TIME },
	[OPTION_LINK_QUEUE] = { "link-queue", "SOFTHCA_LINK_QUEUE",
				"the switch drops what it cannot queue in this (default 256KB)",
				"SIZE", parse_quantity, FIELD(shape.queue_bytes), SIZE_HINT,
				VALUE_SIZE },
	[OPTION_LINK_MARK] = { "link-mark", "SOFTHCA_LINK_MARK",
			       "the switch marks with ECN while its queue is longer than this",
			       "SIZE", parse_quantity, FIELD(shape.mark_bytes), SIZE_HINT,
			       VALUE_SIZE },
	[OPTION_JSON] = { "json", NULL, "print JSON", "" },
	[OPTION_CHANNELS] = { "channels", NULL,
			      "how many queues each way, up to " TEXT(
				      MAX_CHANNELS) " (default: the CPUs, up to 4)",
			      COUNT(FIELD(channels), MAX_CHANNELS) },
	[OPTION_DAEMON] = { "daemon", NULL, "go on in the background once it is ready", "" },
	[OPTION_NAME] = { "name", NULL, "the interface's name", INTERFACE(FIELD(interface)) },
	[OPTION_PKEY] = { "pkey", NULL,
			  "the partition of ipoib's child interface, or one more for a guest",
			  "KEY", parse_key, FIELD(pkey), "a P_Key from 0x8001 to 0xffff",
			  UINT16_MAX },
	[OPTION_QKEY] = { "qkey", NULL,
			  "the broadcast group's Q_Key (default: its own, or 0xb1b if it is new)",
			  "KEY", parse_key, FIELD(qkey), "a number up to 0xffffffff", UINT32_MAX },
};

const char *options_name(enum option_id id)
{
	return table[id].name;
}

const char *options_variable(enum option_id id)
{
	return table[id].variable;
}

bool options_takes_value(enum option_id id)
{
	return table[id].parse;
}

const char *options_choice(enum option_id id, size_t index)
{
	if (id == OPTION_CHECK_SKIP)
		return index < CHECK_KINDS ? check_name((enum check_kind)index) : NULL;
	return index < ARRAY_SIZE(table[id].choices) ? table[id].choices[index] : NULL;
}

struct option_text options_value(const struct fabric_settings *settings, enum option_id id)
{
	const struct option_info *info = &table[id];
	const void *field =
		(const char *)settings + (info->offset - offsetof(struct options, settings));
	struct option_text value;

	if (info->parse == parse_count)
		snprintf(value.text, sizeof(value.text), "%u", *(const uint32_t *)field);
	else
		snprintf(value.text, sizeof(value.text), "%s",
			 info->parse == parse_choice ? info->choices[*(const uint32_t *)field %
								     ARRAY_SIZE(info->choices)]
						     : (const char *)field);
	return value;
}

static bool set(struct options *options, enum option_id id, const char *source, const char *value)
{
	bool is_on = true;

	if (!table[id].parse && *value && !debug_settings_parse_switch(value, &is_on))
		return fail(false, "%s must be 1 or 0, not '%s'", source, value);
	if (table[id].parse &&
	    !table[id].parse(&table[id], (char *)options + table[id].offset, value))
		return fail(false, "%s%s must be %s, not '%s'",
			    source == table[id].name ? "--" : "", source, table[id].valid, value);
	options->given |= is_on ? OPTION_BIT(id) : 0;
	return true;
}

enum option_id options_find(const char *word, uint64_t allowed)
{
	size_t length = strcspn(word + 2, "=");
	enum option_id id = 0;

	while (id < OPTION_IDS &&
	       (word[1] != '-' || !(allowed & OPTION_BIT(id)) || strlen(table[id].name) != length ||
		strncmp(table[id].name, word + 2, length) != 0))
		id++;
	return id;
}

/* Steps over the option, and over its value if that is the next word. */
static bool take_option(struct options *options, const char *command, uint64_t allowed,
			char ***words)
{
	const char *word = *(*words)++, *equals = strchr(word, '=');
	enum option_id id = options_find(word, allowed);

	if (id == OPTION_IDS)
		return fail(false, "%s has no option '%s'; see 'softhca %s --help'", command, word,
			    command);
	if (!table[id].parse && equals)
		return fail(false, "--%s takes no value", table[id].name);
	if (table[id].parse && !equals && !**words)
		return fail(false, "--%s needs a value: %s", table[id].name, table[id].valid);
	return set(options, id, table[id].name,
		   equals	     ? equals + 1
		   : table[id].parse ? *(*words)++
				     : "");
}

#define SUBNET_OPTIONS                                                                   \
	(OPTION_BIT(OPTION_SM) | OPTION_BIT(OPTION_TOPOLOGY) | OPTION_BIT(OPTION_NODE) | \
	 OPTION_BIT(OPTION_PKEY))

static const char *first_name(uint64_t bits)
{
	return table[__builtin_ctzll(bits)].name;
}

/* An option or a command that is about a subnet stands for --link ib. */
static bool check_together(struct options *options, uint64_t allowed)
{
	struct fabric_settings *settings = &options->settings;
	bool is_ipoib = allowed & OPTION_BIT(OPTION_QKEY);
	/* In a cluster --node names a host, and --netdev the hosts' interface. */
	bool is_cluster = settings->host_count || allowed & SHAPING_OPTIONS;
	uint64_t of_subnet =
		options->given & SUBNET_OPTIONS & ~(is_cluster ? OPTION_BIT(OPTION_NODE) : 0);
	uint64_t counts = options->given & (OPTION_BIT(OPTION_DEVICES) | OPTION_BIT(OPTION_PORTS));

	if ((of_subnet || is_ipoib) && !(options->given & OPTION_BIT(OPTION_LINK))) {
		settings->link = LINK_INFINIBAND;
		options->given |= OPTION_BIT(OPTION_LINK);
	}
	if (settings->link == LINK_IWARP && settings->model == MODEL_MLX5)
		return fail(false, NO_IWARP_ON_MLX5);
	if (settings->link != LINK_INFINIBAND && is_ipoib)
		return fail(false, "ipoib needs --link ib");
	if (settings->link != LINK_INFINIBAND)
		return !of_subnet || fail(false, "--%s needs --link ib", first_name(of_subnet));
	if ((settings->netdev[0] && !is_cluster) || settings->path == PATH_WIRE)
		return fail(false,
			    "an InfiniBand subnet is on one host and sends no packets, so it takes "
			    "no %s",
			    settings->path == PATH_WIRE ? "--path wire" : "--netdev");
	return !counts || !options->topology_file ||
	       fail(false, "--%s cannot go with --topology, which says what the adapters are",
		    first_name(counts));
}

static bool is_option(const char *word)
{
	return word[0] == '-' && word[1];
}

/* Moves the arguments that come before an option, or its value, behind the two. */
static bool take_options(struct options *options, uint64_t allowed, char ***arguments)
{
	for (char **word = *arguments; *word;) {
		if (!is_option(*word) && allowed & OPTIONS_COME_FIRST)
			break;
		if (!is_option(*word)) {
			word++;
			continue;
		}

		char **option = word;
		bool is_last = !strcmp(*word, "--");

		options->wants_help = !strcmp(*word, "--help") || !strcmp(*word, "-h");
		if (is_last || options->wants_help)
			word++;
		else if (!take_option(options, options->words[0], allowed, &word))
			return false;
		for (; option < word; option++) {
			char *moved = *option;

			memmove(*arguments + 1, *arguments,
				(size_t)(option - *arguments) * sizeof(moved));
			*(*arguments)++ = moved;
		}
		if (is_last || options->wants_help)
			break;
	}
	return true;
}

bool options_parse(struct options *options, uint64_t allowed, char **words)
{
	*options = (struct options){ .settings = { .device_count = 1, .port_count = 1 },
				     .seed = os_random() % 1000000,
				     .subnet_fd = -1,
				     .words = words++ };
	if (!take_options(options, allowed, &words))
		return false;
	if (options->wants_help)
		return true;
	options->arguments = words;

	for (enum option_id id = 0; id < OPTION_IDS; id++) {
		const char *value = table[id].variable ? getenv(table[id].variable) : NULL;

		if (value && value[0] && allowed & ~options->given & OPTION_BIT(id) &&
		    !set(options, id, table[id].variable, value))
			return false;
	}
	if (options->given & (OPTION_BIT(OPTION_CHECK_ALL) | OPTION_BIT(OPTION_FINDINGS_JSON)))
		options->given |= OPTION_BIT(OPTION_CHECK);
	if (!check_together(options, allowed))
		return false;
	if (!options->settings.name[0])
		parse_name(NULL, options->settings.name,
			   options_value(&options->settings, OPTION_LINK).text);
	return true;
}

void options_print_help(FILE *out, uint64_t allowed)
{
	for (enum option_id id = 0; id < OPTION_IDS; id++) {
		char usage[32];

		if (!(allowed & OPTION_BIT(id)))
			continue;
		snprintf(usage, sizeof(usage), "--%s %s", table[id].name, table[id].value_name);
		fprintf(out, "  %-20s %s\n", usage, table[id].help);
	}
}
