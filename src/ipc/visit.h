/*
 * Visits: how a thread works on another member's memory so that the owner can always take that
 * memory back, even from a thread that is stopped between its key check and its copy.
 *
 * A visitor first shows, in its word in the fabric segment, whom it visits. It then checks keys
 * and states, and makes each change with guard.h or with a system call whose iovec is beside that
 * word. An owner first closes the key or the state word, and then waits for the visits under way.
 * One that lingers is cancelled: its word is marked and its iovec emptied. Once the thread has then
 * been seen off its CPU, its next access is sure to fail, and it starts again from the checks.
 */
#pragma once

#include "ipc/peer.h"
#include "util/fence.h"
#include "util/guard.h"

#define VISIT_CANCELLED 1ULL
#define VISIT_PARKED 2ULL /* cancelled, and since seen off its CPU */
#define VISIT_FLAGS (VISIT_CANCELLED | VISIT_PARKED)
#define VISIT_HOST_SHIFT 2 /* the host's slot plus one; 0 between visits */
#define VISIT_AT_HOME (MAX_MEMBERS + 1)
#define VISIT_SERIAL_UNIT (1ULL << 16)

struct visit {
	struct guard guard;
	struct session *session; /* that `record` is claimed for, or NULL */
	struct visitor *record;
	bool may_map; /* the thread has restartable sequences */
};

extern THREAD_LOCAL struct visit thread_visit;

static inline uint32_t visit_host_of(uint64_t word)
{
	return (uint32_t)((word & (VISIT_SERIAL_UNIT - 1)) >> VISIT_HOST_SHIFT);
}

static inline bool visit_is_under_way(const struct visit *visit)
{
	return visit->session && visit_host_of(load_relaxed(&visit->record->word));
}

bool visit_prepare(struct session *session, struct visit *visit);

static ALWAYS_INLINE struct visit *visit_show(struct session *session, struct visit *visit,
					      uint32_t host)
{
	if (unlikely(visit->session != session) && !visit_prepare(session, visit))
		return NULL;
	assert(!visit_is_under_way(visit));
	visit->guard.expected =
		(visit->guard.expected | (VISIT_SERIAL_UNIT - 1)) + 1 + (host << VISIT_HOST_SHIFT);
	store_relaxed(&visit->record->word, visit->guard.expected);
	fence_light(); /* pairs with the fence in visit_quiesce() */
	return visit;
}

/* Visits do not nest. Returns NULL if the fabric has no room for another thread. */
static ALWAYS_INLINE struct visit *visit_begin(struct session *session, uint32_t host_id)
{
	return visit_show(session, &thread_visit, member_slot(host_id) + 1);
}

/*
 * A visit to this process's own memory. It is waited for and never cancelled, so it needs no
 * guard, but must take no lock of util/lock.h.
 */
static ALWAYS_INLINE struct visit *visit_begin_at_home(struct session *session)
{
	return visit_show(session, &thread_visit, VISIT_AT_HOME);
}

/* A visit that may be made during others, two deep. A `host_id` of 0 is at home. */
struct visit *visit_begin_aside(struct session *session, uint32_t host_id);

static ALWAYS_INLINE void visit_end(struct visit *visit)
{
	store_release(&visit->record->word, visit->guard.expected & ~(VISIT_SERIAL_UNIT - 1));
}

/*
 * Returns when no visit that began before the call can touch this process's memory, and no thread
 * of this process can touch it on a visit elsewhere. Not to be called on a visit.
 */
void visit_quiesce(struct session *session);

/* The same for another member, whose own threads are waited for only some seconds. */
void visit_quiesce_member(struct session *session, uint32_t member_id);

/*
 * visit_quiesce() for a caller that may be on a visit, or inside an allocator that a visitor is
 * waiting for. It waits only some seconds for this process's other threads.
 */
void visit_quiesce_from_anywhere(struct session *session);

/* Names a visit to other threads. It is not 0, and leaves the bits of VISIT_TOKEN_SPARE clear. */
uint64_t visit_token(const struct visit *visit);
#define VISIT_TOKEN_SPARE (VISIT_SERIAL_UNIT - MAX_VISITORS)

/* On a visit: returns when the one that `token` names has ended, or can do nothing more. */
void visit_await(const struct visit *visit, uint64_t token);

/*
 * On a visit: whether the checks still hold that a thread of that member's made on its visit here,
 * which `word` names. If so, this visit may touch the same memory on both sides.
 */
bool visit_may_join(struct session *session, uint32_t member_id, const struct visitor *other,
		    uint64_t word);

/*
 * Takes the fabric's lock for the atomic word at `address`, until the visit ends. Atomics take it
 * whichever way they reach the word. Returns false if this visit was cancelled meanwhile.
 */
bool visit_lock_word(struct visit *visit, uint64_t address);
void visit_unlock_word(const struct visit *visit, uint64_t address);

/*
 * The same for a lock in the arena of the visit's host. Its holder may be stopped or killed, and
 * then loses it, so it must leave what the lock guards whole after each store.
 */
bool visit_lock(const struct visit *visit, _Atomic uint64_t *lock);

static ALWAYS_INLINE void visit_unlock(const struct visit *visit, _Atomic uint64_t *lock)
{
	guard_store64(&visit->guard, lock, 0);
}

/* Cancels, without waiting, the visits to a member that has left. For the manager. */
void visit_cancel_all(struct fabric *fabric, uint32_t host_id);

/* In the child of a fork, where this thread's records are its parent's. */
void visit_forget(void);
