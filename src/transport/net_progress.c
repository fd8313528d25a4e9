#include "transport/net_progress.h"

#include "mem/own.h"
#include "util/os.h"
#include "util/owned.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

/* How soon the progress thread notices that the polling has stopped, and how late a timer may be.
 */
#define TICK_NS NS_PER_MS
#define POLLS_IN_A_TICK 8

/* Each tick takes a CPU from the program, so they slow down for one that goes on polling. */
#define SLOW_TICK_NS (4 * NS_PER_MS)
#define TICKS_BEFORE_SLOW 32

/*
 * A program that polls for its own requests, and then spins on memory for its peer's, would wait a
 * tick each time. Once it has, the thread watches the sockets for this long, whoever polls.
 */
#define MIN_VIGIL_NS (32 * NS_PER_MS)
#define MAX_VIGIL_NS NS_PER_S

/* While the network is quiet, few polls make a system call, which keeps same-host traffic fast. */
#define QUIET_AFTER_POLLS 4096
#define QUIET_POLL_INTERVAL 32

/* A descriptor that has had all the traffic lately is read unasked, and the others less often. */
#define HITS_TO_BE_FAVOURITE 16
#define POLLS_FOR_FAVOURITE 8

#define ROUNDS_IN_A_TURN 64
#define TIMERS_IN_A_TURN 64

static struct net_progress {
	net_progress_take_in *_Atomic take_in; /* NULL until started */
	int epoll;

	pthread_mutex_t mutex; /* for the next fields, and each end's timer */
	struct interval_tree timers;
	_Atomic uint64_t next_deadline_ns;
	uint32_t watched, id_sum;
	int fd_sum;
	bool is_unlisted; /* the sole descriptor is out of `epoll` */
	_Atomic uint64_t
		sole; /* the ID plus one, if one descriptor is watched, and only for input */

	_Atomic uint32_t polls, empty_polls; /* racing increments lose little */
	_Atomic bool thread_rests;	     /* it leaves the descriptors to the pollers */
	_Atomic uint64_t thread_wakes_ns;
	_Atomic uint32_t ticks_rested;
	uint32_t favourite, hits, turns; /* under the intake lock */
	uint64_t vigil_ns, vigil_end_ns;
} net_progress;

int net_progress_start(net_progress_take_in *take_in)
{
	if (net_progress.take_in)
		return 0;
	net_progress.epoll = owned_hide(epoll_create1(EPOLL_CLOEXEC));
	if (net_progress.epoll < 0)
		return -errno;
	pthread_mutex_init(&net_progress.mutex, NULL);
	net_progress.next_deadline_ns = NEVER;
	net_progress.take_in = take_in;
	os_signal(session.doorbell);
	return 0;
}

static uint32_t weight(uint32_t events)
{
	return events == EPOLLIN ? 1 : events ? 2 : 0;
}

/*
 * Needs the mutex. While only pollers read the sole descriptor, its senders need not pay for
 * telling `epoll` of each packet.
 */
static void unlist(bool wanted)
{
	struct epoll_event event = { EPOLLIN, { .u32 = net_progress.id_sum } };

	if (net_progress.sole && wanted != net_progress.is_unlisted &&
	    !epoll_ctl(net_progress.epoll, wanted ? EPOLL_CTL_DEL : EPOLL_CTL_ADD,
		       net_progress.fd_sum, &event))
		net_progress.is_unlisted = wanted;
}

int net_progress_watch(int fd, uint32_t id, uint32_t old_events, uint32_t events)
{
	struct epoll_event event = { events, { .u32 = id } };
	int operation = !old_events ? EPOLL_CTL_ADD : events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;
	int change = !!events - !!old_events;

	if (events == old_events)
		return 0;
	pthread_mutex_lock(&net_progress.mutex);
	unlist(false);

	int ret = epoll_ctl(net_progress.epoll, operation, fd, &event) && events ? -errno : 0;

	if (!ret) {
		net_progress.watched += weight(events) - weight(old_events);
		net_progress.id_sum += (uint32_t)change * id;
		net_progress.fd_sum += change * fd;
		net_progress.sole = net_progress.watched == 1 ? net_progress.id_sum + 1ULL : 0;
	}
	pthread_mutex_unlock(&net_progress.mutex);
	return ret;
}

void net_progress_attach(struct wire_end *end, struct qp *qp, enum qp_path path, bool is_polled)
{
	end->qp = qp;
	end->deadline_ns = NEVER;
	end->is_polled = is_polled;
	qp->send_cq->wire_users += is_polled;
	qp->recv_cq->wire_users += is_polled;
	store_relaxed(&qp->record->path, (uint8_t)path);
	qp->wire = end;
}

/* Needs the mutex. */
static void clear_timer(struct wire_end *end)
{
	if (load_relaxed(&end->deadline_ns) != NEVER)
		interval_remove(&net_progress.timers, &end->timer);
	end->deadline_ns = NEVER;
}

