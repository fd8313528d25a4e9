#include "manager/proxy_ack.h"

#include "util/os.h"

#include <linux/sock_diag.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#define TICK_NS (8 * NS_PER_MS)

/* For a member that reads nothing though it is not stopped, as in a frozen cgroup. */
#define PATIENT_TICKS 25

/* No more than a peer's socket takes. */
#define ANSWERS_IN_A_TICK 256

/* With the longest timer, for other adapters, which count their tries. */
#define NOT_READY AETH_RNR_NAK

static bool takes_requests(const struct qp_record *record)
{
	return record && load_acquire(&record->qpn) && record->path != QP_PATH_SHARED &&
	       (record->type == IBV_QPT_RC || record->type == IBV_QPT_XRC_RECV) &&
	       word_receives(load_acquire(&record->state_word));
}

/* Acknowledges all that the queue pair has taken, and with NOT_READY asks for patience too. */
static void answer(const struct demux *demux, const struct qp_record *record, uint8_t syndrome)
{
	uint64_t progress = load_acquire(&record->progress);
	bool has_begun =
		qp_progress_is_of(progress, word_incarnation(load_relaxed(&record->state_word)));
	bool is_nak = syndrome == NOT_READY;
	struct packet packet = {
		.opcode = (record->type == IBV_QPT_RC ? BTH_RC : BTH_XRC) | BTH_ACKNOWLEDGE,
		.solicited = is_nak,
		.syndrome = syndrome,
		.pkey = DEFAULT_PKEY,
		.dest_qpn = record->dest_qpn,
		.psn = (has_begun ? qp_progress_psn(progress) : record->first_psn) - !is_nak,
		.msn = has_begun ? qp_progress_count(progress) : 0,
	};
	struct udp_batch batch;

	if (!has_begun && !is_nak)
		return;
	udp_batch_init(&batch, demux->fabric, &demux->places[0].socket,
		       &(struct address){ record->sgid, record->dgid },
		       record->path != QP_PATH_REMOTE);
	udp_batch_add(&batch, &packet, NULL, 0);
	udp_batch_flush(&batch);
}

static uint32_t record_count(const struct member_entry *member)
{
	return (uint32_t)min_u64(load_acquire(&member->arena.header->qp_end), ARENA_MAX_QPS);
}

/* An answer would count as a packet for that peer, and be answered in turn. */
static bool peer_is_absent(const struct proxy_ack *proxy_ack, const struct qp_record *record)
{
	uint32_t peer_id = fabric_qpn_owner(proxy_ack->members->fabric, record->dest_qpn);
	const struct absence *peer = &proxy_ack->absences[member_slot(peer_id)];

	return (record->path != QP_PATH_REMOTE || fabric_is_cluster(proxy_ack->members->fabric)) &&
	       peer->member_id == peer_id && peer->ticks;
}

/* The socket may be full, and then does not show who is sending. So every peer is told. */
static void answer_some(struct proxy_ack *proxy_ack, struct member_entry *member,
			struct absence *absence)
{
	for (unsigned sent = 0; absence->records_due && sent < ANSWERS_IN_A_TICK;) {
		const struct qp_record *record =
			arena_qp(&member->arena,
				 absence->cursor++ % (uint32_t)max_u64(record_count(member), 1));
		bool acknowledges = absence->acknowledgements_due;

		absence->records_due--;
		absence->acknowledgements_due -= acknowledges;
		if (!takes_requests(record) || peer_is_absent(proxy_ack, record))
			continue;
		if (acknowledges)
			answer(absence->demux, record, AETH_ACK_NO_CREDIT_COUNT);
		answer(absence->demux, record, NOT_READY);
		sent++;
	}
}

/* Returns false if the socket is idle. */
static bool look_at(struct proxy_ack *proxy_ack, struct absence *absence,
		    struct member_entry *member)
{
	uint32_t reads = load_relaxed(&member->arena.header->packet_reads);
	uint32_t memory[SK_MEMINFO_VARS] = { 0 };
	socklen_t size = sizeof(memory);
	bool has_read = reads != absence->reads;

