/*
 * Asymmetric fences. Where two sides each store and then load, the frequent side calls
 * fence_light() between the two and the rare side fence_heavy(), which interrupts the CPUs that
 * run the other. A real fence on the frequent side would wait for every earlier store to reach
 * the other core, and so cap the message rate at one for each cache-line transfer.
 */
#pragma once

#include "util/util.h"

/* False where the host forbids membarrier: both fences are then real ones. */
extern bool fence_asymmetric;

/* Tells whether this process could use asymmetric fences, and prepares it to. */
bool fence_register(void);

static ALWAYS_INLINE void fence_light(void)
{
	if (likely(fence_asymmetric))
		atomic_signal_fence(memory_order_seq_cst);
	else
		atomic_thread_fence(memory_order_seq_cst);
}

/* Pairs with fence_light() in every process. */
void fence_heavy(void);

/* Pairs with fence_light() in this process. */
void fence_heavy_local(void);

/*
 * Where a peer has acquired `word`, and we have since acquired something of that peer's.
 * ThreadSanitizer sees only this process, so it is given the load that the chain stands for.
 */
#if defined(__SANITIZE_THREAD__)
#define fence_through_peer(word) ((void)load_acquire(word))
#else
#define fence_through_peer(word) ((void)0)
#endif
