/*
 * A completion ring. The producer mirrors producer_has_room(), producer_wait(), producer_commit() and
 * producer_abandon(). The consumer mirrors cq_poll(), poll_ring(), rings_drain(), advance(),
 * rings_drop_departed() and serve() in cq_setup.c. Only the order of stores matters here, and their
 * releases keep it, so there are no store buffers.
 *
 * Payload tries to pass for a stamp, a visit may be cancelled, the producer may be killed at any
 * step, and the program may poll at any time or never. Every committed message arrives once, whole
 * and in order. The CQ overruns only if it is sent more than it holds. The producer neither sleeps
 * for good nor keeps waking in vain, even without the timer that look_at() would set.
 *
 * Defects:
 *   STAMP_FIRST     The stamp is stored before the message.
 *   IGNORE_HEAD     The producer counts messages, and not cells.
 *   KEEP_PAYLOAD    advance() leaves payload where a stamp goes.
 *   NO_ABANDON      So does a commit that fails.
 *   NO_WANTED       The producer does not say that it found no room.
 *   NO_LAST_DRAIN   A dead producer's ring is dropped with what it holds.
 */
#define CELLS 3
#define CAPACITY 2
#define MESSAGES 4
#define MAX_SLEEPS 3 /* for one message; all but the last may end for an earlier request */

/* One spare cell follows the ring. `body` is the number of the message that is in a cell. */
byte stamp[CELLS + 1], body[CELLS + 1], length[CELLS];
byte credit_head, credit_allowed = CAPACITY, wanted;
bool is_asked, has_sleeper, producer_doorbell;

/* The consumer's own. */
byte head, consumed, count;
bool locked, overrun;

byte committed, polled;
bool killed, finished, dropped;

#define has_arrived (stamp[head % CELLS] == head + 1)
#ifdef IGNORE_HEAD
#define fits (allowed > sent)
#else
#define fits (allowed > sent && tail + cells - seen_head <= CELLS)
#endif

active proctype producer() provided (!killed)
{
	byte tail, sent, seen_head, allowed = CAPACITY, cells, sleeps;
	bool was_cancelled;

next:	if
	:: sent == MESSAGES -> goto done
	:: sent < MESSAGES -> cells = 1
	:: sent < MESSAGES -> cells = 2
	fi;
retry:	if
	:: fits -> goto fill
	:: else -> atomic { seen_head = credit_head; allowed = credit_allowed }
	fi;
	if
	:: fits -> goto fill
	:: else
	fi;
	has_sleeper = true;
#ifndef NO_WANTED
	wanted = sent + 1;
#endif
	is_asked = true;
	atomic {
		producer_doorbell -> producer_doorbell = false;
		sleeps++;
		assert(sleeps <= MAX_SLEEPS)
	};
	goto retry;

fill:	sleeps = 0;
#ifdef STAMP_FIRST
	stamp[tail % CELLS] = tail + 1;
#endif
	if
	:: atomic {
		cells == 2 ->
		body[tail % CELLS + 1] = sent + 1;
		if
		:: stamp[tail % CELLS + 1] = tail + 2
		:: stamp[tail % CELLS + 1] = tail + 2 + CELLS
		fi
	}
	:: else
	fi;
	atomic { body[tail % CELLS] = sent + 1; length[tail % CELLS] = cells };
	if
	:: atomic { stamp[tail % CELLS] = tail + 1; committed++; tail = tail + cells; sent++ }
	:: !was_cancelled ->
		was_cancelled = true;
#ifndef NO_ABANDON
		if
		:: cells == 2 -> stamp[tail % CELLS + 1] = tail + 1
		:: else
		fi
#endif
	fi;
	goto next;
done:	finished = true
}

inline lock()
{
	atomic { !locked -> locked = true }
}

inline take_message()
{
	assert(consumed < committed && body[head % CELLS] == consumed + 1 &&
	       body[head % CELLS + length[head % CELLS] - 1] == consumed + 1);
	atomic {
#ifndef KEEP_PAYLOAD
		if
		:: length[head % CELLS] == 2 && head % CELLS + 1 < CELLS ->
			stamp[head % CELLS + 1] = head + 1
		:: else
		fi;
#endif
		head = head + length[head % CELLS];
		consumed++
	}
}

inline give_credit(room)
{
	atomic { credit_head = head; credit_allowed = consumed + room }
}

inline drain()
{
	do
	:: has_arrived ->
		take_message();
		atomic {
			assert(overrun || count < CAPACITY);
			count = (overrun -> count : count + 1)
		}
	:: else -> break
	od;
	if
	:: atomic {
		count == CAPACITY && wanted == consumed + 1 && !overrun ->
		assert(committed - polled == CAPACITY && committed < MESSAGES);
		overrun = true
	}
	:: atomic { count < CAPACITY && wanted == consumed + 1 -> wanted = 0 }
	:: else
	fi;
	give_credit((overrun -> CAPACITY : CAPACITY - count))
}

active proctype program()
{
	do
	:: atomic { !locked && !overrun && !dropped && (count || has_arrived) -> locked = true };
		if
		:: atomic { count -> count--; polled++ }
		:: else -> take_message(); polled++; give_credit(CAPACITY)
		fi;
		locked = false
	od
}

active proctype progress()
{
	do
	:: atomic { is_asked -> is_asked = false };
		lock();
		drain();
		locked = false;
		if
		:: atomic { has_sleeper -> has_sleeper = false }; producer_doorbell = true
		:: else
		fi
	:: atomic { !finished -> killed = true };
		lock();
#ifndef NO_LAST_DRAIN
		drain();
#endif
		assert(consumed == committed);
		atomic { dropped = true; locked = false };
		break
	od
}

active proctype judge()
{
	timeout -> assert(finished || killed)
}
