/*
 * Suppressions, as the command passes them on to the library in one variable. Each is a mask of
 * enum check_kind in decimal, then its frames, each after a '|', and then a ';'.
 */
#pragma once

#include "abi/journal.h"
#include "ipc/debug_settings.h"

#define SUPPRESSION_FRAME '|'
#define SUPPRESSION_END ';'
#define ANY_FRAMES "..."
#define MAX_PATTERN_BYTES 512

/* Without `has_names`, only those match that name nothing but objects. */
bool suppressions_match(const char *suppressions, enum check_kind kind,
			const struct stack_record *stack, bool has_names);
