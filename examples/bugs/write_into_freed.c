/* The server frees a buffer whose rkey the client still has, and uses. */
#include "pair.h"

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self self = pair_open(pair);
	char *inbox = malloc(100);
	struct ibv_mr *mr = ibv_reg_mr(self.pd, inbox, 100, ALL_ACCESS);
	struct remote remote = pair_share(pair, mr);
	bool frees_early = pair.is_server && !is_fixed(argc, argv);

	if (frees_early)
		free(inbox);
	pair_meet(pair);
	if (!pair.is_server) {
		post_write(&self, self_slice(&self, 0, 64), remote.memory, remote.rkey);
		self_await(&self);
	}
	pair_meet(pair);
	ibv_dereg_mr(mr);
	if (!frees_early)
		free(inbox);
	return pair_close(pair, &self);
}
