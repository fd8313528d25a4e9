/* A string's terminator does not fit into the region. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096);
	uint32_t length = (uint32_t)sprintf(self.memory, "the end");
	char *place = self.memory + 4096 - length - is_fixed(argc, argv);

	post_write(&self, self_slice(&self, 0, length + 1), place, self.mr->rkey);
	self_await(&self);
	return self_close(&self);
}
