#include "ipc/debug_settings.h"

#include "util/text_number.h"

#include <string.h>

static const _Atomic uint32_t never, always = 1;

struct wishes wishes = { .probes = &never };

void wishes_follow(const _Atomic uint32_t *probes)
{
	wishes.probes = wishes.checks ? &always : probes ? probes : &never;
}

bool wishes_parse_switch(const char *text, bool *is_on)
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
	static const char *const names[CHECK_KINDS] = { "changed", "memory", "destroyed",
							"cq",	   "events", "leaks",
							"late",	   "poison", "memlock" };

	return names[kind];
}

bool wishes_parse_checks(const char *text, uint32_t *kinds)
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

void wishes_read(void)
{
	uint64_t run;

	wishes_parse_switch(variable(EXPLAIN_VARIABLE), &wishes.explains);
	wishes_parse_switch(variable(CHECK_VARIABLE), &wishes.checks);
	wishes_parse_switch(variable(MEMLOCK_VARIABLE), &wishes.limits_pinning);
	wishes_parse_checks(variable(CHECK_SKIP_VARIABLE), &wishes.skipped);
	text_number(variable(SEED_VARIABLE), &wishes.seed);
	text_number(variable(RUN_VARIABLE), &run);
	wishes.run = (uint32_t)run;
	wishes_follow(NULL);
}
