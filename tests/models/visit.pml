/*
 * Taking memory back from a visitor. The visitor mirrors visit_show(), the key check, a critical
 * section of guard_x86_64.S or kernel_copy(), and visit_end(), with a store buffer. The owner
 * closes a key and mirrors visit_quiesce_member(), await() and cancel(). The kernel may take the
 * visitor off its CPU at any step outside a system call, for a while or for good.
 *
 * The owner always gets through, and no byte is written after that. GIVE_UP_NS, and threads without
 * restartable sequences, are left out.
 *
 * Defects:
 *   NO_MEMBARRIER     The owner fences only itself.
 *   NO_CANCEL         It waits for the visit to end.
 *   NO_PARKED_CHECK   It goes on as soon as it has cancelled the visit.
 *   NO_RESTART        The kernel resumes a critical section where it was.
 *   KEEP_IOVEC        cancel() leaves the iovec as it is.
 *   NO_IOVEC_FENCE    The visitor checks its word while its iovec is in its buffer.
 */
#define VISITS 2

#define VISITOR 0
#define THREADS 1
#define WORD 0
#define IOV_LEN 1
#define WORDS 2
#include "tso.pml"

#define CANCELLED 1
#define PARKED 2
#define FLAGS 3
#define HOST 4
#define SERIAL_UNIT 8

bool key_is_open = true;
bool on_cpu = true, in_section, must_restart, in_system_call;
bool taken_back;

inline write_guarded()
{
	in_section = true;
retry:	must_restart = false;
	if
	:: load(VISITOR, WORD) == expected ->
		if
		:: must_restart -> goto retry
		:: atomic { !must_restart -> assert(!taken_back) }
		fi
	:: else
	fi;
	atomic { in_section = false; must_restart = false }
}

inline write_by_kernel()
{
	store(VISITOR, IOV_LEN, 1);
#ifndef NO_IOVEC_FENCE
	fence(VISITOR);
#endif
	if
	:: load(VISITOR, WORD) == expected ->
		in_system_call = true;
		if
		:: load(VISITOR, IOV_LEN) -> assert(!taken_back)
		:: else
		fi;
		in_system_call = false
	:: else
	fi
}

active proctype visitor() provided (on_cpu)
{
	byte expected;

	do
	:: expected / SERIAL_UNIT == VISITS -> break
	:: else ->
		expected = (expected | (SERIAL_UNIT - 1)) + 1 + HOST;
		store(VISITOR, WORD, expected);
		if
		:: key_is_open -> write_guarded()
		:: key_is_open -> write_by_kernel()
		:: else
		fi;
		store(VISITOR, WORD, expected - HOST)
	od
}

active proctype kernel()
{
	do
	:: d_step {
		empty(buffer[VISITOR]) && on_cpu && !in_system_call ->
		on_cpu = false;
#ifndef NO_RESTART
		must_restart = in_section
#endif
	}
	:: on_cpu = true
	:: break
	od
}

#define still_active ((memory[WORD] & ~CANCELLED) == word)

active proctype owner()
{
	byte word;

	key_is_open = false;
#ifndef NO_MEMBARRIER
	fence(VISITOR);
#endif
	word = memory[WORD] & ~FLAGS;
	if
	:: !(word & HOST) || !still_active
#ifndef NO_CANCEL
	:: word & HOST ->
		if
		:: d_step { still_active -> memory[WORD] = word | CANCELLED };
#ifndef KEEP_IOVEC
			memory[IOV_LEN] = 0
#endif
		:: else
		fi;
		if
		:: !still_active
#ifdef NO_PARKED_CHECK
		:: skip
#endif
		:: !on_cpu ->
			memory[WORD] = memory[WORD] | (still_active -> PARKED : 0)
		fi
#endif
	fi;
	taken_back = true
}

active proctype judge()
{
	timeout -> assert(taken_back)
}
