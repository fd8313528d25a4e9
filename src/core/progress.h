/*
 * The one thread that the library adds to a program. It sleeps until a peer, the manager or a
 * timer needs something done that no verb call of the program's would do.
 */
#pragma once

/* Needs the adapter lock. Does nothing the second time. Returns 0 or a negative errno. */
int progress_start(void);

/* What the layers above do in the thread, with the adapter lock. */
struct progress_hooks {
	void (*member_left)(void);
	void (*fabric_lost)(void);
};

/* Before the thread starts. */
void progress_set_hooks(const struct progress_hooks *hooks);

/* In the child of a fork. */
void progress_forget(void);
