/* The completion has come before the CQ is armed, and so gives no event. */
#include "../bugs/bug.h"

#include <poll.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct self first = self_create(IBV_QPT_RC, 4096), self = with_channel(first);
	struct ibv_wc wc;

	post_write(&self, self_slice(&self, 0, 8), self.memory + 8, self.mr->rkey);
	sleep(1); /* other work */
	ibv_req_notify_cq(self.cq, 0);
	if (!is_fixed(argc, argv) || !ibv_poll_cq(self.cq, 1, &wc)) {
		poll(&(struct pollfd){ self.cq->channel->fd, POLLIN }, 1, -1);
		take_event(&self);
		self_await(&self);
	}
	close_channel(&self);
	return self_close(&first);
}
