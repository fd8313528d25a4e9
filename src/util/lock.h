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

enum lock_rank {
	LOCK_BATCH,
	LOCK_INTAKE,
	LOCK_QP,
	LOCK_RING,
	LOCK_CQ,
	LOCK_RQ,
	LOCK_CHECKS,
	LOCK_RANKS
};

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

/* Only with assertions: how many of each rank this thread holds. */
extern THREAD_LOCAL int lock_counts[LOCK_RANKS];

static inline bool lock_holds_above(enum lock_rank rank)
{
	while (++rank < LOCK_RANKS)
		if (lock_counts[rank])
			return true;
	return false;
}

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
	assert(!lock_holds_above(rank));
	if (!lock_enter_biased(lock, rank))
		lock_acquire_slowly(lock, rank, true);
	lock_counts[rank] += ASSERTS;
}

/* Never waits, so it may be called against the order of ranks. */
static ALWAYS_INLINE bool lock_try(struct lock *lock, enum lock_rank rank)
{
	bool is_taken = lock_enter_biased(lock, rank) || lock_acquire_slowly(lock, rank, false);

	lock_counts[rank] += ASSERTS && is_taken;
	return is_taken;
}

static ALWAYS_INLINE void lock_release(struct lock *lock, enum lock_rank rank)
{
	struct lock_thread *self = lock_self;

	lock_counts[rank] -= ASSERTS;
	if (likely(load_relaxed(&self->held[rank]) == lock))
		store_release(&self->held[rank], NULL);
	else
		pthread_mutex_unlock(&lock->mutex);
}

struct held_lock {
	struct lock *lock;
	enum lock_rank rank;
};

static ALWAYS_INLINE void lock_release_held(const struct held_lock *held)
{
	lock_release(held->lock, held->rank);
}

static inline void mutex_release_held(pthread_mutex_t *const *mutex)
{
	pthread_mutex_unlock(*mutex);
}

/* Each holds its lock until the end of the block. */
#define scoped_lock(lock, rank)              \
	SCOPED(lock_release_held)            \
	const struct held_lock held_##rank = \
		(lock_acquire(lock, rank), (struct held_lock){ lock, rank })
#define scoped_mutex(mutex)        \
	SCOPED(mutex_release_held) \
	pthread_mutex_t *const held_mutex = (pthread_mutex_lock(mutex), mutex)
