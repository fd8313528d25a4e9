/*
 * Behaviour tests use only the public API. Each runs in processes of its own: side A, and for a
 * PAIR_TEST also side B, which runs the same function. With SOFTHCA_TEST_PID_NAMESPACE set, B is in
 * another PID namespace.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define PAGE ((size_t)getpagesize())
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* How long anything that must happen may take. */
#define PATIENCE_MS 40000

struct side {
	bool is_a;
	int socket;
	pid_t b; /* as A sees it; 0 once A has killed it */
};

void harness_add(const char *name, void (*body)(struct side *side), bool is_pair);

#define DEFINE_TEST(name, is_pair)                                \
	static void name(struct side *side);                      \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		harness_add(#name, name, is_pair);                \
	}                                                         \
	static void name(__attribute__((unused)) struct side *side)

#define SOLO_TEST(name) DEFINE_TEST(name, false)
#define PAIR_TEST(name) DEFINE_TEST(name, true)

/* Both sides call these. */
void exchange(struct side *side, const void *mine, void *theirs, size_t size);
uint64_t exchange_number(struct side *side, uint64_t mine);
void meet(struct side *side);

/* Whether the other side has arrived at its next exchange. */
bool other_side_waits(const struct side *side);

/* A calls these. */
void stop_b(struct side *side);
void continue_b(struct side *side);
void kill_b(struct side *side);

/* Ends the test as skipped, for something that this host lacks. */
_Noreturn void skip_because(const char *reason);

/* Runs `body` in a forked child, and checks that it ends well. */
void in_child(void (*body)(void *argument), void *argument);

uint64_t now_ms(void);
bool becomes_readable(int fd, int timeout_ms);
bool memory_is_copied(void);

/* Zeroed private pages. */
void *new_pages(size_t bytes);

/* A pattern in which every position and every seed differs. */
void fill(void *memory, size_t bytes, uint32_t seed);
void check_filled(const void *memory, size_t bytes, uint32_t seed);
void check_all(const void *memory, size_t bytes, uint8_t value);

/* Seeded, so that a run repeats. */
uint32_t next_random(uint64_t *state);
