/*
 * A queue pair's paths on InfiniBand, and automatic path migration (IBTA 17.2.8). The state is in
 * the state word, so that a peer can arm or move a queue pair whose process is not running.
 *
 * Callers hold the queue pair's lock.
 */
#pragma once

#include "hca/qp.h"

/* Checks the alternate path and the migration state of `attr`, as they would be afterwards. */
int migration_check(const struct qp *qp, const struct ibv_qp_attr *attr, int mask);

/* After ibv_modify_qp: shows the paths to peers, and arms or migrates as asked. */
void migration_apply(struct qp *qp, int mask);

/* Moves an armed queue pair to its alternate path. Returns false if it is not armed. */
bool migration_move(struct qp *qp);

/* Acts on what a peer has done. */
void migration_notice(struct qp *qp);

static inline enum ibv_mig_state migration_state(uint64_t state_word)
{
	return state_word & WORD_ARMED	    ? IBV_MIG_ARMED
	       : state_word & WORD_REARMING ? IBV_MIG_REARM
					    : IBV_MIG_MIGRATED;
}

/* Completes the arming of a queue pair that is rearming. */
void migration_arm(struct qp *qp);
