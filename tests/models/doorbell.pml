/*
 * Ringing a progress thread's doorbell. Each asker mirrors doorbell_ring(), and the thread
 * mirrors run() in progress_thread.c and doorbell_serve(). All steps are locked instructions or system
 * calls, so there are no store buffers. The first two askers share a bit, and the third has another
 * word.
 *
 * The first asker may be stopped at any step. Every other request is served after it is made.
 *
 * Defects:
 *   SUMMARY_FIRST       The summary is marked before the word.
 *   RING_IF_NEW         An asker that finds its bit set leaves the rest to whoever set it.
 *   CLEAR_LAST          The thread clears a word after it has served it.
 *   READ_DOORBELL_LAST  It reads its doorbell after serving.
 */
#define ASKERS 3
#define word_of(asker) (asker / 2)

bool words[2], doorbell;
byte summary;

bool is_waiting[ASKERS], stopped;

active [ASKERS] proctype asker() provided (_pid || !stopped)
{
	is_waiting[_pid] = true;
#ifdef SUMMARY_FIRST
	summary = summary | 1 << word_of(_pid);
#endif
	if
#ifdef RING_IF_NEW
	:: words[word_of(_pid)]
#endif
	:: words[word_of(_pid)] = true;
#ifndef SUMMARY_FIRST
		summary = summary | 1 << word_of(_pid);
#endif
		doorbell = true
	fi
}

inline serve_word(word)
{
	if
	:: atomic {
		taken & 1 << word && words[word] ->
#ifndef CLEAR_LAST
		words[word] = false
#endif
	};
		atomic {
			for (i : 0 .. ASKERS - 1) {
				is_waiting[i] = is_waiting[i] && word_of(i) != word
			}
		};
#ifdef CLEAR_LAST
		words[word] = false
#endif
	:: else
	fi
}

active proctype progress()
{
	byte taken, i;

	do
	:: doorbell ->
#ifndef READ_DOORBELL_LAST
		doorbell = false;
#endif
		atomic { taken = summary; summary = 0 };
		serve_word(0);
		serve_word(1);
#ifdef READ_DOORBELL_LAST
		doorbell = false
#endif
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
	timeout -> assert((stopped || !is_waiting[0]) && !is_waiting[1] && !is_waiting[2])
}
