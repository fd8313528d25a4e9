/* Records why a verb or a request failed. `softhca status` shows a process's last few reasons. */
#pragma once

#include "base/util.h"

COLD PRINTF_LIKE(1, 2) void explain(const char *format, ...);

/* Explains, and gives `result`: a negative errno or a completion status. */
#define refuse(result, ...) (explain(__VA_ARGS__), (result))
