/* The server waits for a message, but has posted no receive for it. */
#include "../bugs/pair.h"

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self self = pair_open(pair);

	if (!pair.is_server)
		post_send(&self, self_slice(&self, 0, 8), 0);
	else if (is_fixed(argc, argv))
		post_receive(&self, self_slice(&self, 0, 8));
	self_await(&self);
	return pair_close(pair, &self);
}
