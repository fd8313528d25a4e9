/*
 * Why things fail. Whoever finds an error gives its reason, which stays with the thread until the
 * error reaches the program. scripts/refusals checks that no error is made without a reason.
 */
#pragma once

#include "util/util.h"

#define REASON_BYTES 320

COLD PRINTF_LIKE(1, 2) void explain(const char *format, ...);

/* Explains, and gives `result`: a negative errno, a completion status or a fault. */
#define refuse(result, ...) (explain(__VA_ARGS__), (result))

/* For code that returns a reason, or NULL. The text lasts until the thread's next. */
#define explain_as_text(...) (explain(__VA_ARGS__), explain_reason())

#define refuse_memory(what) refuse(-ENOMEM, "there is no memory for %s", what)

/* For a system call that has failed with a negative errno. */
COLD int refuse_system(int error, const char *what);

/* Passes on, as another result, a refusal that a callee has explained. */
#define refuse_as(result) (result)

/* The thread's reason, which may be an argument of explain(). */
const char *explain_reason(void);
bool explain_has_reason(void);
void explain_forget(void);
