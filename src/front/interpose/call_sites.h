/*
 * Redirects the calls that a library makes to its own functions, which pass through no table. The
 * functions themselves are left as they are, so UCX and libfabric can still patch those.
 */
#pragma once

#include "util/util.h"

struct call_site_patch {
	void *function, *replacement;
	uint32_t count; /* of the calls that were redirected */
};

/* For the library that has the first function. Returns false if a call could not be changed. */
bool call_sites_patch(struct call_site_patch *patches, size_t count);
