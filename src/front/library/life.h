/* The start of either library in a process. */
#pragma once

#include "front/process.h"

/* `serve` is as in struct process_events. */
void life_start(const struct front_end *front, uint64_t (*serve)(void));
