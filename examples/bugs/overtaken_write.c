/* The data goes by one queue pair, and the message that says so by another. */
#include "pair.h"

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self control = pair_open(pair), data = with_new_qp(control, control.cq, true);
	struct remote remote = pair_share(pair, control.mr);

	pair_connect(pair, data.qp);
	for (int round = 1; round <= 8; round++) {
		if (pair.is_server) {
			post_receive(&control, self_slice(&control, 1024, 8));
			self_await(&control);
			if (control.memory[0] != round)
				printf("round %d has the data of round %d\n", round,
				       control.memory[0]);
		} else {
			data.memory[0] = (char)round;
			post_write(&data, self_slice(&data, 0, 8), remote.memory, remote.rkey);
			if (is_fixed(argc, argv))
				self_await(&data);
			post_send(&control, self_slice(&control, 1024, 8), 0);
			self_await(&control);
			if (!is_fixed(argc, argv))
				self_await(&data);
		}
		pair_meet(pair);
	}
	ibv_destroy_qp(data.qp);
	return pair_close(pair, &control);
}
