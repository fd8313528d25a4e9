/* How messages name an object. */
#pragma once

#include "hca/context.h"

/* Such as "QP 0x400". */
struct object_text {
	char text[48];
};

struct object_text object_text(const struct object *object);

/* The same without its number, as a constant. */
const char *object_kind_name(const struct object *object);

/* That of a queue pair, region, PD, CQ or SRQ, or else 0. */
uint32_t object_number(const struct object *object);
