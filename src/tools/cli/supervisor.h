/* `softhca run` as the parent of its program, for when it has work to do after that has ended. */
#pragma once

#include <stdbool.h>

/*
 * Forks. The child returns true, and dies with the parent. The parent passes signals on to it, and
 * returns false with its wait status.
 */
bool supervisor_fork(int *status);

/* The same, for a child that outlives its parent to clear up. */
bool supervisor_fork_lasting(int *status);

/* Ends this process by the child's signal, if it had one. Else returns its exit status. */
int supervisor_imitate(int status);

/* In the parent, after the child has ended: waits a moment. Returns false if it is told to end. */
bool supervisor_pause(void);
