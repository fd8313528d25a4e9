/* A send passes on what an RDMA read fetches, and may leave before the read's reply has come. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096);

	post_receive(&self, self_slice(&self, 2048, 8));
	post_read(&self, self_slice(&self, 0, 8), self.memory + 1024, self.mr->rkey);
	post_send(&self, self_slice(&self, 0, 8), is_fixed(argc, argv) ? IBV_SEND_FENCE : 0);
	for (int completions = 0; completions < 3; completions++)
		self_await(&self);
	return self_close(&self);
}
