#include "cli/options.h"

#include "cli/report.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define TEXT(number) TEXT_OF(number)
#define TEXT_OF(number) #number

#define DEFAULT_LINK "roce"

static bool parse_name(struct fabric_settings *settings, const char *value)
{
	static const char allowed[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
	size_t length = strlen(value);

	if (!length || length > FABRIC_NAME_MAX || strspn(value, allowed) != length)
		return false;
	memcpy(settings->name, value, length + 1);
	return true;
}

static bool parse_link(struct fabric_settings *settings, const char *value)
{
	(void)settings;
	return !strcasecmp(value, DEFAULT_LINK);
}

static bool parse_count(const char *value, uint32_t max, uint32_t *count)
{
	char *end;
	unsigned long number = strtoul(value, &end, 10);

	*count = (uint32_t)number;
	return isdigit((unsigned char)value[0]) && !*end && number >= 1 && number <= max;
}

static bool parse_devices(struct fabric_settings *settings, const char *value)
{
	return parse_count(value, MAX_DEVICES, &settings->device_count);
}

static bool parse_ports(struct fabric_settings *settings, const char *value)
{
	return parse_count(value, MAX_PORTS, &settings->port_count);
}

const char *memory_mode_name(uint32_t mode)
{
	return mode == MEMORY_COPY ? "copy" : "auto";
}

static bool parse_memory(struct fabric_settings *settings, const char *value)
{
	settings->memory_mode = strcasecmp(value, "copy") ? MEMORY_AUTO : MEMORY_COPY;
	return !strcasecmp(value, memory_mode_name(settings->memory_mode));
}

static const struct option_info {
	const char *name, *value_name, *variable;
	bool (*parse)(struct fabric_settings *settings, const char *value); /* NULL for a flag */
	const char *valid, *help;
} table[OPTION_IDS] = {
	[OPTION_FABRIC] = { "fabric", "NAME", "SOFTHCA_FABRIC", parse_name,
			    "1 to " TEXT(FABRIC_NAME_MAX) " letters, digits, '.', '_' or '-'",
			    "which fabric; those of different names never meet (default roce)" },
	[OPTION_LINK] = { "link", "roce", "SOFTHCA_LINK", parse_link, "roce",
			  "the kind of adapter" },
	[OPTION_DEVICES] = { "devices", "N", "SOFTHCA_DEVICES", parse_devices,
			     "a number from 1 to " TEXT(MAX_DEVICES),
			     "how many adapters, up to " TEXT(MAX_DEVICES) " (default 1)" },
	[OPTION_PORTS] = { "ports", "N", "SOFTHCA_PORTS", parse_ports,
			   "a number from 1 to " TEXT(MAX_PORTS),
			   "ports on each adapter, up to " TEXT(MAX_PORTS) " (default 1)" },
	[OPTION_MEMORY] = { "memory", "auto|copy", "SOFTHCA_MEMORY", parse_memory, "auto or copy",
			    "copy never remaps a program's pages (default auto)" },
	[OPTION_JSON] = { "json", "", NULL, NULL, NULL, "print JSON" },
};

static bool set(struct options *options, enum option_id id, const char *source, const char *value)
{
	if (table[id].parse && !table[id].parse(&options->settings, value))
		return fail(false, "%s%s must be %s, not '%s'",
			    source == table[id].name ? "--" : "", source, table[id].valid, value);
	options->given |= OPTION_BIT(id);
	return true;
}

static enum option_id find(const char *word, unsigned allowed)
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
static bool take_option(struct options *options, const char *command, unsigned allowed,
			char ***words)
{
	const char *word = *(*words)++, *equals = strchr(word, '=');
	enum option_id id = find(word, allowed);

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

bool options_parse(struct options *options, const char *command, unsigned allowed, char **words)
{
	*options = (struct options){
		.settings = { .name = DEFAULT_LINK, .device_count = 1, .port_count = 1 }
	};
	while (*words && (*words)[0] == '-' && (*words)[1]) {
		if (!strcmp(*words, "--")) {
			words++;
			break;
		}
		if (!strcmp(*words, "--help") || !strcmp(*words, "-h")) {
			options->wants_help = true;
			return true;
		}
		if (!take_option(options, command, allowed, &words))
			return false;
	}
	options->arguments = words;

	for (enum option_id id = 0; id < OPTION_IDS; id++) {
		const char *value = table[id].variable ? getenv(table[id].variable) : NULL;

		if (value && value[0] && allowed & ~options->given & OPTION_BIT(id) &&
		    !set(options, id, table[id].variable, value))
			return false;
	}
	return true;
}

static bool agrees(const struct options *options, enum option_id id, const char *asked,
		   const char *has)
{
	if (!(options->given & OPTION_BIT(id)) || !strcmp(asked, has))
		return true;
	return fail(false,
		    "fabric '%s' is running with --%s %s, not %s; leave the option out, or "
		    "choose another --fabric",
		    options->settings.name, table[id].name, has, asked);
}

static bool count_agrees(const struct options *options, enum option_id id, uint32_t asked,
			 uint32_t has)
{
	char asked_text[16], has_text[16];

	snprintf(asked_text, sizeof(asked_text), "%u", asked);
	snprintf(has_text, sizeof(has_text), "%u", has);
	return agrees(options, id, asked_text, has_text);
}

bool options_agree(const struct options *options, const struct fabric *fabric)
{
	const struct fabric_settings *asked = &options->settings;

	return count_agrees(options, OPTION_DEVICES, asked->device_count, fabric->device_count) &&
	       count_agrees(options, OPTION_PORTS, asked->port_count,
			    fabric->devices[0].port_count) &&
	       agrees(options, OPTION_MEMORY, memory_mode_name(asked->memory_mode),
		      memory_mode_name(fabric->memory_mode));
}

void options_print_help(FILE *out, unsigned allowed)
{
	for (enum option_id id = 0; id < OPTION_IDS; id++) {
		char usage[32];

		if (!(allowed & OPTION_BIT(id)))
			continue;
		snprintf(usage, sizeof(usage), "--%s %s", table[id].name, table[id].value_name);
		fprintf(out, "  %-20s%s\n", usage, table[id].help);
	}
}
