/* A member's place in its fabric: the line to the manager, its arena, and its handles on others. */
#pragma once

#include "abi/subnet.h"
#include "ipc/control.h"
#include "ipc/debug_settings.h"
#include "ipc/heap.h"

#include <pthread.h>

struct journal;
struct peer;
struct route_counter;

struct session {
	/* Rises in the child of a fork. An object of an earlier epoch is the parent's. */
	uint32_t epoch;
	uint32_t id;			     /* 0 until it has joined */
	_Atomic bool lost;		     /* the manager has gone */
	_Atomic bool has_other_user;	     /* than when it joined */
	const _Atomic uint32_t *debug_flags; /* the fabric's, or a constant */
	struct fabric *fabric;
	struct member *member;
	int socket, doorbell;
	struct device_range devices;
	uint32_t host;
	struct subnet *subnet; /* these two only on InfiniBand */
	int manager_doorbell;
	pthread_mutex_t call_mutex;
	uid_t first_users[3];  /* real, effective and saved, as it joined */
	struct peer *own_view; /* see mem/own.h */

	struct {
		pthread_mutex_t mutex;
		struct route_counter *first_free, *unused, *unused_end;
	} route_counters;

	struct arena arena;
	struct heap heap;
	_Atomic(struct journal *) journal; /* see journal_feed.h */
	_Atomic uint32_t journal_serial;

	struct {
		pthread_mutex_t mutex;
		_Atomic uint32_t mapping_count;
		struct peer *_Atomic self;
		struct peer *by_slot[MAX_MEMBERS]; /* each holds a reference */
	} peers;
};

/* Takes zeroed memory. */
void session_init(struct session *session, uint32_t epoch);

/* The fabric's directory, or NULL if the program does not run under softhca. */
const char *session_directory(void);

/* Its node, as CONTROL_VIEW takes it. */
uint32_t session_node(void);

/*
 * Both do nothing the second time, and return 0 or a negative errno. Callers serialise.
 * session_connect() is enough to see the adapters; session_join() makes this process a member.
 */
int session_connect(struct session *session);
int session_join(struct session *session);

/*
 * The parts of joining that need no manager: making the arena and the doorbell, and then taking the
 * ID.
 */
int session_prepare(struct session *session);
void session_take_id(struct session *session, uint32_t id);

/* Before a change of user: makes sure that root, and its children, can still reach the fabric. */
void session_keep_way_in(void);

/* Brings `has_other_user` up to date, and returns whether it has changed. */
bool session_check_user(struct session *session);

/* Makes the calling thread, which must live as long as the process, the sign that it lives. */
void session_show_presence(struct session *session);

/* control_call() to the manager, from any thread. */
int session_call(struct session *session, struct control_message *message,
		 const struct message_fds *give, struct message_fds *take);

static inline const struct limits *session_limits(const struct session *session)
{
	return &session->fabric->settings.limits;
}

/* Whether some of its peers are reached by packets, unless they turn out to be on this host. */
static inline bool session_expects_packets(const struct session *session)
{
	const struct fabric *fabric = session->fabric;

	return fabric->settings.path == PATH_WIRE ||
	       (!fabric_is_cluster(fabric) && fabric->hosts[0].network.ifindex);
}

/* Whether a check, a fault, a capture or a trace is on. It is all that the fast paths pay for them.
 */
static ALWAYS_INLINE bool debugging(const struct session *session)
{
	return unlikely(load_relaxed(session->debug_flags));
}
