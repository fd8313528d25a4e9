/*
 * Decides when pages move. A region's move at once, unless moves have lately cost more than they
 * saved. They then move once the region has lasted, together with the others that have.
 *
 * Callers hold claims_lock(). Where a function has no `exclusive`, they hold the adapter lock too.
 */
#pragma once

#include "mem/claims.h"

void mover_reset(void);

/* For a new claim whose pages seem able to move. */
void mover_add(struct claim *claim, bool is_moved);

/* After a claim has been removed: gives the program back the pages that no other has. */
void mover_note_end(const struct claim *claim);

/* For the progress thread. Returns when it is next due. */
uint64_t mover_serve(void);

/* These need no adapter lock. */

void mover_add_later(struct claim *claim);

/*
 * Makes the range private at once, and has peers reach its regions by address. With `is_owned`, no
 * other thread uses it, and it is done even where the threads cannot be stopped.
 * Returns whether no moved page is left in it.
 */
bool mover_give_back(struct range range, bool exclusive, bool is_owned);

/*
 * Frees the moved pages in the range that the program has unmapped. Unless a hook saw that,
 * `was_seen`, their claims lose them only now.
 */
void mover_find_unmapped(struct range range, bool was_seen);

/* move_rejoin(), with peers kept off the range. */
bool mover_rejoin(struct range range);
