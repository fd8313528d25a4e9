/*
 * The page that every UAR of this process maps. It cannot be written, so a doorbell traps, and is
 * rung by the thread that has stored it. docs/internals/connectx.md says how the trap is then
 * avoided.
 */
#pragma once

#include "mlx5/doorbells.h"

#define DOORBELLS_VARIABLE "SOFTHCA_DOORBELLS"

/* Its address; 0 until it is opened. */
extern uint64_t uar_page;

/* For the library's start. `rung` hears of each queue pair whose doorbell was not being held. */
void uar_start(void (*rung)(const struct fw_object *qp));
/* In the child of a fork. */
void uar_note_fork(void);

/* These two need the adapter lock. The first returns 0 or a negative errno. */
int uar_open(struct firmware *firmware);
/* For the progress thread, where stores do not trap. Returns when it must be called again. */
uint64_t uar_serve(void);

/* For a CQ that has just been given its ring. */
void uar_note_cq(struct fw_cq *cq);

/*
 * Between these two, a thread's next send doorbell is only noted. It is then rung from a plain
 * call, for which no register needs saving.
 */
#define DOORBELL_IS_AWAITED 1
extern THREAD_LOCAL uint64_t uar_held_doorbell;

static ALWAYS_INLINE void uar_hold_doorbell(void)
{
	uar_held_doorbell = DOORBELL_IS_AWAITED;
}

void uar_release_doorbell(const struct qp *qp);

/* For store_x86_64.S: does what the store of `value` at `address` stands for. */
void uar_store(uint64_t address, uint64_t value);
