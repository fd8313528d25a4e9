/* Arming a CQ is good for one event, and this program waits for two. */
#include "../bugs/bug.h"

int main(int argc, char **argv)
{
	struct self first = self_create(IBV_QPT_RC, 4096), self = with_channel(first);

	for (int round = 0; round < 2; round++) {
		if (!round || is_fixed(argc, argv))
			ibv_req_notify_cq(self.cq, 0);
		post_write(&self, self_slice(&self, 0, 8), self.memory + 8, self.mr->rkey);
		take_event(&self);
		self_await(&self);
	}
	close_channel(&self);
	return self_close(&first);
}
