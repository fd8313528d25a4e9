/* The next message is built in a buffer that the adapter may not have read yet. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096);
	char *target = self.memory + 2048;
	bool waits = is_fixed(argc, argv);

	snprintf(self.memory, 8, "first");
	post_write(&self, self_slice(&self, 0, 8), target, self.mr->rkey);
	if (waits)
		self_await(&self);
	snprintf(self.memory, 8, "second");
	if (!waits)
		self_await(&self);
	printf("the first write brought '%s'\n", target);
	return self_close(&self);
}
