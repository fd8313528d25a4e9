/*
 * Why things fail. Whoever finds an error gives its reason, which stays with the thread. Where the
 * error reaches the program, as a verb's result, a completion or an event, the two are told in one
 * line. `softhca status` shows a process's last few lines, and --explain prints them all.
 *
 * scripts/refusals checks that no error is made without a reason.
 */
#pragma once

#include "base/util.h"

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

/* Tells what has happened, followed by the reason, which is then forgotten. */
COLD PRINTF_LIKE(1, 2) void tell(const char *format, ...);

/* The same for what only follows from an earlier error, and is not worth a place in the status. */
COLD PRINTF_LIKE(1, 2) void tell_in_passing(const char *format, ...);

/* Leaves the reason for a queue pair's error where its own process, and its peer's, can find it. */
COLD void explain_leave(uint32_t qpn);

/* Makes that the thread's reason. Returns false, and changes nothing, if it has gone. */
COLD bool explain_recall(uint32_t qpn);

/* Gives a line a place in `softhca status`. */
void keep_line(const char *line);

/* Writes a line on stderr, with no control character. */
COLD PRINTF_LIKE(1, 2) void print_line(const char *format, ...);
