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

enum suppression_verdict { NOT_SUPPRESSED, SUPPRESSED_BY_NAMES_PERHAPS, SUPPRESSED };

/* Without `has_names`, the stack has only its objects. */
enum suppression_verdict suppressions_match(const char *suppressions, enum check_kind kind,
					    const struct stack_record *stack, bool has_names);
