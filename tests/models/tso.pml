/*
 * Total store order. A thread's stores wait in its buffer, where only its own loads see them, and
 * reach `memory` in order at any later time. A model defines THREADS and WORDS before this file.
 */
byte memory[WORDS];
chan buffer[THREADS] = [4] of { byte, byte };
byte newest[THREADS * WORDS]; /* the last buffered value of each word */

#define load(thread, word) \
	(buffer[thread]??[eval(word), _] -> newest[(thread) * WORDS + (word)] : memory[word])

inline store(thread, word, value)
{
	atomic {
		buffer[thread]!word, value;
		newest[thread * WORDS + word] = value
	}
}

/* A locked instruction is this and its update, in one atomic step. */
inline fence(thread)
{
	empty(buffer[thread])
}

active [THREADS] proctype write_back()
{
	byte word, value;

	do
	:: d_step {
		buffer[_pid]?word, value;
		memory[word] = value;
		if
		:: buffer[_pid]??[eval(word), _]
		:: else -> newest[_pid * WORDS + word] = 0
		fi;
		word = 0;
		value = 0
	}
	od
}
