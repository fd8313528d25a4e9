/* The headers that a send request gives its segments. */
#pragma once

#include "hca/request.h"
#include "proto/rdmap.h"

/* Some adapters refuse an STag of 0 even for no bytes. */
#define EMPTY_STAG 1

/* The first segment, without its payload. `count` is the request's in its queue. */
struct segment segments_begin(const struct request *request, uint32_t count);

/* What follows the data of a write with immediate. */
struct segment segments_immediate(const struct request *request);

/* Where a read's response is asked to go. */
struct tagged segments_sink(const struct request *request);
