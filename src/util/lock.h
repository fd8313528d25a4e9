/*
 * A mutex for the threads of one process that costs no locked instruction while one thread keeps
 * taking it. After a streak of acquisitions the lock is biased to that thread, which then enters
 * with a plain store. Any other thread takes the bias away with a heavy fence.
 *
 * A thread takes locks in rising order of rank. A second of the same rank is not biased.
 */
#pragma once

#include "util/util.h"

#include <pthread.h>

enum lock_rank { LOCK_BATCH, LOCK_INTAKE, LOCK_QP, LOCK_RING, LOCK_CQ, LOCK_RQ, LOCK_RANKS };

struct lock;

/* Never freed, since a lock may stay biased to a thread that has ended. */
struct lock_thread {
	_Atomic(struct lock *) held[LOCK_RANKS]; /* entered by bias; written by the thread */
	struct lock_thread *next_free;
} CACHE_ALIGNED;

struct lock {
	_Atomic(struct lock_thread *) bias; /* written under `mutex` */
	struct lock_thread *last;
	uint32_t streak;
	bool is_eager; /* one thread uses it at a time, so a streak of two is enough */
	pthread_mutex_t mutex;
};

extern THREAD_LOCAL struct lock_thread *lock_self;

void lock_init(struct lock *lock);
bool lock_acquire_slowly(struct lock *lock, enum lock_rank rank, bool wait);

/* In the child of a fork. */
void lock_forget(void);

static ALWAYS_INLINE bool lock_enter_biased(struct lock *lock, enum lock_rank rank)
{
	struct lock_thread *self = lock_self;

	if (unlikely(load_relaxed(&lock->bias) != self || load_relaxed(&self->held[rank])))
		return false;
	store_relaxed(&self->held[rank], lock);
	atomic_signal_fence(memory_order_seq_cst); /* pairs with the fence in revoke_bias() */
	if (likely(load_acquire(&lock->bias) == self))
		return true;
	store_release(&self->held[rank], NULL);
	return false;
}

static ALWAYS_INLINE void lock_acquire(struct lock *lock, enum lock_rank rank)
{
	if (!lock_enter_biased(lock, rank))
		lock_acquire_slowly(lock, rank, true);
}

/* Never waits, so it may be called against the order of ranks. */
static ALWAYS_INLINE bool lock_try(struct lock *lock, enum lock_rank rank)
{
	return lock_enter_biased(lock, rank) || lock_acquire_slowly(lock, rank, false);
}

static ALWAYS_INLINE void lock_release(struct lock *lock, enum lock_rank rank)
{
	struct lock_thread *self = lock_self;

	if (likely(load_relaxed(&self->held[rank]) == lock))
		store_release(&self->held[rank], NULL);
	else
		pthread_mutex_unlock(&lock->mutex);
}