void net_progress_detach(struct wire_end *end)
{
	struct qp *qp = end->qp;

	pthread_mutex_lock(&net_progress.mutex);
	clear_timer(end);
	pthread_mutex_unlock(&net_progress.mutex);
	qp->send_cq->wire_users -= end->is_polled;
	qp->recv_cq->wire_users -= end->is_polled;
	qp->wire = NULL;
}

static uint64_t tick_ns(void)
{
	return load_relaxed(&net_progress.ticks_rested) < TICKS_BEFORE_SLOW ? TICK_NS
									    : SLOW_TICK_NS;
}

/* A deadline that moves later stays as it was, and the end is then called for nothing. */
void net_progress_set_deadline(struct wire_end *end, uint64_t deadline_ns)
{
	if (deadline_ns >= load_relaxed(&end->deadline_ns))
		return;
	pthread_mutex_lock(&net_progress.mutex);
	deadline_ns = min_u64(deadline_ns, load_relaxed(&end->deadline_ns));
	clear_timer(end);
	end->timer = (struct interval){ deadline_ns, deadline_ns + 1 };
	interval_insert(&net_progress.timers, &end->timer);
	end->deadline_ns = deadline_ns;
	if (deadline_ns < net_progress.next_deadline_ns)
		net_progress.next_deadline_ns = deadline_ns;
	pthread_mutex_unlock(&net_progress.mutex);
	if (deadline_ns + tick_ns() < net_progress.thread_wakes_ns) {
		net_progress.thread_wakes_ns = deadline_ns;
		os_signal(session.doorbell);
	}
}

/* Gives the indices of queue pairs whose time has come, since an end may go once unlocked. */
static unsigned collect_due(uint64_t now_ns, uint32_t indices[TIMERS_IN_A_TURN])
{
	struct interval *first;
	unsigned count = 0;

	pthread_mutex_lock(&net_progress.mutex);
	while ((first = interval_next(&net_progress.timers, NULL, 0, NEVER)) &&
	       first->start <= now_ns && count < TIMERS_IN_A_TURN) {
		struct wire_end *end = container_of(first, struct wire_end, timer);

		indices[count++] = end->qp->index;
		clear_timer(end);
	}
	net_progress.next_deadline_ns = first ? first->start : NEVER;
	pthread_mutex_unlock(&net_progress.mutex);
	return count;
}

static void serve_timers(bool by_poller)
{
	uint64_t next_ns = load_relaxed(&net_progress.next_deadline_ns), now_ns;
	uint32_t indices[TIMERS_IN_A_TURN];

	if (next_ns == NEVER || (now_ns = os_now_ns()) < next_ns)
		return;
	own_distrust();
	for (unsigned i = 0, count = collect_due(now_ns, indices); i < count; i++) {
		struct qp *qp = qp_by_index(indices[i]);

		if (!qp)
			continue;
		lock_acquire(&qp->lock, LOCK_QP);
		if (qp->wire)
			qp->wire->expire(qp->wire, now_ns, by_poller);
		lock_release(&qp->lock, LOCK_QP);
	}
}

static unsigned take_in_once(bool by_poller)
{
	uint64_t sole = load_relaxed(&net_progress.sole);
	struct epoll_event events[16];
	unsigned activity = 0;

	own_distrust();
	if (sole)
		return net_progress.take_in((uint32_t)(sole - 1), by_poller);
	if (by_poller && net_progress.hits == HITS_TO_BE_FAVOURITE &&
	    ++net_progress.turns % POLLS_FOR_FAVOURITE)
		return net_progress.take_in(net_progress.favourite, by_poller);

	long count = syscall(SYS_epoll_pwait, net_progress.epoll, events, ARRAY_SIZE(events), 0,
			     NULL, 0);

	for (long i = 0; i < count; i++) {
		uint32_t id = events[i].data.u32;

		net_progress.hits =
			id == net_progress.favourite
				? net_progress.hits + (net_progress.hits < HITS_TO_BE_FAVOURITE)
				: 0;
		net_progress.favourite = id;
		activity |= net_progress.take_in(id, by_poller);
	}
	return activity;
}

/* Each packet wakes a thread that watches, but if we are quicker it never learns that we poll. */
static void offer_rest(void)
{
	if (load_relaxed(&net_progress.thread_wakes_ns) == NEVER &&
	    load_relaxed(&net_progress.polls) >= POLLS_IN_A_TICK) {
		net_progress.thread_wakes_ns = 0;
		os_signal(session.doorbell);
	}
}

