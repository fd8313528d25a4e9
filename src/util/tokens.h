/*
 * The descriptor of an event queue: an eventfd with one token for each queued event. The program
 * can poll it and make it non-blocking, as it can the kernel's.
 */
#pragma once

#include "util/util.h"

#include <pthread.h>

/* Returns the descriptor or a negative errno. */
int tokens_create(void);
void tokens_add(int fd);

/* Waits as read() does, and is a cancellation point. Returns 0 or a negative errno. */
int tokens_take(int fd);

/* Takes back a token unless a reader already has it. That reader then finds no event. */
void tokens_withdraw(int fd);

/* For a queue that has ended: it stays readable, and no reader waits again. */
void tokens_flood(int fd);

/* Counts events as acknowledged, in an object's libibverbs fields. */
void tokens_acknowledge(pthread_mutex_t *mutex, pthread_cond_t *cond, uint32_t *acknowledged,
			uint32_t count);

/* Waits until the program has acknowledged all `handed` events, as a destroy verb must. */
void tokens_await_acknowledgement(pthread_mutex_t *mutex, pthread_cond_t *cond,
				  const uint32_t *acknowledged, uint32_t handed);
