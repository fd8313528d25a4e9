/* How the process starts, says that it is ready, and learns that it is to end. */
#pragma once

#include "util/util.h"

/* Before any thread. A daemon's parent does not return. Returns false after reporting. */
bool life_begin(bool is_daemon);

/* Prints one line. A daemon then lets its parent go, and prints no more. */
PRINTF_LIKE(1, 2) void life_ready(const char *format, ...);

/* Readable once a signal has asked for the end. */
int life_end_fd(void);
