/* The checks on requests, from their posting until their completion is polled. */
#pragma once

#include "hca/qp.h"
#include "hca/srq.h"

/* A posted request, and those of a queue pair or an SRQ. */
struct entry;
struct ledger;

/* These need the queue pair's lock. The first returns NULL without memory. */
struct entry *ledger_post_send(struct qp *qp, const struct request *request, uint32_t count);
/* As the request begins. Returns 0, or its status if its memory has gone. */
enum ibv_wc_status ledger_begin_send(struct entry *entry);

/* Before the receive is posted to one of the two. */
struct entry *ledger_post_receive(struct qp *qp, struct srq *srq, const struct ibv_recv_wr *wr);
/* If it is refused after all. `entry` may be NULL. */
void ledger_withdraw(struct entry *entry);

void ledger_poll(struct qp *qp, const struct ibv_wc *wc);

/* Forgets the requests of a queue that is reset or destroyed. `*ledger` may be NULL. */
void ledger_close(struct ledger **ledger);

/*
 * Before memory is taken away, in the manner that `how` names: all of it, or with an `lkey` only
 * that region. Returns whether a send was waiting to use it.
 */
bool ledger_take_memory(uint64_t address, uint64_t length, uint32_t lkey, const char *how);

/* For a queue pair that has just been made. */
void ledger_check_capacities(const struct qp *qp);

/* In the child of a fork. */
void ledger_forget(void);
