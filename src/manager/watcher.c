#include "manager/watcher.h"

#include <sys/epoll.h>

#define CALLS_IN_A_TURN 64

int watcher_set(int epoll, struct watcher *watcher, uint32_t events)
{
	struct epoll_event event = { events, { .ptr = watcher } };
	int operation = !watcher->events ? EPOLL_CTL_ADD : events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;

	if (events != watcher->events && epoll_ctl(epoll, operation, watcher->fd, &event))
		return -errno;
	watcher->events = events;
	return 0;
}

void watchers_serve(int epoll)
{
	struct epoll_event event;

	for (int calls = 0; calls < CALLS_IN_A_TURN && epoll_wait(epoll, &event, 1, 0) == 1;
	     calls++) {
		struct watcher *watcher = event.data.ptr;

		watcher->ready(watcher);
	}
}
