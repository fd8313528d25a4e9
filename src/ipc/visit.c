#include "ipc/visit.h"

#include "util/os.h"

/* Most visits end within the first of these; a preempted visitor may need our CPU. */
#define SPIN_NS (20 * NS_PER_US)
#define CANCEL_AFTER_NS (200 * NS_PER_US)
#define ASK_AFTER_NS NS_PER_MS

/* For a thread whose state /proc does not show, or that spins in a signal handler. */
#define GIVE_UP_NS (5 * NS_PER_S)

THREAD_LOCAL struct visit thread_visit;
static THREAD_LOCAL struct visit visits_aside[2];

static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool have_exit_key;

static void release_record(UNUSED void *unused)
{
	for (size_t i = 0; i <= ARRAY_SIZE(visits_aside); i++) {
		struct visit *visit = i ? &visits_aside[i - 1] : &thread_visit;

		if (visit->record)
			store_release(&visit->record->member_id, 0);
	}
	visit_forget();
}

static void create_exit_key(void)
{
	have_exit_key = pthread_key_create(&exit_key, release_record) == 0;
}

/* Differs from gettid() where /proc belongs to another PID namespace. */
static uint32_t proc_tid(void)
{
	char link[64] = "";

	if (readlink("/proc/thread-self", link, sizeof(link) - 1) <= 0 || !strrchr(link, '/'))
		return 0;
	return (uint32_t)strtoul(strrchr(link, '/') + 1, NULL, 10);
}

COLD bool visit_prepare(struct session *session, struct visit *visit)
{
	if (visit->record)
		store_release(&visit->record->member_id, 0);
	*visit = (struct visit){ 0 };
	for (uint32_t i = 0; i < MAX_VISITORS; i++) {
		struct visitor *record = &session->fabric->visitors[i];
		uint32_t owner = 0;

		if (load_relaxed(&record->member_id) ||
		    !atomic_compare_exchange_strong(&record->member_id, &owner, session->id))
			continue;
		record->proc_tid = proc_tid();
		mark_raise(&session->fabric->visitor_end, i + 1);
		visit->session = session;
		visit->record = record;
		visit->guard.word = &record->word;
		visit->guard.expected = load_relaxed(&record->word);
		visit->may_map = guard_init(&visit->guard);
		pthread_once(&exit_key_once, create_exit_key);
		if (have_exit_key)
			pthread_setspecific(exit_key, visit);
		return true;
	}
	return false;
}

struct visit *visit_begin_aside(struct session *session, uint32_t host_id)
{
	bool first_is_busy =
		visits_aside->record && visit_host_of(load_relaxed(&visits_aside->record->word));

	return visit_show(session, &visits_aside[first_is_busy],
			  host_id ? member_slot(host_id) + 1 : VISIT_AT_HOME);
}

static bool still_active(struct visitor *visitor, uint64_t word)
{
	return (load_acquire(&visitor->word) & ~VISIT_CANCELLED) == word;
}

static void cancel(struct visitor *visitor, uint64_t word)
{
	uint64_t seen = word;

	if (!atomic_compare_exchange_strong(&visitor->word, &seen, word | VISIT_CANCELLED) &&
	    seen != (word | VISIT_CANCELLED))
		return;
	/* If this hits a later visit, its system call comes up short and it tries again. */
	for (size_t i = 0; i < ARRAY_SIZE(visitor->parts); i++)
		__atomic_store_n(&visitor->parts[i].iov_len, 0, __ATOMIC_SEQ_CST);
}

static bool is_parked(struct session *session, struct visitor *visitor)
{
	struct control_message message = { .code = CONTROL_IS_PARKED,
					   .visitor = (uint32_t)(visitor -
								 session->fabric->visitors) };

	return !session_call(session, &message, NULL, NULL) && message.is_parked;
}

/*
 * Returns when the visit that `word` names has ended, or can do nothing more. Unless it
 * `is_bounded`, it never gives up on a thread of this process.
 */
static void await(struct session *session, struct visitor *visitor, uint64_t word, bool is_bounded)
{
	if (!still_active(visitor, word))
		return;

	uint64_t start_ns = os_now_ns();
	bool cancelled = false;

	while (still_active(visitor, word)) {
		uint64_t waited_ns = os_now_ns() - start_ns;

		if (waited_ns < SPIN_NS) {
			cpu_relax();
		} else if (!cancelled && waited_ns > CANCEL_AFTER_NS &&
			   visit_host_of(word) != VISIT_AT_HOME) {
			cancel(visitor, word);
			cancelled = true;
		} else if (cancelled && waited_ns > ASK_AFTER_NS &&
			   (waited_ns > GIVE_UP_NS || is_parked(session, visitor))) {
			uint64_t seen = word | VISIT_CANCELLED;

			atomic_compare_exchange_strong(&visitor->word, &seen, word | VISIT_FLAGS);
			return;
		} else if (waited_ns > GIVE_UP_NS &&
			   (is_bounded || load_relaxed(&visitor->member_id) != session->id)) {
			return;
		} else {
			os_sleep_ns(min_u64(waited_ns / 4, 10 * NS_PER_MS));
		}
	}
}

