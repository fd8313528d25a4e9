/*
 * The packets that may be in flight to one destination. RoCE
 * leaves that to a lossless network, but a UDP socket drops what its reader is too slow for.
 *
 * The queue pairs that send to a destination share its window, and take turns once it is full.
 * Each calls these with its own lock held.
 */
#pragma once

#include "hca/qp.h"
#include "transport/roce/congestion.h"

struct window {
	pthread_mutex_t mutex; /* for all of it, and for the first group of each share's fields */
	struct congestion congestion;
	uint32_t charged; /* to all of the shares */
	struct list waiting;
	_Atomic uint32_t starved; /* how many of the shares are */

	uint64_t heard_ns;
	uint64_t resume_ns; /* before which no packet may go */
};

/* One queue pair's part in a window. */
struct share {
	struct window *window;
	struct qp *qp;

	struct list node; /* while it waits */
	uint32_t in_flight, granted, wanted;
	bool is_starved; /* its responder is not ready */

	uint32_t cuts; /* the window's, as its packets in flight last knew them */

	uint64_t resume_ns; /* when it may use what it was granted, or NEVER; its owner clears that
			     */
	uint32_t recovery_psn; /* losses before this have been answered for */
	uint32_t timed_psn;
	uint64_t timed_since_ns; /* 0 if no packet is being timed */
};

void window_init(struct window *window, uint32_t mtu);
static inline uint32_t window_packets(const struct window *window)
{
	return load_relaxed(&window->congestion.packets);
}

void share_init(struct share *share, struct window *window, struct qp *qp);

/* Comes before a run of share_take(), with the packets that are still in flight. */
void share_begin(struct share *share, uint32_t in_flight);

/*
 * Returns false if the packets must wait. They may go at `resume_ns`, or when the transport's
 * `wake` is called.
 * `*is_alone` tells that no other queue pair is using the window.
 */
bool share_take(struct share *share, uint32_t count, uint64_t now_ns, bool *is_alone);

/* Ends the run, and passes on the room that it did not use. */
void share_end(struct share *share, uint32_t in_flight, bool is_starved);

/* Gives back all that it has, and its place in the queue. */
void share_leave(struct share *share);

/* For a share that has long had no answer: whether its packets should make way for others'. */
bool share_must_yield(struct share *share, uint64_t now_ns);

/* A packet that asks for an answer has been sent for the first time. */
void share_time(struct share *share, uint32_t psn, uint64_t now_ns);

/* After anything is sent again, an answer's time says nothing (Karn's rule). */
static inline void share_stop_timing(struct share *share)
{
	share->timed_since_ns = 0;
}

/* `count` more packets are known to have arrived, up to `end_psn`. */
void share_advance(struct share *share, uint32_t count, uint32_t end_psn, uint64_t now_ns);
void share_note_loss(struct share *share, uint32_t lost_psn, uint32_t end_psn, uint64_t now_ns);

/* The network has marked a packet, in place of dropping it. */
void window_note_congestion(struct window *window, uint64_t now_ns);

/* After this long without an answer, a packet or its acknowledgement is probably lost. */
uint64_t window_patience_ns(const struct window *window);
uint64_t window_soonest_answer_ns(const struct window *window);
