#include "tools/cli/fault_value.h"

#include "abi/fabric.h"
#include "abi/names.h"
#include "abi/verb.h"
#include "util/text_number.h"

#define LONGEST_TIME_S 1e6
#define ERRNO_END 134

static const char *const value_hints[] = {
	[NO_VALUE] = "no value",
	[VALUE_CHANCE] = "a chance from 0% to 100%, such as 0.5%",
	[VALUE_TIME] = "a time such as 50us, 10ms or 2s",
	[VALUE_RATE] = "a rate such as 100mbit, 10MB/s or 1000pps",
	[VALUE_SIZE] = SIZE_HINT,
	[VALUE_HOSTS] = "hosts, such as host1 or host2..host5",
	[VALUE_STATUS] = "an error of enum ibv_wc_status, such as RETRY_EXC_ERR",
	[VALUE_VERB] = "a verb such as ibv_reg_mr or rdma_connect",
	[VALUE_EVENT] = "one of enum ibv_event_type, such as PORT_ERR",
	[VALUE_ERRNO] = "an error such as ENOMEM",
	[VALUE_OPERATION] = "send, write, read, atomic, local or recv",
	[VALUE_TARGET] = "DEVICE, DEVICE:PORT or NODE:PORT",
	[VALUE_PROCESS] = "a PID, or a program's name or path",
	[VALUE_QPN] = "a queue pair's number",
	[VALUE_NTH] = "a number from 1, and + for all after it too",
};

const char *fault_value_hint(enum value_kind kind)
{
	return value_hints[kind];
}

const char *fault_value_name(enum value_kind kind, unsigned number)
{
	static const char *const operations[OPERATIONS] = { "send",   "write", "read",
							    "atomic", "local", "recv" };

	switch (kind) {
	case VALUE_STATUS:
		return number >= STATUS_COUNT ? ""
		       : number		      ? status_name(number) + strlen(STATUS_PREFIX)
					      : NULL;
	case VALUE_EVENT:
		return number < EVENT_COUNT ? event_name(number) + strlen(EVENT_PREFIX) : "";
	case VALUE_VERB:
		return number < VERB_COUNT ? verb_name(number) : "";
	case VALUE_ERRNO:
		return number >= ERRNO_END ? "" : number ? strerrorname_np((int)number) : NULL;
	case VALUE_OPERATION:
		return number < OPERATIONS ? operations[number] : "";
	default:
		return "";
	}
}

/* Letter case does not count, and a hyphen is an underscore. */
static int plain(char letter)
{
	return letter == '-' ? '_' : tolower((unsigned char)letter);
}

bool fault_is_word(const char *text, size_t length, const char *word)
{
	if (strlen(word) != length || strnlen(text, length) != length)
		return false;
	for (size_t i = 0; i < length; i++)
		if (plain(text[i]) != plain(word[i]))
			return false;
	return true;
}

static bool parse_name(enum value_kind kind, const char *text, uint64_t *value)
{
	const char *prefix = kind == VALUE_STATUS  ? STATUS_PREFIX
			     : kind == VALUE_EVENT ? EVENT_PREFIX
						   : "",
		   *name;

	text += strncasecmp(text, prefix, strlen(prefix)) ? 0 : strlen(prefix);
	for (*value = 0; !(name = fault_value_name(kind, (unsigned)*value)) || *name; ++*value)
		if (name && fault_is_word(text, strlen(text), name))
			return true;
	return false;
}

struct unit {
	const char *name; /* NULL ends a list */
	double size;
};

static const struct unit percent[] = { { "%", CHANCE_ALWAYS / 100.0 }, { NULL } };

/* The micro sign and the Greek letter look alike. */
static const struct unit times[] = { { "ns", 1 },	 { "us", 1e3 }, { "\u00b5s", 1e3 },
				     { "\u03bcs", 1e3 }, { "ms", 1e6 }, { "s", 1e9 },
				     { "min", 60e9 },	 { NULL } };
