/*
 * The one thread that the library adds to a program. It sleeps until a peer, the manager or a
 * timer needs something done that no verb call of the program's would do.
 */
#pragma once

/*
 * The C library's count of threads, or NULL. The thread takes itself off it, so that a program
 * whose own threads have all called pthread_exit() ends.
 */
extern _Atomic unsigned *progress_thread_count;

/* Needs the adapter lock. Does nothing the second time. Returns 0 or a negative errno. */
int progress_start(void);

/* In the child of a fork. */
void progress_forget(void);
