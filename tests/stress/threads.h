/* What the threads of threads.c and calls.c share. */
#pragma once

#include "stress.h"

#define POOL_PAGE_BYTES 4096
#define POOL_PAGES 256

/* Pages that are never unmapped, and of which regions take random parts. */
struct pool_page {
	volatile uint64_t counts[2];
	uint8_t rest[POOL_PAGE_BYTES - 2 * sizeof(uint64_t)];
};

extern struct pool_page *pool;

/* Part of a page's `rest` that no other caller gets. Only before the threads start. */
void *pool_take(size_t bytes);

/* Has a new thread call `step` until the threads must end. */
void threads_repeat(void (*step)(void *argument), void *argument);

/* Starts the threads that block in system calls. */
void calls_start(void);
