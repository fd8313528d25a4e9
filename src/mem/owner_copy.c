#include "mem/owner_copy.h"

#include "mem/own.h"
#include "util/os.h"

#define PIECE_BYTES (64 * KIB)
#define SPIN_NS (50 * NS_PER_US)
#define ANSWER_NS (20 * NS_PER_MS)
/* A copy that has been taken cannot be tried again, as it may be an atomic's. */
#define FINISH_NS (5 * NS_PER_S)

/* A request's state has a serial number above its phase, so a late answer finds it changed. */
enum phase { IDLE, OFFERED, TAKEN, DONE, FAILED, DECLINED, PHASES = 8 };

enum kind { READ, WRITE, ATOMIC };

/* How many bytes go with a request, and how many come back. */
static uint32_t bytes_in(const struct owner_copy *request)
{
	return request->kind == ATOMIC	? sizeof(struct atomic_request)
	       : request->kind == WRITE ? request->length
					: 0;
}

static uint32_t bytes_out(const struct owner_copy *request)
{
	return request->kind == WRITE ? 0 : request->length;
}

static uint64_t in_phase(uint64_t state, enum phase phase)
{
	return align_down(state, PHASES) | phase;
}

/* One for each direction, so that a late answer to a read spoils no write. */
static bool copy_with_buffer(struct session *session, long call, int arena_fd,
			     const struct visitor *visitor, bool to_host, const void *data,
			     uint32_t length)
{
	uint64_t index = (uint64_t)(visitor - session->fabric->visitors) * 2 + to_host;

	if (!length)
		return true;
	return (call == SYS_pread64 || os_may_write_up_to(ARENA_SIZE)) &&
	       sys_call(call, arena_fd, data, length, ARENA_BUFFERS + index * PIECE_BYTES) ==
		       length;
}

static int await_answer(const struct visit *visit, const struct peer *peer, uint64_t offered)
{
	struct owner_copy *request = &visit->record->owner_copy;

	for (uint64_t start_ns = os_now_ns();;) {
		uint64_t state = load_acquire(&request->state), waited_ns = os_now_ns() - start_ns;
		bool is_taken = state != offered;

		if (state % PHASES > TAKEN)
			return state % PHASES == DONE	  ? 0
			       : state % PHASES == FAILED ? -EFAULT
							  : -EBUSY;
		if (!peer_is_present(peer))
			return -ESRCH;
		if (waited_ns > (is_taken ? FINISH_NS : ANSWER_NS) &&
		    atomic_compare_exchange_strong(&request->state, &state, in_phase(state, IDLE)))
			return is_taken ? -EFAULT : -EBUSY;
		if (waited_ns < SPIN_NS)
			continue;
		/*
		 * The peer may be waiting for us as well, and our progress thread for a lock of
		 * ours.
		 */
		if (visit == &thread_visit)
			owner_copy_serve(peer->session);
		os_sleep_ns(min_u64(waited_ns / 4, NS_PER_MS));
	}
}

static int ask(struct visit *visit, struct peer *peer, enum kind kind, struct span span,
	       const void *given, void *result)
{
	struct owner_copy *request = &visit->record->owner_copy;
	uint64_t offered = in_phase(load_relaxed(&request->state) + PHASES, OFFERED);
	int fd = peer->arena->fd;

	if (!guard_holds(&visit->guard))
		return -EINTR;
	request->visit_word = visit->guard.expected;
	request->address = span.address;
	request->length = span.length;
	request->kind = (uint8_t)kind;
	request->may_force = span.extent != EXTENT_UNPINNED;
	if (!copy_with_buffer(peer->session, SYS_pwrite64, fd, visit->record, true, given,
			      bytes_in(request)))
		return -EFAULT;
	store_release(&request->state, offered);
	peer->arena->header->owner_copy_wanted = 1;
	os_signal(peer->doorbell);

	int ret = await_answer(visit, peer, offered);

	if (ret || kind == WRITE)
		return ret;
	/* Our own buffer may be gone. An atomic's is not the program's. */
	if (kind == READ && !guard_holds(&visit->guard))
		return -EINTR;
	if (!copy_with_buffer(peer->session, SYS_pread64, fd, visit->record, false, result,
			      bytes_out(request)))
		return -EFAULT;
	return peer_is_present(peer) ? 0 : -ESRCH;
}

