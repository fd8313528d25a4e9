/*
 * Stores and copies that happen only while a word in memory still has an expected value.
 *
 * Each is a restartable sequence: the check and the access are one critical section, and the
 * kernel sends a thread that was descheduled or signalled inside it back to the check. So once
 * the word has changed and the thread has been seen off its CPU, it will touch nothing more.
 */
#pragma once

#include "util/util.h"

/* guard_x86_64.S and guard_aarch64.S know this layout. */
struct guard {
	const _Atomic uint64_t *word;
	uint64_t expected;
	void *descriptor_slot; /* the thread's rseq_cs field */
};

enum guard_result { GUARD_CANCELLED, GUARD_DONE, GUARD_MISMATCH };

/*
 * Prepares a guard for the calling thread. Returns false if the thread has no restartable
 * sequences: the functions below then still check, but can be overtaken between check and access.
 */
bool guard_init(struct guard *guard);

/* From any thread's pointer to its rseq area. */
ptrdiff_t guard_area_offset(void);

/* These return false if the word had changed. The stores have release order. */
bool guard_store8(const struct guard *guard, void *to, uint8_t value);
bool guard_store32(const struct guard *guard, void *to, uint32_t value);
bool guard_store64(const struct guard *guard, void *to, uint64_t value);

/* A copy that returns false may have been done in part. */
bool guard_copy(const struct guard *guard, void *to, const void *from, size_t length);

/* On GUARD_MISMATCH, `*expected` gets the value found. */
enum guard_result guard_cas64(const struct guard *guard, void *at, uint64_t *expected,
			      uint64_t desired);

static inline bool guard_holds(const struct guard *guard)
{
	return load_acquire(guard->word) == guard->expected;
}
