/*
 * One end of an RDMAP stream, once MPA has started it. It opens no socket and reads no clock: it
 * takes bytes and the time, and gives bytes, completions and a deadline.
 *
 * The caller holds the queue pair's lock, and is on no visit.
 */
#pragma once

#include "hca/inbound.h"
#include "transport/iwarp/framer.h"

/* A read or an atomic of the peer's that awaits its response. */
struct owed {
	bool is_atomic;
	uint32_t request_id;
	uint64_t original;
	struct ibv_sge rest;
	struct tagged sink;
};

#define MAX_OWED 128

struct iwarp {
	struct qp *qp;
	struct stream_sink *sink;
	struct stream_terms terms;
	struct backlog backlog;
	uint64_t quiet_until_ns; /* unless the peer sends first */
	uint64_t nudge_ns;	 /* likewise */

	uint32_t next, offset; /* the count of the request to be framed, and how much has been */
	uint32_t written;      /* the count of the first request that is not all in the stream */
	uint32_t replies_due, reply_offset;
	bool awaits_ready_reply;
	uint32_t sent_msn[DDP_QUEUES], taken_msn[DDP_QUEUES];

	uint8_t *partial; /* the start of an FPDU; NULL until one has come in parts */
	size_t partial_bytes;
	bool has_heard, in_write;
	struct inbound inbound;
	uint32_t write_length; /* of the last write, which immediate data may follow */

	struct owed *owed; /* NULL until the first */
	uint32_t owed_head, owed_tail;
	bool in_reply;
	uint32_t one_sided; /* counts the peer's requests that give the program no completion */
};

/* For a queue pair that has just gone to RTS. An initiator sends its ready-to-receive message. */
void iwarp_init(struct iwarp *iwarp, struct qp *qp, struct stream_sink *sink,
		const struct stream_terms *terms, uint64_t now_ns);
void iwarp_fini(struct iwarp *iwarp);

/* Takes the stream's next bytes. iwarp_transmit() must follow. */
void iwarp_receive(struct iwarp *iwarp, const uint8_t *bytes, size_t length);

/* The stream has ended, by the peer's close if `error` is 0, or else with that errno. */
void iwarp_end(struct iwarp *iwarp, int error);

/*
 * Sends what it can. Returns when it must be called again, or NEVER. If it leaves a backlog, it
 * must also be called when the stream has room.
 */
uint64_t iwarp_transmit(struct iwarp *iwarp, uint64_t now_ns);

/* For the engine's own parts. */

/* Tells the peer why the stream ends. `culprit` is the ULPDU at fault, if `length` is not 0. */
void iwarp_terminate(struct iwarp *iwarp, enum terminate_cause cause, const uint8_t *culprit,
		     size_t length);

/* Completes the requests before `end`, up to the first that awaits a response. */
void iwarp_complete(struct iwarp *iwarp, uint32_t end);
