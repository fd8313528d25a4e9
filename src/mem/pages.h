/*
 * The pages of a region: checks them as pinning would, and lets peers map them where that is safe.
 */
#pragma once

#include "ipc/session.h"
#include "mem/claims.h"

/* Once the process is a member, as the child of a fork may become. Does nothing the second time. */
int pages_start(struct session *session);

/*
 * `access` has enum ibv_access_flags. Returns 0 or a negative errno. These need the adapter lock,
 * which keeps the progress thread from working meanwhile.
 */
int pages_claim(struct claim *claim, uint64_t start, uint64_t length, uint32_t access);
void pages_release(struct claim *claim);

/* Prepares a claim that pages_watch() may then use at any time. */
void pages_claim_nothing(struct claim *claim);

/* Makes it one for a range that is only ever reached by address, and that may have gaps. */
void pages_watch(struct claim *claim, struct range range);

/* For the progress thread, under that lock. Returns when it is next due. */
uint64_t pages_serve(void);

/* Says that the program's munmap and fork calls cannot all be seen, so no page may move. */
void pages_lack_hooks(void);
