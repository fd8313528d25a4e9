/* The findings of one run, as docs/guides/checks.md has them. */
#pragma once

#include "tools/cli/journal_reader.h"

#include <jansson.h>

json_t *findings_json(const struct journal_reader *reader, const struct run *run, uint64_t seed);
