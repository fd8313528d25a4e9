#include "ipc/debug_settings.h"

#include "util/text_number.h"

#include <valgrind/valgrind.h>

struct debug_settings debug_settings;

bool debug_settings_parse_switch(const char *text, bool *is_on)
{
	static const char *const words[] = { "0", "1", "off", "on", "no", "yes", "false", "true" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (!strcasecmp(text, words[i])) {
			*is_on = i % 2;
			return true;
		}
	}
	return false;
}

const char *check_name(enum check_kind kind)
{
	static const char *const names[CHECK_KINDS] = { "changed", "memory", "destroyed", "cq",
							"events",  "leaks",  "late",	  "poison",
							"memlock", "race" };

	return names[kind];
}

bool debug_settings_parse_checks(const char *text, uint32_t *kinds)
{
	for (*kinds = 0;; text++) {
		size_t length = strcspn(text, ",");
		enum check_kind kind = 0;

		while (kind < CHECK_KINDS && (strlen(check_name(kind)) != length ||
					      strncasecmp(text, check_name(kind), length) != 0))
			kind++;
		if (kind == CHECK_KINDS)
			return false;
		*kinds |= 1U << kind;
		if (!*(text += length))
			return true;
	}
}

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value ? value : "";
}

void debug_settings_read(void)
{
	uint64_t run;

	debug_settings_parse_switch(variable(EXPLAIN_VARIABLE), &debug_settings.explains);
	debug_settings_parse_switch(variable(CHECK_VARIABLE), &debug_settings.checks);
	debug_settings_parse_switch(variable(MEMLOCK_VARIABLE), &debug_settings.limits_pinning);
	debug_settings_parse_checks(variable(CHECK_SKIP_VARIABLE), &debug_settings.skipped);
	text_number(variable(SEED_VARIABLE), &debug_settings.seed);
	text_number(variable(RUN_VARIABLE), &run);
	debug_settings.run = (uint32_t)run;
	debug_settings.has_valgrind = RUNNING_ON_VALGRIND;
	/* A program may write its title over its environment. */
	if (debug_settings.checks)
		debug_settings.suppressions = strdup(variable(SUPPRESSED_VARIABLE));
}
