#include "util/waiter.h"

#include "util/syscall.h"

#include <pthread.h>
#include <unistd.h>

struct waiter waiters[MAX_WAITERS];
THREAD_LOCAL struct waiter *waiter_own;

bool waiter_runs(pid_t tid)
{
	return tid && !sys_call(SYS_tgkill, getpid(), tid, 0);
}

COLD struct waiter *waiter_claim(void)
{
	/* For the threads beyond MAX_WAITERS, of which nothing is told. */
	static struct waiter unseen;
	static _Atomic uint32_t next;
	pid_t tid = gettid();

	waiter_own = &unseen;
	for (uint32_t tries = 0; tries < MAX_WAITERS && waiter_own == &unseen; tries++) {
		struct waiter *waiter = &waiters[next++ % MAX_WAITERS];
		pid_t old = waiter->tid;

		if (!waiter_runs(old) && atomic_compare_exchange_strong(&waiter->tid, &old, tid))
			waiter_own = waiter;
	}
	waiter_own->name = waiter_name();
	waiter_own->reason = WAITS_NOT;
	waiter_own->ended = NULL;
	return waiter_own;
}

void waiter_note_end(const char *kind, uint32_t number)
{
	store_relaxed(&waiter_self()->ended, kind);
	store_relaxed(&waiter_own->ended_number, number);
}

int waiter_await_acks(pthread_cond_t *cond, pthread_mutex_t *mutex)
{
	waiter_sleep(WAITS_FOR_ACKS, -1);

	int ret = pthread_cond_wait(cond, mutex);

	waiter_wake();
	return ret;
}

void waiter_forget(void)
{
	waiter_own = NULL;
}
