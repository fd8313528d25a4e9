/* What each thread that has waited in a verb waits for now, so that a hang can be explained. */
#pragma once

#include "util/util.h"

#include <sys/types.h>

#define MAX_WAITERS 256

enum waiter_reason {
	WAITS_NOT,
	WAITS_FOR_CQ_EVENT,
	WAITS_FOR_ASYNC_EVENT,
	WAITS_FOR_CM_EVENT,
	WAITS_FOR_ACKS
};

/* Its thread writes it. It outlasts that, so a reader makes sure that the thread still runs. */
struct waiter {
	_Atomic pid_t tid; /* 0 if it has never been used */
	_Atomic(const void *) name;
	_Atomic uint64_t polls[2]; /* that have found nothing, and something */
	_Atomic uint64_t sleeps;
	_Atomic enum waiter_reason reason;
	_Atomic int fd;

	/* What it has last destroyed, such as "CQ" 3. */
	_Atomic(const char *) ended;
	_Atomic uint32_t ended_number;
} CACHE_ALIGNED;

extern struct waiter waiters[MAX_WAITERS];
extern THREAD_LOCAL struct waiter *waiter_own;

struct waiter *waiter_claim(void);

static ALWAYS_INLINE struct waiter *waiter_self(void)
{
	return likely(waiter_own) ? waiter_own : waiter_claim();
}

/* The `name` that this thread's record has, or will have. */
static ALWAYS_INLINE const void *waiter_name(void)
{
	return &waiter_own;
}

/* `poller` is the CQ's. */
static ALWAYS_INLINE void waiter_note_poll(_Atomic(struct waiter *) *poller, bool has_found)
{
	struct waiter *self = waiter_self();

	counter_add(&self->polls[has_found], 1);
	store_relaxed(poller, self);
}

/* `fd` is that of the events, or -1. */
static inline void waiter_sleep(enum waiter_reason reason, int fd)
{
	struct waiter *self = waiter_self();

	counter_add(&self->sleeps, 1);
	store_relaxed(&self->fd, fd);
	store_release(&self->reason, reason);
}

static inline void waiter_wake(void)
{
	store_relaxed(&waiter_own->reason, WAITS_NOT);
}

/* Before a wait for the acknowledgement of an object's events. `kind` is a constant. */
void waiter_note_end(const char *kind, uint32_t number);

/* pthread_cond_wait() for that wait. */
int waiter_await_acks(pthread_cond_t *cond, pthread_mutex_t *mutex);

bool waiter_runs(pid_t tid);

/* In the child of a fork. */
void waiter_forget(void);
