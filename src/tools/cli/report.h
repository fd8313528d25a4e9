/* The command's error messages, and its words for a shell. */
#pragma once

#include "util/printable.h"
#include "util/util.h"

/* As `env` and `timeout` have them, so that a failure of ours is told apart from the program's. */
enum { EXIT_USAGE = 2, EXIT_OURS = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* For findings of --check. It is also what ThreadSanitizer gives. */
#define EXIT_FINDINGS 66

#define EXIT_NO_TRAFFIC 67

/* Prints one line on stderr, whatever the arguments hold. */
PRINTF_LIKE(1, 2) void report(const char *format, ...);

/* Reports, and gives `result`. */
#define fail(result, ...) (report(__VA_ARGS__), (result))

/* Prints one quoted word on stdout. */
void print_for_shell(const char *text);
