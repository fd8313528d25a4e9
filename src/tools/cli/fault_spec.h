/* Faults as users write them: a kind, with its value or target, and then its filters. */
#pragma once

#include "tools/cli/fault_value.h"
#include "util/text_error.h"

#define FAULT_PLAN_KIB 64

#define FAULT_FORMS                                                                                \
	"drop=P%, duplicate=P%, reorder=P%, corrupt=P%, delay=TIME, rate=RATE, status=NAME, rnr, " \
	"verb=NAME, qp-error, cq-error, event=NAME, fatal, remove, cm-reject, cm-timeout, "        \
	"link-down NODE:PORT, link-up NODE:PORT, link-flap NODE:PORT, cut HOST, split HOST..., "   \
	"heal, power-off HOST, power-on HOST and clear"

/* All zeros is none. free() destroys `each`. */
struct faults {
	struct fault *each;
	size_t count;
};

/* These add to the faults. Each returns false with the first mistake. */

/* Words of a command line. A link's target is one word, whatever it holds. */
bool fault_spec_parse_words(struct faults *faults, char *const *words, struct text_error *error);

bool fault_spec_parse_plan(struct faults *faults, const char *text, struct text_error *error);

/* Steps through all that a word can start with. Returns false after the last. */
bool fault_spec_suggest(size_t index, char *text, size_t size);
