/*
 * What every file has: the C library's basics, compiler hints, arithmetic and short names for
 * atomics.
 */
#pragma once

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define COLD __attribute__((cold, noinline))
#define NOINLINE __attribute__((noinline))
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define UNUSED __attribute__((unused))
#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

/* Calls `release` with the variable's address as its block ends. A cancelled thread skips that. */
#define SCOPED(release) __attribute__((cleanup(release), unused))

static inline void errno_restore(const int *saved)
{
	errno = *saved;
}

/* For code that a program does not know it is calling. */
#define scoped_errno() SCOPED(errno_restore) const int saved_errno = errno

/* The library is loaded at start-up, so its thread-local data needs no call to find. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/*
 * Our own invariants are asserted in the tests. What a program or a peer gives never reaches one.
 */
#ifdef NDEBUG
#define ASSERTS false
#else
#define ASSERTS true
#endif

#define CACHE_LINE 64
#define CACHE_ALIGNED __attribute__((aligned(CACHE_LINE)))

#define KIB 1024ULL
#define MIB (1024 * KIB)

/* A macro's value, as a string. */
#define TEXT(number) TEXT_OF(number)
#define TEXT_OF(number) #number

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))

#define load_relaxed(p) atomic_load_explicit(p, memory_order_relaxed)
#define load_acquire(p) atomic_load_explicit(p, memory_order_acquire)
#define store_relaxed(p, v) atomic_store_explicit(p, v, memory_order_relaxed)
#define store_release(p, v) atomic_store_explicit(p, v, memory_order_release)

/* Adds to a counter that has one writer at a time, without a locked instruction. */
static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
	store_relaxed(counter, load_relaxed(counter) + amount);
}

/* Raises a high-water mark that has many writers. */
static inline void mark_raise(_Atomic uint32_t *mark, uint32_t value)
{
	uint32_t seen = atomic_load(mark);

	while (seen < value && !atomic_compare_exchange_weak(mark, &seen, value))
		continue;
}

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* `unit` is a power of two. */
static inline uint64_t align_down(uint64_t value, uint64_t unit)
{
	return value & ~(unit - 1);
}

static inline uint64_t align_up(uint64_t value, uint64_t unit)
{
	return align_down(value + unit - 1, unit);
}

static inline unsigned log2_ceil(uint64_t value)
{
	return value <= 1 ? 0 : 64 - (unsigned)__builtin_clzll(value - 1);
}

static inline uint64_t pow2_ceil(uint64_t value)
{
	return 1ULL << log2_ceil(value);
}

/* Of an array of 64-bit words, which may be atomic. */
#define bit_is_set(words, bit) ((words)[(bit) / 64] >> (bit) % 64 & 1)
#define bit_set(words, bit) ((words)[(bit) / 64] |= 1ULL << (bit) % 64)

/* FNV-1a, going on from `hash`. */
#define HASH_START 0xcbf29ce484222325ULL
static inline uint64_t hash_text(uint64_t hash, const char *text)
{
	for (; *text; text++)
		hash = (hash ^ (uint8_t)*text) * 0x100000001b3ULL;
	return hash;
}

/* Verbs carry addresses as integers. */
static inline void *to_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address;
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#else
	__asm__ volatile("yield");
#endif
}

/* memcpy without the call for the shortest lengths. */
static ALWAYS_INLINE void copy_small(void *to, const void *from, size_t length)
{
	if (length >= 8 && length <= 16) {
		__builtin_memcpy(to, from, 8);
		__builtin_memcpy((char *)to + length - 8, (const char *)from + length - 8, 8);
	} else {
		__builtin_memcpy(to, from, length);
	}
}

/* Starts taking a cache line from another core. Any address will do. */
static ALWAYS_INLINE void prefetch_for_write(uint64_t address)
{
#if defined(__x86_64__)
	__asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
	__builtin_prefetch(to_pointer(address), 1);
#endif
}
