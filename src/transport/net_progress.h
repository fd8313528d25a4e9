/*
 * Who drives the engines. A program that polls takes packets in and serves the timers itself, and
 * the progress thread then only looks in now and again. It takes over when the polling stops.
 */
#pragma once

#include "hca/qp.h"
#include "util/interval_tree.h"

/* What a queue pair that uses packets starts with. */
struct wire_end {
	struct qp *qp;
	/* With the queue pair's lock, at or before the deadline. `by_poller` as below. */
	void (*expire)(struct wire_end *end, uint64_t now_ns, bool by_poller);
	struct interval timer; /* in `timers` unless the deadline is NEVER */
	_Atomic uint64_t deadline_ns;
	bool is_polled;
};

enum net_progress_activity {
	NET_PROGRESS_BUSY = 1,	    /* something came */
	NET_PROGRESS_ONE_SIDED = 2, /* and the program will see no completion for it */
};

/*
 * Reads once from the descriptor that was watched as `id`, with the intake lock. `by_poller` says
 * that this thread or the progress thread will serve a deadline promptly. Returns enum
 * net_progress_activity.
 */
typedef unsigned net_progress_take_in(struct hca *hca, uint32_t id, bool by_poller);

/* An adapter's. All zeros is a start. */
struct net_progress {
	net_progress_take_in *_Atomic take_in; /* NULL until started */
	void *inbox;			       /* where that reads to */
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
};

/* Needs the adapter lock. Does nothing the second time. Returns 0 or a negative errno. */
int net_progress_start(struct hca *hca, net_progress_take_in *take_in);

/* `events` has EPOLLIN and the like, and `old_events` what it had. Either may be 0. */
int net_progress_watch(struct hca *hca, int fd, uint32_t id, uint32_t old_events, uint32_t events);

/* These two need the queue pair's lock. With `is_polled`, polling its CQs takes packets in. */
void net_progress_attach(struct wire_end *end, struct qp *qp, enum qp_path path, bool is_polled);
void net_progress_detach(struct wire_end *end);

/* Any thread may call it, while the end is attached. */
void net_progress_set_deadline(struct wire_end *end, uint64_t deadline_ns);

/* See struct network_ops. */
void net_progress_poll(struct hca *hca, bool is_armed);
void net_progress_stop_polling(struct hca *hca);
void net_progress_take_in_all(struct hca *hca);
bool net_progress_await_answer(struct hca *hca);

/*
 * For the progress thread. Returns when it is to call again, and gives a descriptor to wait for, or
 * -1.
 */
uint64_t net_progress_serve(struct hca *hca, int *network_fd);

/* As the process exits: sends the acknowledgements that were waiting for a request to join. */
void net_progress_finish(struct hca *hca);
