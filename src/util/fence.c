#include "util/fence.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

bool fence_asymmetric;

static bool membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0) == 0;
}

bool fence_register(void)
{
	return membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED) &&
	       membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void fence_heavy(void)
{
	atomic_thread_fence(memory_order_seq_cst);
	if (fence_asymmetric)
		membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

void fence_heavy_local(void)
{
	atomic_thread_fence(memory_order_seq_cst);
	if (fence_asymmetric)
		membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}
