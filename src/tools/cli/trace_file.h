/* A trace in the JSON of the Trace Event Format, which Perfetto opens. */
#pragma once

#include "abi/journal.h"

#include <jansson.h>

struct trace_file {
	FILE *out;
	uint64_t start_ns, end_ns;
	uint64_t written, last_id;
};

/* Writes one event in the thread of `where`, and takes over `fields`. */
void trace_file_add(struct trace_file *file, const char *phase, const struct trace_event *where,
		    uint64_t time_ns, json_t *fields);

static inline json_t *trace_file_microseconds(uint64_t duration_ns)
{
	return json_real((double)duration_ns / 1000);
}
