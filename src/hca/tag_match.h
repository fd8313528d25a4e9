/*
 * Which buffer of a tag-matching SRQ a message takes. A peer applies this on a visit, and the owner
 * to what comes in packets. It needs no lock.
 */
#pragma once

#include "hca/match.h"

#include <infiniband/tm_types.h>

#define MAX_RENDEZVOUS_BYTES 64

enum tag_outcome { TAG_UNDECIDED, TAG_UNTAGGED, TAG_UNEXPECTED, TAG_EAGER, TAG_RENDEZVOUS };

/* What follows a cell with CELL_TAGGED. */
struct tag_note {
	uint32_t outcome;
	uint32_t number;		      /* of the tag, if one matched */
	uint8_t header[MAX_RENDEZVOUS_BYTES]; /* the start of the message */
};

static inline bool tag_has_matched(const struct tag_note *note)
{
	return note->outcome >= TAG_EAGER;
}

/*
 * Decides for a message of `length` bytes, whose start is in the note. It stays undecided if the
 * visit was cancelled, or if the message needs an ordinary receive and the caller has none yet.
 */
void tag_match(const struct guard *guard, struct tag_list *list, const struct qp_record *qp,
	       uint32_t length, bool has_receive, struct tag_note *note);

/* Lists where the first `length` bytes go of what a matched message has after its tag. */
enum qp_error tag_scatter(struct arena *arena, const struct rq_record *rq,
			  const struct tag_note *note, uint32_t length, struct scatter_list *list);
