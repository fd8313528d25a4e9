/*
 * Waking an idle CPU costs more than most answers take. So a thread that expects one may look for
 * it a few times before it sleeps, and offer its CPU in between:
 *
 *	for (struct brief_wait wait = { 0 }; !has_come() && brief_wait_goes_on(&wait);)
 */
#pragma once

#include "util/util.h"

struct brief_wait {
	uint64_t end_ns;
};

/* Looks for input on a descriptor for that long. The caller then reads it as it would have. */
void brief_wait_for_input(int fd);

/* False once it is time to sleep, and at once on a CPU that has lately been kept busy. */
bool brief_wait_goes_on(struct brief_wait *wait);
