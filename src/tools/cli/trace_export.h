/* Writes what the journal has traced since a reader began. */
#pragma once

#include "tools/cli/journal_reader.h"

/* `path` is for the message that says so if the start has been lost. */
void trace_export(const struct journal_reader *reader, FILE *out, const char *path);
