/* Reads a process's arena into JSON: its queue pairs, its regions and its last errors. */
#pragma once

#include "abi/fabric.h"
#include "ipc/arena.h"

#include <jansson.h>

json_t *inspect_process(const struct fabric *fabric, const struct process *process,
			struct arena *arena, bool with_regions);

/* Values that the rest of a fabric's description has too. */
json_t *inspect_text(const char *from, size_t length);
json_t *inspect_traffic(const struct traffic *traffic);
json_t *inspect_device_name(const struct fabric *fabric, uint16_t index);