static bool is_of_this_thread(const struct visitor *visitor)
{
	return visitor == thread_visit.record || visitor == visits_aside[0].record ||
	       visitor == visits_aside[1].record;
}

static void quiesce(struct session *session, uint32_t member_id, bool is_bounded)
{
	uint32_t host = member_slot(member_id) + 1;
	struct member *member = &session->fabric->members[host - 1];

	member->quiescing++;
	member->quiesces++;
	atomic_thread_fence(memory_order_seq_cst);
	if (load_relaxed(&member->visited))
		fence_heavy();
	else if (load_relaxed(&session->fabric->visitor_end))
		fence_heavy_local();

	uint32_t end = load_acquire(&session->fabric->visitor_end);

	for (uint32_t i = 0; i < end && i < MAX_VISITORS; i++) {
		struct visitor *visitor = &session->fabric->visitors[i];
		uint64_t word = load_acquire(&visitor->word) & ~VISIT_FLAGS;

		if ((visit_host_of(word) == host ||
		     (visit_host_of(word) && load_relaxed(&visitor->member_id) == member_id)) &&
		    !is_of_this_thread(visitor))
			await(session, visitor, word, is_bounded);
	}
	member->quiescing--;
}

void visit_quiesce(struct session *session)
{
	assert(!visit_is_under_way(&thread_visit));
	quiesce(session, session->id, false);
}

void visit_quiesce_member(struct session *session, uint32_t member_id)
{
	quiesce(session, member_id, false);
}

void visit_quiesce_from_anywhere(struct session *session)
{
	quiesce(session, session->id, true);
}

uint64_t visit_token(const struct visit *visit)
{
	return (visit->guard.expected & ~(VISIT_SERIAL_UNIT - 1)) |
	       (uint64_t)(visit->record - visit->session->fabric->visitors);
}

void visit_await(const struct visit *visit, uint64_t token)
{
	struct visitor *other = &visit->session->fabric->visitors[token % MAX_VISITORS];
	uint64_t word = load_acquire(&other->word) & ~VISIT_FLAGS;

	if (other != visit->record && visit_host_of(word) && (word ^ token) < VISIT_SERIAL_UNIT)
		await(visit->session, other, word, false);
}

bool visit_may_join(struct session *session, uint32_t member_id, const struct visitor *other,
		    uint64_t word)
{
	/*
	 * A quiesce that is under way may have passed our word already, and may cancel the other.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	return !load_acquire(&session->fabric->members[member_slot(member_id)].quiescing) &&
	       !load_acquire(&session->fabric->members[member_slot(session->id)].quiescing) &&
	       load_acquire(&other->word) == word &&
	       visit_host_of(word) == member_slot(session->id) + 1 &&
	       load_relaxed(&other->member_id) == member_id;
}

/* The offset in the page is the same in every process that shares the page. */
static _Atomic uint64_t *lock_of(struct session *session, uint64_t address)
{
	return &session->fabric->atomic_locks[address / 8 % ATOMIC_LOCKS].holder;
}

bool visit_lock_word(struct visit *visit, uint64_t address)
{
	_Atomic uint64_t *lock = lock_of(visit->session, address);
	uint64_t holder = load_relaxed(lock);

	/* The lock names a visit, and is free as soon as that visit is over. */
	while (guard_holds(&visit->guard)) {
		visit_await(visit, holder);
		if (atomic_compare_exchange_strong(lock, &holder, visit_token(visit)))
			return true;
	}
	return false;
}

bool visit_lock(const struct visit *visit, _Atomic uint64_t *lock)
{
	uint64_t holder = 0;
	enum guard_result result;

	while ((result = guard_cas64(&visit->guard, lock, &holder, visit_token(visit))) ==
	       GUARD_MISMATCH)
		visit_await(visit, holder);
	return result == GUARD_DONE;
}

void visit_unlock_word(const struct visit *visit, uint64_t address)
{
	atomic_compare_exchange_strong(lock_of(visit->session, address),
				       &(uint64_t){ visit_token(visit) }, 0);
}

void visit_cancel_all(struct fabric *fabric, uint32_t host_id)
{
	uint32_t end = atomic_load(&fabric->visitor_end);

	for (uint32_t i = 0; i < end && i < MAX_VISITORS; i++) {
		struct visitor *visitor = &fabric->visitors[i];
		uint64_t word = atomic_load(&visitor->word) & ~VISIT_FLAGS;

		if (atomic_load(&visitor->member_id) == host_id) {
			store_release(&visitor->word, word & ~(VISIT_SERIAL_UNIT - 1));
			store_release(&visitor->member_id, 0);
		} else if (visit_host_of(word) == member_slot(host_id) + 1) {
			cancel(visitor, word);
		}
	}
}

void visit_forget(void)
{
	memset(visits_aside, 0, sizeof(visits_aside));
	thread_visit = (struct visit){ 0 };
}
