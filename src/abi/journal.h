/*
 * The fabric's journal: a file that members write findings and a trace into while a command reads
 * it. Both are rings, so a reader notes the counts as it begins.
 */
#pragma once

#include "abi/records.h"

#define MAX_FRAMES 32
#define FINDING_STACKS 3
#define JOURNAL_FINDINGS 1024U
#define JOURNAL_EVENTS (1U << 20)
#define JOURNAL_NAMES 4096

/* What is not known is empty, or 0. */
struct frame_record {
	char function[128], file[192], object[192];
	uint64_t offset; /* in the object */
	uint32_t line;
};

struct stack_record {
	char role[16]; /* what was done there; empty for the first */
	uint32_t count;
	struct frame_record frames[MAX_FRAMES];
};

struct finding_record {
	_Atomic uint32_t stamp; /* its place in the ring plus one, stored last */
	uint32_t run, kind;
	struct process process;
	char text[LINE_BYTES];
	uint32_t stack_count;
	struct stack_record stacks[FINDING_STACKS];
};

enum event_kind {
	EVENT_VERB,
	EVENT_EMPTY_POLLS, /* `count` of them in a row */
	EVENT_SEND_POSTED,
	EVENT_SEND_ENDED,
	EVENT_SEND_POLLED,
	EVENT_RECEIVE_POSTED,
	EVENT_RECEIVE_POLLED,
	EVENT_QP_RESET /* as it is when it is destroyed too */
};

enum event_flag { EVENT_IS_SIGNALLED = 1, EVENT_TAKES_RECEIVE = 2, EVENT_IS_OF_SRQ = 4 };

struct trace_event {
	_Atomic uint32_t stamp; /* as a finding's */
	uint8_t kind, flags;
	uint16_t verb;
	int32_t pid, tid;
	uint64_t start_ns, end_ns; /* the second is 0 while a verb has not returned */
	uint64_t wr_id;
	uint32_t qpn, far_qpn, srq, length;
	uint32_t count; /* of a request, in its send queue */
	int32_t result; /* a verb's, or a completion's status */
	char name[32];	/* of a verb's object, or of an opcode */
};

struct journal {
	_Atomic uint64_t event_count;
	_Atomic uint32_t finding_count CACHE_ALIGNED;
	struct process names[JOURNAL_NAMES]; /* by PID */
	struct finding_record findings[JOURNAL_FINDINGS] __attribute__((aligned(1 << 16)));
	struct trace_event events[JOURNAL_EVENTS];
};

/* What CONTROL_JOURNAL is asked for. */
enum journal_use { JOURNAL_WRITE, JOURNAL_READ_FINDINGS, JOURNAL_READ_TRACE };
