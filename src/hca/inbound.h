/*
 * The responder's work for messages that come in packets, by the rules of responder.h. The caller
 * holds the queue pair's lock, and is on no visit unless a function says so.
 */
#pragma once

#include "hca/qp.h"
#include "hca/responder.h"
#include "hca/tag_match.h"

/* The receive that a connection is filling. All zeros is none. */
struct inbound {
	bool has_receive;
	uint32_t number, length;
	struct tag_note note; /* of a send to a tag-matching SRQ */
};

/* Starts a message, with a new receive or with the one that an abandoned message had. */
bool inbound_take_receive(struct qp *qp, struct inbound *inbound);

/* The same for a send, which may match a tag by its first bytes. */
bool inbound_begin_send(struct qp *qp, struct inbound *inbound, const void *data, uint32_t length);

/* Appends to the message. */
enum qp_error inbound_place(struct qp *qp, struct inbound *inbound, const void *data,
			    uint32_t length);

/* `flags` has enum cell_flags. With CELL_INVALIDATE, `immediate` is the key to invalidate. */
enum qp_error inbound_complete(struct qp *qp, struct inbound *inbound, uint32_t flags,
			       uint32_t immediate);

struct datagram {
	const struct address *address; /* as its IP header has it */
	uint32_t source_qpn, qkey, flags, immediate, length;
	const void *payload;
};

void inbound_datagram(struct qp *qp, const struct datagram *datagram);

/* The reads and atomics that a transport has yet to answer, and how many it takes. */
struct reply_queue {
	uint32_t length, limit;
};

/*
 * These check a whole write or read, whose bytes are then moved in parts. With `inbound`, the write
 * has immediate data, and takes a receive. It returns what responder_lacks_receive() does.
 */
int inbound_admit_write(struct qp *qp, struct ibv_sge range, struct inbound *inbound);
enum qp_error inbound_admit_read(const struct qp *qp, struct ibv_sge range,
				 struct reply_queue replies);

/* `ahead` says how many more bytes of the message follow. */
enum qp_error inbound_write(const struct qp *qp, struct ibv_sge range, uint32_t ahead,
			    const void *data);

/* The bytes that a peer reads, which stay in place until inbound_close_read(). */
struct inbound_read {
	struct span span;
	struct visit *visit; /* or NULL */
	void *copy;	     /* or NULL */
};

/* After an error there is nothing to close. */
enum qp_error inbound_open_read(const struct qp *qp, struct ibv_sge range,
				struct inbound_read *read);
void inbound_close_read(struct inbound_read *read);

enum inbound_atomic_kind { INBOUND_ADD, INBOUND_SWAP, INBOUND_STORE };

/* The masks are RFC 7306's: an addition carries out of no bit in its mask. */
struct inbound_atomic {
	enum inbound_atomic_kind kind;
	uint32_t rkey;
	uint64_t address, value, value_mask, compare, compare_mask;
	bool is_half; /* of 4 bytes */
};

enum qp_error inbound_atomic(const struct qp *qp, const struct inbound_atomic *atomic,
			     struct reply_queue replies, uint64_t *original);
