#include "transport/net_progress.h"

#include "mem/own.h"
#include "util/owned.h"

#include <sched.h>
#include <sys/epoll.h>

/*
 * How soon the progress thread notices that the polling has stopped, and how late a timer may be.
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

/* A poller that shares its CPU sleeps for at most this, as it may have other things to poll. */
#define NAP_NS (200 * NS_PER_US)

#define ROUNDS_IN_A_TURN 64
#define TIMERS_IN_A_TURN 64

int net_progress_start(struct hca *hca, net_progress_take_in *take_in)
{
	struct net_progress *net = hca->net;

	if (net->take_in)
		return 0;
	net->epoll = owned_hide(epoll_create1(EPOLL_CLOEXEC));
	if (net->epoll < 0)
		return -errno;
	pthread_mutex_init(&net->mutex, NULL);
	net->next_deadline_ns = NEVER;
	net->take_in = take_in;
	os_signal(hca->session.doorbell);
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
static void unlist(struct hca *hca, bool wanted)
{
	struct net_progress *net = hca->net;
	struct epoll_event event = { EPOLLIN, { .u32 = net->id_sum } };

	if (net->sole && wanted != net->is_unlisted &&
	    !epoll_ctl(net->epoll, wanted ? EPOLL_CTL_DEL : EPOLL_CTL_ADD, net->fd_sum, &event))
		net->is_unlisted = wanted;
}

int net_progress_watch(struct hca *hca, int fd, uint32_t id, uint32_t old_events, uint32_t events)
{
	struct net_progress *net = hca->net;
	struct epoll_event event = { events, { .u32 = id } };
	int operation = !old_events ? EPOLL_CTL_ADD : events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;
	int change = !!events - !!old_events;

	if (events == old_events)
		return 0;
	scoped_mutex(&net->mutex);
	unlist(hca, false);

	int ret = epoll_ctl(net->epoll, operation, fd, &event) && events ? -errno : 0;

	if (!ret) {
		net->watched += weight(events) - weight(old_events);
		net->id_sum += (uint32_t)change * id;
		net->fd_sum += change * fd;
		net->sole = net->watched == 1 ? net->id_sum + 1ULL : 0;
	}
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
	struct hca *hca = end->qp->object.hca;

	if (load_relaxed(&end->deadline_ns) != NEVER)
		interval_remove(&hca->net->timers, &end->timer);
	end->deadline_ns = NEVER;
}

void net_progress_detach(struct wire_end *end)
{
	struct hca *hca = end->qp->object.hca;
	struct qp *qp = end->qp;

	pthread_mutex_lock(&hca->net->mutex);
	clear_timer(end);
	pthread_mutex_unlock(&hca->net->mutex);
	qp->send_cq->wire_users -= end->is_polled;
	qp->recv_cq->wire_users -= end->is_polled;
	qp->wire = NULL;
}

static uint64_t tick_ns(struct hca *hca)
{
	return load_relaxed(&hca->net->ticks_rested) < TICKS_BEFORE_SLOW ? TICK_NS : SLOW_TICK_NS;
}

/* A deadline that moves later stays as it was, and the end is then called for nothing. */
void net_progress_set_deadline(struct wire_end *end, uint64_t deadline_ns)
{
	struct hca *hca = end->qp->object.hca;
	struct net_progress *net = hca->net;

	if (deadline_ns >= load_relaxed(&end->deadline_ns))
		return;
	pthread_mutex_lock(&net->mutex);
	deadline_ns = min_u64(deadline_ns, load_relaxed(&end->deadline_ns));
	clear_timer(end);
	end->timer = (struct interval){ deadline_ns, deadline_ns + 1 };
	interval_insert(&net->timers, &end->timer);
	end->deadline_ns = deadline_ns;
	if (deadline_ns < net->next_deadline_ns)
		net->next_deadline_ns = deadline_ns;
	pthread_mutex_unlock(&net->mutex);
	if (deadline_ns + tick_ns(end->qp->object.hca) < net->thread_wakes_ns) {
		net->thread_wakes_ns = deadline_ns;
		os_signal(end->qp->session->doorbell);
	}
}

/* Gives the indices of queue pairs whose time has come, since an end may go once unlocked. */
static unsigned collect_due(struct hca *hca, uint64_t now_ns, uint32_t indices[TIMERS_IN_A_TURN])
{
	struct interval *first;
	unsigned count = 0;

	scoped_mutex(&hca->net->mutex);
	while ((first = interval_next(&hca->net->timers, NULL, 0, NEVER)) &&
	       first->start <= now_ns && count < TIMERS_IN_A_TURN) {
		struct wire_end *end = container_of(first, struct wire_end, timer);

		indices[count++] = end->qp->index;
		clear_timer(end);
	}
	hca->net->next_deadline_ns = first ? first->start : NEVER;
	return count;
}

static void serve_timers(struct hca *hca, bool by_poller)
{
	uint64_t next_ns = load_relaxed(&hca->net->next_deadline_ns), now_ns;
	uint32_t indices[TIMERS_IN_A_TURN];

	if (next_ns == NEVER || (now_ns = os_now_ns()) < next_ns)
		return;
	own_distrust();
	for (unsigned i = 0, count = collect_due(hca, now_ns, indices); i < count; i++) {
		struct qp *qp = qp_by_index(hca, indices[i]);

		if (!qp)
			continue;
		scoped_lock(&qp->lock, LOCK_QP);
		if (qp->wire)
			qp->wire->expire(qp->wire, now_ns, by_poller);
	}
}

static unsigned take_in_once(struct hca *hca, bool by_poller)
{
	struct net_progress *net = hca->net;
	uint64_t sole = load_relaxed(&net->sole);
	struct epoll_event events[16];
	unsigned activity = 0;

	own_distrust();
	if (sole)
		return net->take_in(hca, (uint32_t)(sole - 1), by_poller);
	if (by_poller && net->hits == HITS_TO_BE_FAVOURITE && ++net->turns % POLLS_FOR_FAVOURITE)
		return net->take_in(hca, net->favourite, by_poller);

	long count = syscall(SYS_epoll_pwait, net->epoll, events, ARRAY_SIZE(events), 0, NULL, 0);

	for (long i = 0; i < count; i++) {
		uint32_t id = events[i].data.u32;

		net->hits =
			id == net->favourite ? net->hits + (net->hits < HITS_TO_BE_FAVOURITE) : 0;
		net->favourite = id;
		activity |= net->take_in(hca, id, by_poller);
	}
	return activity;
}

/* Each packet wakes a thread that watches, but if we are quicker it never learns that we poll. */
static void offer_rest(struct hca *hca)
{
	if (load_relaxed(&hca->net->thread_wakes_ns) == NEVER &&
	    load_relaxed(&hca->net->polls) >= POLLS_IN_A_TICK) {
		hca->net->thread_wakes_ns = 0;
		os_signal(hca->session.doorbell);
	}
}

/* Since it last thought of sleeping. No packet would wake a thread whose CQs get none. */
static THREAD_LOCAL bool has_polled;

void net_progress_poll(struct hca *hca, bool is_armed)
{
	struct net_progress *net = hca->net;
	uint32_t empty_polls = load_relaxed(&net->empty_polls);

	if (!net->take_in)
		return;
	has_polled = true;
	/* A program that polls an armed CQ is about to sleep. */
	if (!is_armed)
		store_relaxed(&net->polls, load_relaxed(&net->polls) + 1);
	store_relaxed(&net->empty_polls, empty_polls + 1);
	if (empty_polls > QUIET_AFTER_POLLS && empty_polls % QUIET_POLL_INTERVAL &&
	    load_relaxed(&net->polls) > POLLS_IN_A_TICK)
		return;
	/* The holder may be waiting for this CPU. */
	if (!lock_try(&hca->intake_lock, LOCK_INTAKE)) {
		sched_yield();
		return;
	}

	scoped_errno();
	bool is_covered = !is_armed && load_relaxed(&net->thread_rests);

	if (empty_polls > QUIET_AFTER_POLLS)
		net->hits = 0;
	/* Timers come second, so that none runs out with the answer waiting in the socket. */
	if (take_in_once(hca, is_covered)) {
		store_relaxed(&net->empty_polls, 0);
		offer_rest(hca);
	}
	serve_timers(hca, is_covered);
	lock_release(&hca->intake_lock, LOCK_INTAKE);
}

bool net_progress_await_answer(struct hca *hca)
{
	struct net_progress *net = hca->net;
	uint64_t deadline_ns = load_relaxed(&net->next_deadline_ns);

	if (!has_polled || deadline_ns == NEVER ||
	    load_relaxed(&net->empty_polls) > QUIET_AFTER_POLLS)
		return false;
	has_polled = false;
	pthread_mutex_lock(&net->mutex);

	struct pollfd network = { net->sole ? net->fd_sum : net->epoll, POLLIN };

	pthread_mutex_unlock(&net->mutex);
	os_poll_until(&network, 1, min_u64(deadline_ns, os_now_ns() + NAP_NS));
	return true;
}

void net_progress_stop_polling(struct hca *hca)
{
	hca->net->polls = 0;
	if (hca->net->thread_rests && atomic_exchange(&hca->net->thread_rests, false))
		os_signal(hca->session.doorbell);
}

static unsigned take_in_all(struct hca *hca)
{
	unsigned activity = 0, last = NET_PROGRESS_BUSY;

	for (unsigned round = 0; last && round < ROUNDS_IN_A_TURN; round++) {
		lock_acquire(&hca->intake_lock, LOCK_INTAKE);
		last = take_in_once(hca, false);
		serve_timers(hca, false);
		lock_release(&hca->intake_lock, LOCK_INTAKE);
		activity |= last;
	}
	if (activity)
		store_relaxed(&hca->net->empty_polls, 0);
	return activity;
}

void net_progress_take_in_all(struct hca *hca)
{
	if (hca->net->take_in)
		take_in_all(hca);
}

static void keep_vigil(struct hca *hca, uint64_t now_ns)
{
	struct net_progress *net = hca->net;
	bool is_again = now_ns - net->vigil_end_ns < MIN_VIGIL_NS;

	net->vigil_ns = is_again ? min_u64(2 * net->vigil_ns, MAX_VIGIL_NS) : MIN_VIGIL_NS;
	net->vigil_end_ns = now_ns + net->vigil_ns;
}

static void count_ticks(struct hca *hca, uint32_t rested)
{
	scoped_mutex(&hca->net->mutex);
	hca->net->ticks_rested = rested;
	unlist(hca, rested > 1);
}

static uint64_t plan_wake(struct hca *hca, uint64_t wake_ns)
{
	hca->net->thread_wakes_ns = wake_ns;
	return wake_ns;
}

uint64_t net_progress_serve(struct hca *hca, int *network_fd)
{
	struct net_progress *net = hca->net;

	*network_fd = -1;
	if (!net->take_in)
		return NEVER;

	uint64_t now_ns = os_now_ns();
	bool may_rest = now_ns >= net->vigil_end_ns;
	bool rested = atomic_exchange(&net->thread_rests, may_rest); /* before `polls` is read */

	if (may_rest && net->polls >= POLLS_IN_A_TICK) {
		net->polls = 0;
		count_ticks(hca, net->ticks_rested + 1);
		return plan_wake(hca, now_ns + tick_ns(hca));
	}
	count_ticks(hca, 0);
	net->thread_rests = false;
	net->thread_wakes_ns = 0;
	if (rested || !may_rest)
		net->polls = 0;

	unsigned activity = take_in_all(hca);

	if (rested && activity & NET_PROGRESS_ONE_SIDED)
		keep_vigil(hca, now_ns);
	*network_fd = net->epoll;

	/*
	 * One more tick after traffic saves ringing for each timer that the program's answer sets.
	 */
	uint64_t wake_ns = activity			? os_now_ns() + TICK_NS
			   : now_ns < net->vigil_end_ns ? net->vigil_end_ns
							: NEVER;

	net->thread_wakes_ns = wake_ns; /* before the timers are read */
	return plan_wake(hca, min_u64(net->next_deadline_ns, wake_ns));
}

/* Another thread may hold a lock for good by now, and a signal handler may be this one's caller. */
void net_progress_finish(struct hca *hca)
{
	if (!hca->net->take_in || !lock_try(&hca->intake_lock, LOCK_INTAKE))
		return;
	table_for_each(struct qp, qp, &hca->qps) {
		if (!lock_try(&qp->lock, LOCK_QP))
			continue;
		if (qp->wire && qp->wire->deadline_ns != NEVER)
			qp->wire->expire(qp->wire, os_now_ns(), false);
		lock_release(&qp->lock, LOCK_QP);
	}
	lock_release(&hca->intake_lock, LOCK_INTAKE);
}
