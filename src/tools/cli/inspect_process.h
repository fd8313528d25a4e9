/* Reads a process's arena into JSON: its queues, its regions and its last errors. */
#pragma once

#include "abi/fabric.h"
#include "ipc/arena.h"

#include <jansson.h>

struct detail {
	bool has_regions, has_figures; /* the second if the process has answered an inquiry */
	uint64_t deadline_ns;	       /* for that */
};

json_t *inspect_process(const struct fabric *fabric, const struct process *process,
			struct arena *arena, struct detail detail);

/* Values that the rest of a fabric's description has too. */
json_t *inspect_text(const char *from, size_t length);
json_t *inspect_traffic(const struct traffic *traffic);
json_t *inspect_device_name(const struct fabric *fabric, uint16_t index);
