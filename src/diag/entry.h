/* A request that --check follows. All of them are under the lock of tracker.c. */
#pragma once

#include "diag/far_end.h"
#include "diag/stack.h"

/* A write that a message on another queue pair has followed, and may overtake. */
struct overtaken_write {
	const struct stack *posted_at, *message_at; /* NULL if there is none */
	uint64_t wr_id, address;
	uint32_t count, message_qpn;
	struct list node;
};

/* The requests of a queue pair, or of an SRQ. */
struct tracker {
	struct list node, sends, receives;
	struct qp *qp; /* NULL for an SRQ's */
	const struct object *object;

	/* For races.h. */
	bool knows_far_end;
	struct far_end far_end;
	uint64_t target;    /* names the process, or else the host, at the far end; or 0 */
	uint32_t fence_end; /* the count, plus one, of the last request with a fence */
	struct overtaken_write overtaken;
};

struct entry {
	struct list node;
	struct tracker *tracker;
	struct session *session;
	struct stack *posted_at;
	uint64_t wr_id;
	struct cq *cq;	/* that it owes a completion, or NULL */
	uint32_t count; /* in its send queue */
	uint8_t opcode;
	bool is_receive, is_read; /* the second if the adapter reads its buffers */
	bool has_begun, has_lost_memory;
	bool is_prompt;		  /* it begins in the call that posts it */
	uint8_t approach;	  /* its slot, plus one, in the target's arena; or 0 */
	uint64_t sum;		  /* of the bytes that it sends */
	uint64_t receives_polled; /* when it began */

	/* For races.h: what a write or a read uses at its target. */
	struct list race_node;
	uint64_t remote_address, remote_space;
	uint32_t remote_length, rkey;

	uint32_t buffer_count, buffer_room;
	struct buffer {
		uint64_t address;
		uint32_t length, lkey;
		uint32_t offset; /* in the message */
		const struct key_record *record;
		struct buffer_range *range;
	} buffers[];
};

#define entry_for_each_buffer(each, entry)                 \
	for (const struct buffer *each = (entry)->buffers; \
	     (each) < (entry)->buffers + (entry)->buffer_count; (each)++)

/* Such as "the send with wr_id 1 on QP 0x400". */
struct entry_text {
	char text[120];
};

COLD struct entry_text entry_text(const struct entry *entry);
