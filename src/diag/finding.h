/* What --check reports. */
#pragma once

#include "diag/stack.h"
#include "ipc/session.h"

struct finding {
	enum check_kind kind;
	const struct stack *at;
	const char *other_is; /* what `other` is the stack of, if there is one */
	const struct stack *other;
};

/* Prints and counts it, unless its kind is skipped or has been reported for that stack. */
COLD PRINTF_LIKE(3, 4) void finding_report(struct session *session, struct finding finding,
					   const char *format, ...);

static inline bool finding_is_new(enum check_kind kind, const struct stack *at)
{
	return debug_has_check(kind) && !(at->reported >> kind & 1);
}

/* In the child of a fork. */
void finding_forget(void);
