/* What this process's threads are doing, by util/waiter.h and by /proc. For the progress thread. */
#pragma once

#include "util/waiter.h"

#define MAX_SEEN_THREADS 512

enum doing {
	DOING_ANYTHING,
	DOING_POLLS,	/* in vain, and little else */
	DOING_AWAIT_FD, /* one descriptor, without a timeout */
	DOING_SELECT,	/* among descriptors, or with a timeout */
	DOING_AWAIT_CM,
	DOING_AWAIT_ACKS,
	DOING_NOTHING /* until another thread wakes it, or the device has an event */
};

struct thread {
	pid_t tid;
	const struct waiter *waiter; /* or NULL */
	enum doing doing;
	int fd;
	uint64_t since_ns;
	uint64_t polls[2], sleeps, cpu_ns;
	uint64_t call[4]; /* the system call that it is in, and the first three arguments */
};

struct threads {
	bool has_all;
	uint32_t count;
	struct thread each[MAX_SEEN_THREADS];
};

/* `before` is the last look's, or has no threads. The caller's own thread is left out. */
void threads_look(struct threads *threads, const struct threads *before, uint64_t now_ns);

/* Whether the thread is in a call that returns when `fd` can be read. */
bool thread_awaits(const struct thread *thread, int fd);

/* Whether the process has a socket that takes connections. */
bool threads_have_listener(void);
