/*
 * A shared receive queue. Each sender mirrors delivery_claim() and match_claim(), for a queue pair
 * of its own. The owner mirrors rq_post(), find_receive() in arrival.c, rq_release() and
 * qp_flush_receives(). Each store here is a release or precedes a locked instruction, so there are no
 * store buffers.
 *
 * The first sender may be killed, or stopped and have its visit cancelled, at any step. The owner
 * then flushes its queue pair. Receives are claimed in the order of posting, each completes once
 * for the queue pair that claimed it, none is lost, and the other sender waits for nobody.
 *
 * Defects:
 *   CLAIM_IS_A_FLAG     A free WQE does not name its position, so a late claim takes its next use.
 *   ONLY_WINNER_MOVES   A sender that finds the WQE claimed does not move the queue on.
 *   HOLD_AFTER_CLAIM    `holding` is stored after the claim.
 *   FLUSH_BEFORE_DRAIN  The held WQE is flushed while its message is still in the ring.
 *   POSTED_FIRST        `posted` is stored before the WQE.
 */
#define SENDERS 2
#define SLOTS 2
#define MESSAGES 2 /* of each sender */
#define RECEIVES 4

#define claim_by(sender) (100 + sender)
#ifdef CLAIM_IS_A_FLAG
#define unclaimed(position) 0
#else
#define unclaimed(position) position
#endif

byte claim[SLOTS], ring[SLOTS], posted, taken, holding[SENDERS];
chan cells[SENDERS] = [MESSAGES] of { byte };

/* The owner's own. */
byte free_numbers[SLOTS] = { 1, 0 };
byte wr_id[SLOTS], completed;
bool is_posted[SLOTS];

byte claims, sent[SENDERS];
bool killed;

active [SENDERS] proctype sender() provided (_pid || !killed)
{
	byte seen_posted, position, number;
	bool won;

	do
	:: sent[_pid] == MESSAGES -> break
	:: else ->
		position = taken;
		if
		:: seen_posted <= position ->
			atomic { posted != seen_posted -> seen_posted = posted }
		:: else ->
			number = ring[position % SLOTS];
#ifndef HOLD_AFTER_CLAIM
			holding[_pid] = number;
#endif
			atomic {
				won = claim[number] == unclaimed(position);
				if
				:: won ->
					assert(is_posted[number] && wr_id[number] == claims);
					claims++;
					claim[number] = claim_by(_pid)
				:: else
				fi
			};
#ifdef HOLD_AFTER_CLAIM
			holding[_pid] = (won -> number : holding[_pid]);
#endif
#ifdef ONLY_WINNER_MOVES
			won || taken != position;
#endif
			taken = (taken == position -> position + 1 : taken);
			atomic {
				if
				:: won -> cells[_pid]!number; sent[_pid]++
				:: else
				fi;
				won = false;
				position = 0;
				number = 0
			}
		fi
	od
}

inline release(which)
{
	is_posted[which] = false;
	free_numbers[SLOTS - (posted - completed)] = which;
	completed++
}

inline complete(from)
{
	atomic {
		cells[from]?number;
		assert(is_posted[number] && claim[number] == claim_by(from));
		release(number);
		number = 0
	}
}

active proctype owner()
{
	byte number;

	do
	:: atomic {
		posted < RECEIVES && posted - completed < SLOTS ->
		number = free_numbers[SLOTS - 1 - (posted - completed)];
		wr_id[number] = posted;
		is_posted[number] = true
	};
#ifdef POSTED_FIRST
		posted++;
#endif
		claim[number] = unclaimed(wr_id[number]);
		ring[wr_id[number] % SLOTS] = number;
		atomic { posted = wr_id[number] + 1; number = 0 }
	:: complete(0)
	:: complete(1)
	:: atomic { !killed && sent[0] < MESSAGES -> killed = true };
#ifndef FLUSH_BEFORE_DRAIN
		do
		:: complete(0)
		:: empty(cells[0]) -> break
		od;
#endif
		atomic {
			if
			:: is_posted[holding[0]] && claim[holding[0]] == claim_by(0) ->
				release(holding[0])
			:: else
			fi
		}
	od
}

active proctype judge()
{
	timeout -> assert(sent[1] == MESSAGES && completed == claims)
}
