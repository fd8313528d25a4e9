/*
 * The wait for a receive. Each sender's progress thread mirrors no_receive() and
 * route_await_receive(). The owner mirrors rq_post(), rq_announce(), rq_wake_senders() and
 * doorbell_wake_sleepers(), with a store buffer and no fence of its own.
 *
 * The first sender may be stopped at any step. The other never sleeps while a receive is left, even
 * without the timer that look_at() would set.
 *
 * Defects:
 *   NO_MEMBARRIER    The sender fences only itself.
 *   NO_SECOND_LOOK   It sleeps without looking at `posted` again.
 *   WANTED_FIRST     It sets `wanted` before it is among the sleepers.
 *   WAKE_FIRST       The owner takes the sleepers before it clears `wanted`.
 */
#define SENDERS 2
#define RECEIVES 2

#define OWNER 0
#define THREADS 1
#define POSTED 0
#define WORDS 1
#include "tso.pml"

/* Only locked instructions and system calls change these. */
bool wanted, doorbell[SENDERS];
byte sleepers, taken;

bool stopped;

#define me (_pid - THREADS)

active [SENDERS] proctype sender() provided (me || !stopped)
{
	byte posted;

	do
	:: posted = memory[POSTED];
		if
		:: atomic { taken < posted -> taken++ }
		:: else ->
#ifdef WANTED_FIRST
			wanted = true;
#endif
			sleepers = sleepers | 1 << me;
#ifndef WANTED_FIRST
			wanted = true;
#endif
#ifndef NO_MEMBARRIER
			fence(OWNER);
#endif
			if
#ifndef NO_SECOND_LOOK
			:: memory[POSTED] != posted
#endif
			:: else ->
				atomic { doorbell[me] -> doorbell[me] = false }
			fi
		fi
	od
}

inline wake_sleepers()
{
	d_step { fence(OWNER); bits = sleepers; sleepers = 0 };
	doorbell[0] = doorbell[0] || bits & 1;
	d_step { doorbell[1] = doorbell[1] || bits & 2; bits = 0 }
}

active proctype owner()
{
	byte posted, bits;

	do
	:: posted < RECEIVES ->
		posted++;
		store(OWNER, POSTED, posted);
		if
		:: wanted ->
#ifdef WAKE_FIRST
			wake_sleepers();
#endif
			d_step { fence(OWNER); wanted = false };
#ifndef WAKE_FIRST
			wake_sleepers()
#endif
		:: else
		fi
	:: break
	od
}

active proctype stopper()
{
	if
	:: stopped = true
	:: skip
	fi
}

active proctype judge()
{
	timeout -> assert(taken == memory[POSTED])
}
