/*
 * Arming a CQ and sleeping. The producer mirrors producer_commit() and producer_notify_if_armed(), and
 * the progress thread serve() in cq_setup.c. The program mirrors cq_arm(), cq_poll() and
 * channel_get_event(). Both of those share rearm(), cq_notify() and cq_fire(). `is_asked` stands
 * for what doorbell.pml checks. Moderation is left out.
 *
 * The program never sleeps for good while a message is unpolled: neither if it arms for every
 * completion and then polls as little as it likes, nor if it arms for solicited ones and then polls
 * until the CQ is empty.
 *
 * Defects:
 *   NO_PRODUCER_FENCE  The producer loads `arming` while its stamp is in its store buffer.
 *   NO_ARM_FENCE       The program arms with a plain store.
 *   NO_SECOND_DRAIN    It does not look at the ring after arming.
 *   NO_REARM           The progress thread leaves the serial number as it is.
 */
#define MESSAGES 3

#define PRODUCER 0
#define PROGRAM 1
#define THREADS 2
#define STAMP 0
#define ARMING 1
#define WORDS 2
#include "tso.pml"

#define UNARMED 0
#define ARMED_SOLICITED 1
#define ARMED 2
#define MASK 3

/* The serial number is only compared with `arming_rung`. This bit says that the two are equal. */
#define RUNG 4

#define level(arming) (arming & MASK)
#define rearmed(least) (level(memory[ARMING]) > least -> level(memory[ARMING]) : least)

/* The first and the last message are solicited. */
#define is_armed_for(arming, number) \
	(level(arming) >= (number == 1 || number == MESSAGES -> ARMED_SOLICITED : ARMED))
#define is_armed_with_completions (level(memory[ARMING]) == ARMED && count)

bool is_asked;

/* The consumer's own. */
bool locked, is_unfinished;
byte consumed, count, events;

active proctype producer()
{
	byte sent;

	do
	:: sent == MESSAGES -> break
	:: atomic { sent < MESSAGES -> sent++; store(PRODUCER, STAMP, sent) };
#ifndef NO_PRODUCER_FENCE
		fence(PRODUCER);
#endif
		if
		:: atomic {
			is_armed_for(memory[ARMING], sent) && !(memory[ARMING] & RUNG) ->
			memory[ARMING] = memory[ARMING] | RUNG
		};
			atomic { fence(PRODUCER); is_asked = true }
		:: else
		fi
	od
}

inline lock()
{
	atomic { !locked -> locked = true }
}

inline disarm()
{
	memory[ARMING] = memory[ARMING] & ~MASK
}

/*
 * Takes the next message into the ring, and gives an event if the CQ is armed for it. The program's
 * buffer is empty whenever another thread has the lock.
 */
inline take()
{
	atomic { consumed < memory[STAMP] -> consumed++; count++ };
	if
	:: is_armed_for(load(PROGRAM, ARMING), consumed) ->
		fence(PROGRAM);
		if
		:: atomic { level(memory[ARMING]) -> disarm() }; events++
		:: else
		fi
	:: else
	fi
}

inline drain()
{
	do
	:: take()
	:: else -> break
	od
}

active proctype progress()
{
	do
	:: atomic { is_asked -> is_asked = false };
		lock();
#ifndef NO_REARM
		memory[ARMING] = rearmed(UNARMED);
#endif
		drain();
		locked = false
	od
}

inline arm()
{
	lock();
	drain();
#ifdef NO_ARM_FENCE
	byte arming = rearmed(wish);

	store(PROGRAM, ARMING, arming);
#else
	memory[ARMING] = rearmed(wish);
#endif
#ifndef NO_SECOND_DRAIN
	drain();
#endif
	atomic {
		fence(PROGRAM);
		is_unfinished = is_unfinished || is_armed_with_completions;
		locked = false
	}
}

inline poll_one()
{
	lock();
	if
	:: count
	:: else ->
		if
		:: take()
		:: else
		fi
	fi;
	atomic { got = count > 0; count = count - got; locked = false }
}

inline get_event()
{
	if
	:: atomic {
		!events && is_unfinished && is_armed_with_completions ->
		disarm();
		is_unfinished = false
	}
	:: else ->
		is_unfinished = is_unfinished && events;
		atomic { events -> events-- }
	fi
}

active proctype program()
{
	byte wish;
	bool got;

	do
	::	if
		:: wish = ARMED
		:: wish = ARMED_SOLICITED
		fi;
		arm();
		do
		:: poll_one();
			if
			:: got
			:: else -> break
			fi
		:: wish == ARMED -> break
		od;
		atomic { wish = 0; got = false };
		get_event();
		poll_one()
	od
}

active proctype judge()
{
	timeout -> assert(consumed == MESSAGES && !count)
}
