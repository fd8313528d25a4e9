#include "ipc/doorbell.h"

#include "util/os.h"

#include <limits.h>
#include <linux/futex.h>

static void mark(struct arena_header *header, enum doorbell_kind kind, uint32_t id)
{
	uint32_t word = id % DOORBELL_BITS / 64;

	atomic_fetch_or(&header->pending[kind].words[word], 1ULL << id % 64);
	atomic_fetch_or(&header->pending[kind].summary, 1ULL << word);
}

void doorbell_ring(struct peer *peer, enum doorbell_kind kind, uint32_t id)
{
	/* Rings even if the bit was set: whoever set it may have been stopped before ringing. */
	mark(peer->arena->header, kind, id);
	os_signal(peer->doorbell);
}

void doorbell_ring_self(struct session *session, enum doorbell_kind kind, uint32_t id)
{
	mark(session->arena.header, kind, id);
	os_signal(session->doorbell);
}

static uint64_t take_bits(_Atomic uint64_t *word)
{
	return atomic_load(word) ? atomic_exchange(word, 0) : 0;
}

static uint32_t pop_bit(uint64_t *bits)
{
	uint32_t bit = (uint32_t)__builtin_ctzll(*bits);

	*bits &= *bits - 1;
	return bit;
}

void doorbell_serve(struct session *session, enum doorbell_kind kind, uint32_t end,
		    void (*handle)(void *owner, uint32_t id), void *owner)
{
	struct arena_header *header = session->arena.header;

	for (uint64_t words = take_bits(&header->pending[kind].summary); words;) {
		uint32_t word = pop_bit(&words);

		for (uint64_t bits = take_bits(&header->pending[kind].words[word]); bits;)
			for (uint32_t id = word * 64 + pop_bit(&bits); id < end;
			     id += DOORBELL_BITS)
				handle(owner, id);
	}
}

void doorbell_sleep_on(struct peer *peer)
{
	uint32_t slot = member_slot(peer->session->id);

	bit_set(peer->arena->header->sleepers, slot);
}

COLD void doorbell_wake_sleepers(struct session *session)
{
	for (uint32_t word = 0; word < MAX_MEMBERS / 64; word++) {
		for (uint64_t bits = take_bits(&session->arena.header->sleepers[word]); bits;) {
			struct member *member =
				&session->fabric->members[word * 64 + pop_bit(&bits)];
			struct peer *peer;

			if (peer_get(session, member_id_of(member), &peer))
				continue;
			os_signal(peer->doorbell);
			peer_put(peer);
		}
	}
}

static bool wake(struct arena_header *header, uint32_t bit, int most)
{
	return header->waiters && sys_call(SYS_futex, &header->waiter_rings, FUTEX_WAKE_BITSET,
					   most, NULL, NULL, 1U << bit % DOORBELL_WAITER_BITS) > 0;
}

void doorbell_ring_for_event(struct peer *peer, const struct cq_record *cq)
{
	mark(peer->arena->header, DOORBELL_CQ, cq->id);
	if (!wake(peer->arena->header, cq->waiter_bit, 1))
		os_signal(peer->doorbell);
}

/* It may have been woken just before. */
static void pass_on(void *argument)
{
	struct session *session = argument;

	session->arena.header->waiters--;
	os_signal(session->doorbell);
}

int doorbell_wait(struct session *session, uint32_t rings, uint32_t bit)
{
	struct arena_header *header = session->arena.header;
	int type;
	long ret;

	header->waiters++;
	pthread_cleanup_push(pass_on, session);
	/* NOLINTNEXTLINE(cert-pos47-c,concurrency-thread-canceltype-asynchronous): as libc */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
	ret = sys_call(SYS_futex, &header->waiter_rings, FUTEX_WAIT_BITSET, rings, NULL, NULL,
		       1U << bit % DOORBELL_WAITER_BITS);
	pthread_setcanceltype(type, NULL);
	pthread_cleanup_pop(false);
	header->waiters--;
	return ret == -EINTR ? -EINTR : 0;
}

void doorbell_wake_waiters(struct session *session, uint32_t bit)
{
	session->arena.header->waiter_rings++;
	wake(session->arena.header, bit, INT_MAX);
}
