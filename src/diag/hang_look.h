/* One look at a process's waits, and the lines that it gives. */
#pragma once

#include "diag/figures.h"
#include "diag/threads.h"

/* What is known of a CQ, beside its figures. */
struct cq_look {
	uint32_t serial;
	const struct waiter *poller; /* the last, or NULL */
	uint64_t polled_ns;
	int fd;	      /* of its channel; -1 without one, or while that has an event to give */
	bool is_owed; /* a completion, by a request that is posted */
};

struct hang_look {
	struct hca *hca;
	uint64_t now_ns;
	struct figures figures;
	struct threads *threads;
	struct cq_look *cqs;
	uint32_t cq_end;
	bool listens; /* for librdmacm's connections */

	uint32_t count;
	uint64_t subjects[MAX_HANGS]; /* each tells one hang from another */
	char lines[MAX_HANGS][HANG_BYTES];
};

enum hang_kind { HANG_SEND, HANG_ACKS, HANG_CONNECT, HANG_EVENT, HANG_CQ, HANG_PEERS };

/* The line goes on from the name of this process. */
PRINTF_LIKE(4, 5)
void hang_add(struct hang_look *look, enum hang_kind kind, uint32_t number, const char *format,
	      ...);

static inline bool hang_has_lasted(const struct hang_look *look, uint64_t since_ns)
{
	return look->now_ns - since_ns >= HANG_MS * NS_PER_MS;
}

/* Whether the program has polled the CQ lately. */
static inline bool hang_is_polled(const struct hang_look *look, uint32_t cq)
{
	return look->cqs[cq].poller &&
	       look->now_ns - look->cqs[cq].polled_ns <= NS_PER_MS * 2 * WATCH_MS;
}

/* Whether the thread polls the CQ, or waits for nothing but its channel. */
bool hang_waits_on(const struct hang_look *look, const struct thread *thread, uint32_t cq);

/* Whether no thread, but for `spared`, which may be NULL, has been able to do anything. */
bool hang_all_wait(const struct hang_look *look, const struct thread *spared);
