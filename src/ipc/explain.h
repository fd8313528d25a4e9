/*
 * Where an error reaches the program, as a verb's result, a completion or an event, it is told in
 * one line with its reason. `softhca status` shows the last few lines, and --explain prints all.
 */
#pragma once

#include "ipc/session.h"

/* Tells what has happened, followed by the reason, which is then forgotten. */
COLD PRINTF_LIKE(2, 3) void tell(struct session *session, const char *format, ...);

/* The same for what only follows from an earlier error, and is not worth a place in the status. */
COLD PRINTF_LIKE(1, 2) void tell_in_passing(const char *format, ...);

/* Leaves the reason for a queue pair's error where its own process, and its peer's, can find it. */
COLD void explain_leave(struct session *session, uint32_t qpn);

/* Makes that the thread's reason. Returns false, and changes nothing, if it has gone. */
COLD bool explain_recall(struct session *session, uint32_t qpn);

/* Gives a line a place in `softhca status`. */
void keep_line(struct session *session, const char *line);

/* Writes a line on stderr, with no control character. */
COLD PRINTF_LIKE(1, 2) void print_line(const char *format, ...);
