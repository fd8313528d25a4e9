/*
 * CQs that a program reads in its own memory, with no call of ours. Whoever completes a request
 * writes its CQE there, be that the owner or a peer on a visit.
 *
 * They take turns by a lock that a stopped process can lose. So a CQE is first noted in the arena,
 * with the one word that changes with it. From then on it counts as written, and whoever has the
 * lock next finishes what its writer has not.
 */
#pragma once

#include "hca/cq.h"

struct cached_key;
struct peer;
struct visit;

enum cqe_ring_failure { RING_IS_SOUND, RING_HAS_OVERRUN, RING_IS_UNMAPPED };

/* These two need the adapter lock, and return 0 or a negative errno. The first is for a new CQ. */
int cqe_ring_attach(struct cq *cq, const struct cqe_ring *ring);
/* The old ring ends with a CQE that says so, and the program moves what is left in it. */
int cqe_ring_resize(struct cq *cq, const struct cqe_buffer *buffer);

/* Writers are on a visit to the CQ's owner. They return 0, -EINTR or -EBUSY. */
struct cqe_writer {
	struct visit *visit;
	struct peer *peer;
	const struct cq_record *cq;
	struct cached_key *cqes; /* or NULL */
	struct cqe_ring *ring;
};

/* Takes the lock, unless it fails. */
int cqe_ring_open(struct cqe_writer *writer);
/* With the lock. After an error the CQE will never be written. */
int cqe_ring_write(const struct cqe_writer *writer, struct cqe_update *update);
/* Lets go of the lock, and has a peer's progress thread give the event that is due. */
void cqe_ring_close(const struct cqe_writer *writer);

/* The owner calls the rest off a visit, and without the CQ's lock. */

/* Writes a CQE. With NULL, it only finishes the last one. */
void cqe_ring_write_own(struct cq *cq, struct cqe_update *update);
/* `consumed` is the program's count of the CQEs that it has seen. Any after those gives an event,
 * unless it has already.
 */
void cqe_ring_arm(struct cq *cq, uint32_t consumed, bool solicited_only);
uint32_t cqe_ring_unread(struct cq *cq);

/* Gives the events that are due. */
void cqe_ring_notify(struct cq *cq);

static ALWAYS_INLINE struct cqe_buffer *cqe_ring_buffer(struct cqe_ring *ring)
{
	return &ring->buffers[load_relaxed(&ring->resizes) % 2];
}

static inline uint32_t cqe_ring_written(const struct cqe_ring *ring)
{
	return (uint32_t)(load_acquire(&ring->progress) >> 1);
}
