#include "pci/memory.h"

#include "hca/translation.h"
#include "ipc/visit.h"

#include <inttypes.h>

int memory_map(struct function *function, const struct dma_map *map)
{
	struct arena_header *header = function_session(function)->arena.header;
	struct dma_map *place = NULL;

	for (struct dma_map *other = header->dma_maps + MAX_DMA_MAPS; other-- > header->dma_maps;) {
		if (!other->length)
			place = other;
		else if (map->physical - other->physical < other->length ||
			 other->physical - map->physical < map->length)
			return refuse(-EEXIST,
				      "the guest's memory at %#" PRIx64 " is mapped already",
				      other->physical);
	}
	if (!place)
		return refuse(-ENOSPC,
			      "a guest's memory may have %d parts, which rules out a virtual IOMMU",
			      MAX_DMA_MAPS);
	place->physical = map->physical;
	place->address = map->address;
	place->extent = map->extent;
	store_release(&place->length, map->length);
	mark_raise(&header->dma_map_end, (uint32_t)(place - header->dma_maps) + 1);
	return 0;
}

bool memory_unmap(struct function *function, struct range range, struct dma_map *closed)
{
	struct dma_map *maps = function_session(function)->arena.header->dma_maps;

	for (struct dma_map *map = maps; map < maps + MAX_DMA_MAPS; map++) {
		if (map->length && map->physical >= range.start &&
		    map->physical + map->length <= range.end) {
			*closed = (struct dma_map){ map->length, map->physical, map->address,
						    map->extent };
			store_release(&map->length, 0);
			visit_quiesce(function_session(function));
			return true;
		}
	}
	return false;
}

uint8_t *memory_at(const struct function *function, uint64_t physical, uint32_t length)
{
	struct span span = { physical, length };

	return translate_physical(function_session(function)->arena.header, &span) &&
			       span.length == length
		       ? to_pointer(span.address)
		       : refuse(NULL,
				"%u bytes at %#" PRIx64 " are not in the guest's shared memory",
				length, physical);
}