static const struct unit rates[] = { { "pps", 1 },    { "bit", 1 },    { "kbit", 1e3 },
				     { "mbit", 1e6 }, { "gbit", 1e9 }, { "B/s", 8 },
				     { "kB/s", 8e3 }, { "MB/s", 8e6 }, { "GB/s", 8e9 },
				     { NULL } };

static const struct unit sizes[] = { { "", 1 },	     { "B", 1 },   { "k", 1e3 },  { "kB", 1e3 },
				     { "KiB", KIB }, { "M", 1e6 }, { "MB", 1e6 }, { "MiB", MIB },
				     { "GB", 1e9 },  { NULL } };

bool fault_value_is_unit(const char *text, size_t length)
{
	static const struct unit *const lists[] = { percent, times, rates, sizes + 1 };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		for (const struct unit *unit = lists[i]; unit->name; unit++)
			if (fault_is_word(text, length, unit->name))
				return true;
	return false;
}

/* Returns the unit, or NULL. */
static const struct unit *parse_amount(char *text, const struct unit *unit, double most,
				       uint64_t *value)
{
	char *end, *comma = strchr(text, ',');

	/* Before three digits, it could as well mark thousands. */
	if (comma && (*text == '0' || strspn(comma + 1, "0123456789") != 3))
		*comma = '.';

	size_t digits = strspn(text, "0123456789.");
	double number = strtod(text, &end);

	while (unit->name && strcasecmp(text + digits, unit->name) != 0)
		unit++;
	if (!digits || end != text + digits || !unit->name || number * unit->size > most)
		return NULL;
	*value = (uint64_t)(number * unit->size + 0.5);
	return unit;
}

static bool parse_rate(char *text, struct injection *terms)
{
	const struct unit *unit = parse_amount(text, rates, 1e15, &terms->value);

	terms->counts_packets = unit == rates;

	/* By letter case alone, Mb/s would be bits. */
	return unit && terms->value && !strstr(text, "b/s");
}

static bool parse_process(const char *text, struct process *process)
{
	uint64_t pid;

	/* Linux names a process after the last part of its program's path. */
	if (!text_number(text, &pid))
		return snprintf(process->name, sizeof(process->name), "%.15s", basename(text)) > 0;
	process->pid = (int32_t)pid;
	return pid - 1 < INT32_MAX;
}

static bool parse_nth(char *text, struct injection *terms)
{
	char *plus = strchr(text, '+');

	terms->goes_on = plus && !plus[1];
	if (terms->goes_on)
		*plus = 0;
	return text_number(text, &terms->nth) && terms->nth - 1 < INT64_MAX;
}

static bool add_hosts(struct fault *fault, const char *text)
{
	size_t used = strlen(fault->target), room = sizeof(fault->target) - used;

	return *text &&
	       (size_t)snprintf(fault->target + used, room, "%s%s", used ? " " : "", text) < room;
}

bool fault_value_parse(enum value_kind kind, char *text, struct fault *fault, uint64_t *number)
{
	struct injection *terms = &fault->terms;

	switch (kind) {
	case VALUE_CHANCE:
		return parse_amount(text, percent, CHANCE_ALWAYS + 0.25, &terms->chance);
	case VALUE_TIME:
		return parse_amount(text, times, LONGEST_TIME_S * 1e9, number);
	case VALUE_RATE:
		return parse_rate(text, terms);
	case VALUE_SIZE:
		return parse_amount(text, sizes, 1e9, number) && *number >= 1000;
	case VALUE_HOSTS:
		return add_hosts(fault, text);
	case VALUE_TARGET:
		return *text && (size_t)snprintf(fault->target, sizeof(fault->target), "%s", text) <
					sizeof(fault->target);
	case VALUE_PROCESS:
		return parse_process(text, &terms->aim.process);
	case VALUE_QPN:
		return text_number(text, number) && *number - 1 < QPN_MASK;
	case VALUE_NTH:
		return parse_nth(text, terms);
	default:
		return parse_name(kind, text, number);
	}
}
