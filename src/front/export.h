/* Marks what the library interposes, and turns inner errors into what each manual page promises. */
#pragma once

#include "util/util.h"

#define EXPORT __attribute__((visibility("default")))

/* For code that a sanitizer's runtime calls before it is ready itself. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

/* For a verb that returns 0 or an errno. */
static ALWAYS_INLINE int as_errno(int ret)
{
	if (likely(!ret))
		return 0;
	errno = -ret;
	return -ret;
}

/* For one that returns 0 or -1. */
static inline int as_status(int ret)
{
	return as_errno(ret) ? -1 : 0;
}

/* For one that returns an object or NULL. The verbs object is the first member of ours. */
static inline void *as_object(int ret, void *object)
{
	return as_errno(ret) ? NULL : object;
}
