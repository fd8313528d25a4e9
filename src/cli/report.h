/* The command's error messages, and text from outside made safe to print. */
#pragma once

#include "base/util.h"

/* As `env` and `timeout` have them, so that a failure of ours is told apart from the program's. */
enum { EXIT_USAGE = 2, EXIT_OURS = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* Prints one line on stderr, whatever the arguments hold. */
PRINTF_LIKE(1, 2) void report(const char *format, ...);

/* Reports, and gives `result`. */
#define fail(result, ...) (report(__VA_ARGS__), (result))

/* Copies at most `length` bytes, writing control characters and invalid UTF-8 as \xNN. */
void printable(char *to, size_t size, const char *from, size_t length);
