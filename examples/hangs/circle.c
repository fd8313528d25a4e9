/* Each process means to answer the other's first message. */
#include "../bugs/pair.h"

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self self = pair_open(pair);
	bool begins = is_fixed(argc, argv) && !pair.is_server;

	post_receive(&self, self_slice(&self, 0, 8));
	if (!begins)
		self_await(&self);
	post_send(&self, self_slice(&self, 8, 8), 0);
	self_await(&self);
	if (begins)
		self_await(&self);
	return pair_close(pair, &self);
}