int owner_copy_atomic(struct visit *visit, struct peer *peer, struct span span,
		      const struct atomic_request *atomic, uint64_t *original)
{
	return ask(visit, peer, ATOMIC, span, atomic, original);
}

int owner_copy_copy(struct visit *visit, struct peer *peer, struct span span, char *local,
		    bool write)
{
	int ret = 0;

	for (uint32_t done = 0; !ret && done < span.length; done += PIECE_BYTES) {
		struct span piece = { span.address + done,
				      (uint32_t)min_u64(span.length - done, PIECE_BYTES),
				      span.extent };

		ret = ask(visit, peer, write ? WRITE : READ, piece, local + done, local + done);
	}
	return ret;
}

static enum phase perform(struct visit *visit, const struct visitor *visitor,
			  const struct owner_copy *request, uint64_t *data)
{
	struct span span = { request->address, request->length,
			     request->may_force ? 0 : EXTENT_UNPINNED };
	struct atomic_request atomic;

	if (!visit_may_join(visit->session, load_relaxed(&visitor->member_id), visitor,
			    request->visit_word) ||
	    reach_is_frozen(visit->session->arena.header, span) ||
	    (request->kind == ATOMIC && !visit_lock_word(visit, span.address)))
		return DECLINED;
	memcpy(&atomic, data, sizeof(atomic));

	bool is_done = request->kind == ATOMIC
			       ? own_atomic(span, &atomic, data)
			       : own_copy(span, (char *)data, request->kind == WRITE);

	return is_done && copy_with_buffer(visit->session, SYS_pwrite64, visit->session->arena.fd,
					   visitor, false, data, bytes_out(request))
		       ? DONE
		       : FAILED;
}

static void answer(struct session *session, struct visitor *visitor, uint64_t *data)
{
	uint64_t state = load_acquire(&visitor->owner_copy.state);

	if (state % PHASES != OFFERED)
		return;

	const struct owner_copy *given = &visitor->owner_copy;
	struct owner_copy request = { 0,
				      given->visit_word,
				      given->address,
				      (uint32_t)min_u64(given->length, PIECE_BYTES),
				      given->kind,
				      given->may_force };
	uint64_t taken = in_phase(state, TAKEN);

	/* What was read before the exchange is of the request that the exchange takes. */
	if (visit_host_of(request.visit_word) != member_slot(session->id) + 1 ||
	    !copy_with_buffer(session, SYS_pread64, session->arena.fd, visitor, true, data,
			      bytes_in(&request)) ||
	    !atomic_compare_exchange_strong(&visitor->owner_copy.state, &state, taken))
		return;

	/* Peers may wait for an atomic's lock, and must be able to cancel its holder. */
	struct visit *visit = visit_begin_aside(session, request.kind == ATOMIC ? session->id : 0);
	enum phase outcome = visit ? perform(visit, visitor, &request, data) : FAILED;

	if (visit)
		visit_end(visit);
	atomic_compare_exchange_strong(&visitor->owner_copy.state, &taken,
				       in_phase(taken, outcome));
}

void owner_copy_serve(struct session *session)
{
	static uint64_t data[PIECE_BYTES / sizeof(uint64_t)];
	static _Atomic uint32_t server; /* the member ID, so that a fork's child finds it free */
	_Atomic uint32_t *wanted = &session->arena.header->owner_copy_wanted;

	/* Whoever is serving looks again before it leaves. */
	while (*wanted && atomic_exchange(&server, session->id) != session->id) {
		*wanted = 0;
		for (uint32_t i = 0; i < min_u64(session->fabric->visitor_end, MAX_VISITORS); i++)
			answer(session, &session->fabric->visitors[i], data);
		server = 0;
	}
}