	if (!has_read)
		getsockopt(absence->socket, SOL_SOCKET, SO_MEMINFO, memory, &size);
	if (!memory[SK_MEMINFO_RMEM_ALLOC]) {
		*absence = (struct absence){ absence->demux, absence->socket, member->id, reads,
					     .acknowledgements_due = record_count(member) };
		return has_read;
	}
	if (!absence->ticks++ || (absence->ticks < PATIENT_TICKS && !members_is_stopped(member)))
		return true;

	uint32_t backlog = memory[SK_MEMINFO_RMEM_ALLOC] + memory[SK_MEMINFO_DROPS];

	if (backlog != absence->backlog)
		absence->records_due = record_count(member);
	absence->backlog = backlog;
	answer_some(proxy_ack, member, absence);
	return true;
}

#define for_each_absence(absence, proxy_ack)                                                     \
	for (struct absence *absence = (proxy_ack)->absences;                                    \
	     (absence) < (proxy_ack)->absences +                                                 \
				 min_u64((proxy_ack)->members->fabric->member_end, MAX_MEMBERS); \
	     (absence)++)                                                                        \
		if ((absence)->demux)

static void arm_socket(int fd, bool is_armed)
{
	fcntl(fd, F_SETOWN, getpid());
	fcntl(fd, F_SETFL, (fcntl(fd, F_GETFL) & ~O_ASYNC) | (is_armed ? O_ASYNC : 0));
}

static void arm(struct proxy_ack *proxy_ack, bool is_armed)
{
	for_each_absence(absence, proxy_ack) arm_socket(absence->socket, is_armed);
	proxy_ack->is_armed = is_armed;
}

static void notice(struct proxy_ack *proxy_ack)
{
	if (proxy_ack->is_armed)
		arm(proxy_ack, false);
	if (proxy_ack->tick_ns == NEVER)
		proxy_ack->tick_ns = 0;
}

void proxy_ack_follow(struct proxy_ack *proxy_ack, uint32_t member_id, const struct demux *demux,
		      int socket)
{
	struct absence *absence = &proxy_ack->absences[member_slot(member_id)];

	if (!absence->demux)
		*absence = (struct absence){ demux, socket, member_id };
	notice(proxy_ack);
}

static void on_arrival(struct watcher *watcher)
{
	struct signalfd_siginfo signal;

	if (read(watcher->fd, &signal, sizeof(signal)) > 0)
		notice(container_of(watcher, struct proxy_ack, arrivals));
}

int proxy_ack_open(struct proxy_ack *proxy_ack, struct members *members, int epoll)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGIO);
	sigprocmask(SIG_BLOCK, &signals, NULL);

	proxy_ack->members = members;
	proxy_ack->tick_ns = NEVER;
	proxy_ack->arrivals = (struct watcher){ signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK),
						.ready = on_arrival };
	return proxy_ack->arrivals.fd < 0 ? -errno
					  : watcher_set(epoll, &proxy_ack->arrivals, EPOLLIN);
}

uint64_t proxy_ack_advance(struct proxy_ack *proxy_ack, uint64_t now_ns)
{
	bool is_busy = false;

	if (now_ns < proxy_ack->tick_ns)
		return proxy_ack->tick_ns;
	for_each_absence(absence, proxy_ack)
	{
		struct member_entry *member = members_find(proxy_ack->members, absence->member_id);

		is_busy |= member && look_at(proxy_ack, absence, member);
	}

	/* One more look follows the arming, for a packet that came just before it. */
	proxy_ack->tick_ns = is_busy || !proxy_ack->is_armed ? now_ns + TICK_NS : NEVER;
	if (is_busy == proxy_ack->is_armed)
		arm(proxy_ack, !is_busy);
	return proxy_ack->tick_ns;
}

void proxy_ack_see_off(struct proxy_ack *proxy_ack, struct member_entry *member)
{
	struct absence *absence = &proxy_ack->absences[member_slot(member->id)];
	const struct demux *demux = absence->demux;

	if (!demux)
		return;
	arm_socket(absence->socket, false);
	*absence = (struct absence){ 0 };
	for (uint32_t i = 0, count = record_count(member); i < count; i++)
		if (takes_requests(arena_qp(&member->arena, i)))
			answer(demux, arena_qp(&member->arena, i), AETH_ACK_NO_CREDIT_COUNT);
}
