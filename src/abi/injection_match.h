/* Whether an injected fault strikes. */
#pragma once

#include "abi/fabric.h"

/* For the member of that ID, which may be 0, and a port ID, which may be too. */
struct party injection_party(const struct fabric *fabric, uint32_t member_id, uint16_t port,
			     uint32_t qpn);

bool injection_aims_at(const struct party *aim, const struct party *party);

/* Tells the run that a fault is of, if any, that the fault has found something to apply to. */
void injection_note_match(struct fabric *fabric, const struct injection *terms);

/* Returns the first fault of a kind that strikes, or NULL. It steps the fault context's `draw`. */
struct injection_record *injection_strikes(struct fabric *fabric, enum injection_kind kind,
					   struct fault_context *fault_context);

/* Makes the fault the thread's reason. */
COLD void injection_explain(const struct injection *terms);

/* A number that looks random, and depends only on these two. */
uint64_t injection_draw(uint64_t seed, uint64_t draw);
