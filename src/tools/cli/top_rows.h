/* What `softhca top` shows: a row for each port, process, queue pair and CQ. */
#pragma once

#include "tools/cli/queue_text.h"

enum top_counter {
	TOP_BYTES_OUT,
	TOP_BYTES_IN,
	TOP_PACKETS_OUT,
	TOP_PACKETS_IN,
	TOP_RETRIES,
	TOP_ERRORS,
	TOP_COUNTERS
};

/* Those before it are shown as rates. */
#define TOP_TOTALS TOP_RETRIES

enum top_kind { TOP_PORT, TOP_PROCESS, TOP_QP, TOP_CQ };

struct top_row {
	enum top_kind kind;
	long long id;	     /* among those of its kind */
	long long pid, peer; /* the second if a queue pair shares memory with one */
	char name[300], state[8];
	struct queue_text queues[2]; /* a queue pair's that are not empty, for lines of their own */
	long long counts[TOP_COUNTERS];
	double rates[TOP_TOTALS];
	double owner_rate; /* of its process, which orders the rows */
};

/* free() destroys `each`. */
struct top_rows {
	struct top_row *each;
	size_t count;
};

/*
 * Reads them from `softhca status --json`, `seconds` after those of `before`. Busy ones come first.
 */
struct top_rows top_rows_read(const json_t *status, struct top_rows *before, double seconds);
