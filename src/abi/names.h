/* libibverbs' constants, as a program's source spells them. */
#pragma once

#include <infiniband/verbs.h>

#define STATUS_PREFIX "IBV_WC_"
#define STATUS_COUNT (IBV_WC_TM_RNDV_INCOMPLETE + 1)
#define EVENT_PREFIX "IBV_EVENT_"
#define EVENT_COUNT (IBV_EVENT_WQ_FATAL + 1)

const char *status_name(unsigned status);
const char *event_name(unsigned type);

struct flags_text {
	char text[200];
};

/* `names` has one for each bit, from the lowest. Other bits are given as a number. */
struct flags_text flags_text(uint32_t flags, const char *prefix, const char *const *names,
			     size_t count);

/* Leaves out the bits that are not rights. */
struct flags_text access_text(uint32_t access);

/* Such as EINVAL. */
const char *error_name(int error);
