/* The thread that sleeps on a member's doorbell, and whose life shows that the member lives. */
#pragma once

#include "ipc/session.h"

/* Returns when it must be called again, and sets a further descriptor to wait on, or -1. */
typedef uint64_t progress_serve(struct session *session, bool manager_gone, int *network_fd);

/* Returns 0 or a negative errno. */
int progress_thread_start(struct session *session, progress_serve *serve);

/* glibc's count of threads, or NULL. Ours is left out, so that it keeps no process alive. */
extern _Atomic unsigned *progress_thread_count;
