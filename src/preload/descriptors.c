#include "preload/descriptors.h"

#include <errno.h>
#include <stdlib.h>

uint64_t descriptors_get(const struct descriptors *descriptors, int fd)
{
	if (fd < 0 || fd >= DESCRIPTOR_END)
		return 0;

	const _Atomic uint64_t *block = load_acquire(&descriptors->blocks[fd / DESCRIPTOR_BLOCK]);

	return block ? load_acquire(&block[fd % DESCRIPTOR_BLOCK]) : 0;
}

int descriptors_set(struct descriptors *descriptors, int fd, uint64_t value)
{
	if (fd < 0 || fd >= DESCRIPTOR_END)
		return -EMFILE;

	_Atomic uint64_t *block = load_acquire(&descriptors->blocks[fd / DESCRIPTOR_BLOCK]);

	if (!block && !(block = calloc(DESCRIPTOR_BLOCK, sizeof(*block))))
		return -ENOMEM;
	store_release(&block[fd % DESCRIPTOR_BLOCK], value);
	store_release(&descriptors->blocks[fd / DESCRIPTOR_BLOCK], block);
	return 0;
}
