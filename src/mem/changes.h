/*
 * What the program's own calls on its memory do to regions and to moved pages. A hook makes the
 * call between a `before` and an `after`, with no lock of ours held, and only if claims_concern()
 * the range. Each may come twice for one call, where another library's hook lies between two of
 * ours.
 */
#pragma once

#include "mem/claims.h"

/* The range is unmapped, or something else is mapped over it. */
void changes_before_unmap(struct range range);
void changes_after_unmap(struct range range);

void changes_before_protect(struct range range, int protection);
void changes_after_protect(struct range range);

/* Both before and after a call that zeroes private pages, and leaves shared ones as they are. */
void changes_discard(struct range range);

/* The call needs private memory. See mover_give_back() for the rest. */
bool changes_before_private_use(struct range range, bool exclusive, bool is_owned);
void changes_after_private_use(struct range range);

/* After mremap has failed across the edge of a mapping: returns whether to try again. */
bool changes_rejoin(struct range range);

/*
 * After mlockall has locked every mapping on fault: unlocks ours, and with `fills`, fills the rest.
 */
void changes_after_lock_all(bool fills);

/* After the program has named a tracer, and after it may have changed its user; see grant.h. */
void changes_note_tracer(unsigned long tracer);
void changes_note_user(void);