void net_progress_poll(bool is_armed)
{
	uint32_t empty_polls = load_relaxed(&net_progress.empty_polls);

	if (!net_progress.take_in)
		return;
	/* A program that polls an armed CQ is about to sleep. */
	if (!is_armed)
		store_relaxed(&net_progress.polls, load_relaxed(&net_progress.polls) + 1);
	store_relaxed(&net_progress.empty_polls, empty_polls + 1);
	if (empty_polls > QUIET_AFTER_POLLS && empty_polls % QUIET_POLL_INTERVAL &&
	    load_relaxed(&net_progress.polls) > POLLS_IN_A_TICK)
		return;
	/* The holder may be waiting for this CPU. */
	if (!lock_try(&qp_intake_lock, LOCK_INTAKE)) {
		sched_yield();
		return;
	}

	int saved = errno;
	bool is_covered = !is_armed && load_relaxed(&net_progress.thread_rests);

	if (empty_polls > QUIET_AFTER_POLLS)
		net_progress.hits = 0;
	/* Timers come second, so that none runs out with the answer waiting in the socket. */
	if (take_in_once(is_covered)) {
		store_relaxed(&net_progress.empty_polls, 0);
		offer_rest();
	}
	serve_timers(is_covered);
	lock_release(&qp_intake_lock, LOCK_INTAKE);
	errno = saved;
}

void net_progress_stop_polling(void)
{
	net_progress.polls = 0;
	if (net_progress.thread_rests && atomic_exchange(&net_progress.thread_rests, false))
		os_signal(session.doorbell);
}

static unsigned take_in_all(void)
{
	unsigned activity = 0, last = NET_PROGRESS_BUSY;

	for (unsigned round = 0; last && round < ROUNDS_IN_A_TURN; round++) {
		lock_acquire(&qp_intake_lock, LOCK_INTAKE);
		last = take_in_once(false);
		serve_timers(false);
		lock_release(&qp_intake_lock, LOCK_INTAKE);
		activity |= last;
	}
	if (activity)
		store_relaxed(&net_progress.empty_polls, 0);
	return activity;
}

void net_progress_take_in_all(void)
{
	if (net_progress.take_in)
		take_in_all();
}

static void keep_vigil(uint64_t now_ns)
{
	bool is_again = now_ns - net_progress.vigil_end_ns < MIN_VIGIL_NS;

	net_progress.vigil_ns =
		is_again ? min_u64(2 * net_progress.vigil_ns, MAX_VIGIL_NS) : MIN_VIGIL_NS;
	net_progress.vigil_end_ns = now_ns + net_progress.vigil_ns;
}

static void count_ticks(uint32_t rested)
{
	pthread_mutex_lock(&net_progress.mutex);
	net_progress.ticks_rested = rested;
	unlist(rested > 1);
	pthread_mutex_unlock(&net_progress.mutex);
}

static uint64_t plan_wake(uint64_t wake_ns)
{
	net_progress.thread_wakes_ns = wake_ns;
	return wake_ns;
}

uint64_t net_progress_serve(int *network_fd)
{
	*network_fd = -1;
	if (!net_progress.take_in)
		return NEVER;

	uint64_t now_ns = os_now_ns();
	bool may_rest = now_ns >= net_progress.vigil_end_ns;
	bool rested =
		atomic_exchange(&net_progress.thread_rests, may_rest); /* before `polls` is read */

	if (may_rest && net_progress.polls >= POLLS_IN_A_TICK) {
		net_progress.polls = 0;
		count_ticks(net_progress.ticks_rested + 1);
		return plan_wake(now_ns + tick_ns());
	}
	count_ticks(0);
	net_progress.thread_rests = false;
	net_progress.thread_wakes_ns = 0;
	if (rested || !may_rest)
		net_progress.polls = 0;

	unsigned activity = take_in_all();

	if (rested && activity & NET_PROGRESS_ONE_SIDED)
		keep_vigil(now_ns);
	*network_fd = net_progress.epoll;

	/* One more tick after traffic saves ringing for each timer that the program's answer sets.
	 */
	uint64_t wake_ns = activity				? os_now_ns() + TICK_NS
			   : now_ns < net_progress.vigil_end_ns ? net_progress.vigil_end_ns
								: NEVER;

	net_progress.thread_wakes_ns = wake_ns; /* before the timers are read */
	return plan_wake(min_u64(net_progress.next_deadline_ns, wake_ns));
}

/* Another thread may hold a lock for good by now, and a signal handler may be this one's caller. */
void net_progress_finish(void)
{
	if (!net_progress.take_in || !lock_try(&qp_intake_lock, LOCK_INTAKE))
		return;
	table_for_each(struct qp, qp, &qp_table) {
		if (!lock_try(&qp->lock, LOCK_QP))
			continue;
		if (qp->wire && qp->wire->deadline_ns != NEVER)
			qp->wire->expire(qp->wire, os_now_ns(), false);
		lock_release(&qp->lock, LOCK_QP);
	}
	lock_release(&qp_intake_lock, LOCK_INTAKE);
}

void net_progress_forget(void)
{
	if (net_progress.take_in)
		os_close(&net_progress.epoll);
	memset(&net_progress, 0, sizeof(net_progress));
}
