#include "util/descriptors.h"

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

	_Atomic(_Atomic uint64_t *) *place = &descriptors->blocks[fd / DESCRIPTOR_BLOCK];

	if (!load_acquire(place)) {
		_Atomic uint64_t *none = NULL, *block = calloc(DESCRIPTOR_BLOCK, sizeof(*block));

		if (!block)
			return -ENOMEM;
		if (!atomic_compare_exchange_strong(place, &none, block))
			free((void *)block);
	}
	store_release(&load_acquire(place)[fd % DESCRIPTOR_BLOCK], value);
	return 0;
}
