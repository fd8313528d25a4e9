/* What --check reports. */
#pragma once

#include "diag/stack.h"

/* A stack of this process's, or one that it has borrowed. Both may be NULL. */
struct cited {
	const char *role; /* what was done there, such as "freed" */
	const struct stack *stack;
	const struct stack_text *text;
};

struct finding {
	enum check_kind kind;
	const struct stack *at; /* each is reported once */
	struct cited others[2];
	const struct stack_text *shown; /* if that is to come first, and not `at` */
};

/*
 * Prints and counts it, unless its kind is skipped, has been reported for that stack, or is
 * suppressed.
 */
COLD PRINTF_LIKE(3, 4) void finding_report(struct session *session, struct finding finding,
					   const char *format, ...);

/* For the parts that report nothing. It is slow. */
COLD bool finding_is_suppressed(enum check_kind kind, const struct stack *at);

static inline bool finding_is_new(enum check_kind kind, const struct stack *at)
{
	return debug_has_check(kind) && !(at->reported >> kind & 1);
}

/* Whether this thread is reporting one, and so may be in the allocator or in libdw. */
extern THREAD_LOCAL bool finding_is_under_way;

/* In the child of a fork. */
void finding_forget(void);
