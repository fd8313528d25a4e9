/* The client reads the server's buffer, and says that it has before the read has completed. */
#include "pair.h"

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self self = pair_open(pair);
	struct remote remote = pair_share(pair, self.mr);

	for (int round = 0; round < 4; round++) {
		if (pair.is_server)
			post_receive(&self, self_slice(&self, 1024, 8));
		pair_meet(pair);
		if (pair.is_server) {
			self_await(&self);
			self.memory[0]++;
			continue;
		}
		post_read(&self, self_slice(&self, 0, 8), remote.memory, remote.rkey);
		post_send(&self, self_slice(&self, 1024, 8),
			  is_fixed(argc, argv) ? IBV_SEND_FENCE : 0);
		self_await(&self);
		self_await(&self);
	}
	return pair_close(pair, &self);
}
