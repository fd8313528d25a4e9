/* The debugging that a program was started with. `softhca run` passes it on in these variables. */
#pragma once

#include "util/util.h"

#define EXPLAIN_VARIABLE "SOFTHCA_EXPLAIN"
#define CHECK_VARIABLE "SOFTHCA_CHECK"
#define CHECK_SKIP_VARIABLE "SOFTHCA_CHECK_SKIP"
/* What the suppression files have; see suppressions.h. */
#define SUPPRESSED_VARIABLE "SOFTHCA_SUPPRESSED"
#define MEMLOCK_VARIABLE "SOFTHCA_MEMLOCK"
#define SEED_VARIABLE "SOFTHCA_SEED"
/* A number that the processes of one `softhca run` share, if it has faults or checks. */
#define RUN_VARIABLE "SOFTHCA_RUN"

enum check_kind {
	CHECK_CHANGED,
	CHECK_MEMORY,
	CHECK_DESTROYED,
	CHECK_CQ,
	CHECK_EVENTS,
	CHECK_LEAKS,
	CHECK_LATE,
	CHECK_POISON,
	CHECK_MEMLOCK,
	CHECK_RACE,
	CHECK_KINDS
};

#define CHECK_NAMES "changed, memory, race, destroyed, cq, events, leaks, late, poison or memlock"

struct debug_settings {
	bool explains, checks, limits_pinning;
	bool has_valgrind, has_asan; /* the program runs under it, or was built with it */
	const char *suppressions;
	uint32_t skipped; /* a bit for each enum check_kind */
	uint32_t run;
	uint64_t seed;
};

extern struct debug_settings debug_settings;

void debug_settings_read(void);

/* Takes 1, on, yes or true, and their opposites. Returns false for anything else. */
bool debug_settings_parse_switch(const char *text, bool *is_on);

/* Takes CHECK_NAMES between commas. */
bool debug_settings_parse_checks(const char *text, uint32_t *kinds);

const char *check_name(enum check_kind kind);

/* Whether debugging() is always true. */
static inline bool debug_is_constant(void)
{
	return debug_settings.checks || debug_settings.has_valgrind;
}

static inline bool debug_watches_memory(void)
{
	return debug_is_constant() || debug_settings.has_asan;
}

static inline bool debug_has_check(enum check_kind kind)
{
	return unlikely(debug_settings.checks) && !(debug_settings.skipped >> kind & 1);
}
