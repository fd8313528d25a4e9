/* What the tests of registered memory share. */
#pragma once

#include "link.h"

#include <linux/filter.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* With a buffer of 1 MiB. */
struct link roomy_link(struct side *side);
struct ibv_mr *register_all(const struct link *link, void *memory, size_t bytes);
void deregister(struct ibv_mr *mr);

/* Each side reads the other's region as filled with `seed`, and then fills it with `seed` + 1. */
void exercise(struct side *side, const struct link *link, const struct ibv_mr *mr, uint32_t seed);

bool is_shared(const void *address);

/* Pages may move a little after the verb, so these wait. The first follows --memory. */
void expect_moved(const void *address);
void expect_private(const void *address);
void move_in_and_out(const struct link *link, void *memory, size_t bytes);

/* The number after a label in /proc/self/status. */
size_t status_kib(const char *label);
size_t count_mappings(void);

pthread_t start_thread(void *(*body)(void *), void *argument);
void start_idle_thread(void);

/* Makes a system call end as `action` says, which is a SECCOMP_RET_ value. Threads inherit it. */
void filter_call(long number, uint32_t action);
void install_filter(struct sock_filter *filter, unsigned short count);

/* A word in each page, of which no increment may be lost. */
struct counters {
	volatile uint8_t *memory;
	size_t pages;
	_Atomic bool stop;
	_Atomic uint32_t laps;
};

void counters_add(struct counters *counters);
void *counters_keep_adding(void *counters);
void counters_check(const struct counters *counters);
