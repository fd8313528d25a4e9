/* The checks on requests, from their posting until their completion is polled. */
#pragma once

#include "diag/debug_state.h"

/* These need the queue pair's lock. `draw` is a random number. */
struct tracked tracker_post_send(struct qp *qp, const struct request *request, uint32_t count,
				 uint64_t draw);
/*
 * As the request begins, which `has_timed_out` if no poll has let it go. Returns 0, or its status
 * if its memory has gone.
 */
enum ibv_wc_status tracker_begin_send(struct entry *entry, bool has_timed_out);

/* Before the receive is posted to one of the two. */
struct entry *tracker_post_receive(struct qp *qp, struct srq *srq, const struct ibv_recv_wr *wr);
/* If it is refused after all. `entry` may be NULL. */
void tracker_withdraw(struct entry *entry);

void tracker_poll(struct qp *qp, const struct ibv_wc *wc);

/* Forgets the requests of a queue that is reset or destroyed. `*tracker` may be NULL. */
void tracker_close(struct tracker **tracker);

/*
 * Before memory is taken away, in the manner that `how` names: all of it, or with an `lkey` only
 * that region. Returns whether a send was waiting to use it.
 */
bool tracker_take_memory(uint64_t address, uint64_t length, uint32_t lkey, const char *how);

/* For a queue pair that has just been made. */
void tracker_check_capacities(const struct qp *qp);

/* As the process exits. */
void tracker_finish(void);

/* In the child of a fork. */
void tracker_forget(void);
