/* Prints "ready", and takes the calls of caller_round() one by one, until its device has gone. */
#include "caller.h"

#include <poll.h>
#include <stdio.h>

static void await_parting(const struct end *end)
{
	struct rdma_cm_event *event;

	for (bool is_up = true; is_up && !rdma_get_cm_event(end->events, &event);) {
		is_up = event->event == RDMA_CM_EVENT_ESTABLISHED;
		rdma_ack_cm_event(event);
	}
}

int main(void)
{
	struct end listener = { 0 }, end = { 0 };

	insist(end_listen(&listener, PARTNER_PORT), "listening");
	puts("ready");
	fflush(stdout);
	while (!poll(&(struct pollfd){ listener.id->verbs->async_fd, POLLIN }, 1, 0)) {
		if (end_accept(&end, &listener))
			await_parting(&end);
		end_close(&end);
	}
	end_close(&listener);
	return 0;
}
