#include "hca/translation.h"

struct key_layout *translation_layout(struct arena *arena, const struct key_record *record)
{
	uint64_t place = record->address;

	return record->kind == KEY_INDIRECT && place && arena_has(place, sizeof(struct key_layout))
		       ? arena_at(arena, place)
		       : NULL;
}

bool translate_physical(const struct arena_header *header, struct span *span)
{
	const struct dma_map *end =
		header->dma_maps + min_u64(load_acquire(&header->dma_map_end), MAX_DMA_MAPS);

	for (const struct dma_map *map = header->dma_maps; map < end; map++) {
		uint64_t length = load_acquire(&map->length),
			 offset = span->address - map->physical;

		if (offset < length) {
			*span = (struct span){ map->address + offset,
					       (uint32_t)min_u64(span->length, length - offset),
					       map->extent };
			return true;
		}
	}
	return false;
}

bool translate(struct arena *arena, const struct key_record *record, struct span *span)
{
	uint64_t place = record->address;
	struct key_layout *layout = translation_layout(arena, record);

	if (!layout || layout->kind != LAYOUT_PAGES)
		return layout && translate_physical(arena->header, span);

	unsigned shift = layout->log_page_size % 64;
	uint64_t size = 1ULL << shift, offset = span->address % size, count = layout->count;
	uint64_t index = (span->address >> shift) - (record->iova >> shift), length = size - offset;
	const uint64_t *pages = layout_pages(layout);

	/* A visitor that has been cancelled can see any mixture of old and new. */
	if (index >= count || !arena_has(place, sizeof(*layout) + count * sizeof(*pages)) ||
	    layout != arena_at(arena, place))
		return false;
	span->address = align_down(pages[index], size) + offset;
	while (length < span->length && ++index < count &&
	       align_down(pages[index], size) == span->address + length)
		length += size;
	span->length = (uint32_t)min_u64(span->length, length);
	return translate_physical(arena->header, span);
}
