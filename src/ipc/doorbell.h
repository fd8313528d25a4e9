/*
 * How one member asks another's progress thread to look at an object. A request is a bit, so it
 * needs no room and no lock; objects whose numbers are ATTENTION_BITS apart share one.
 */
#pragma once

#include "ipc/peer.h"

void attention_ask(struct peer *peer, enum attention_kind kind, uint32_t id);
void attention_ask_self(enum attention_kind kind, uint32_t id);

/* Clears this process's requests of a kind, and calls `handle` for each number below `end`. */
void attention_serve(enum attention_kind kind, uint32_t end, void (*handle)(uint32_t id));

/* Has `peer` wake this process the next time that it calls attention_wake_sleepers(). */
void attention_sleep_on(struct peer *peer);
void attention_wake_sleepers(void);
