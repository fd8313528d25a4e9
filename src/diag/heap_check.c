#include "diag/heap_check.h"

#include "diag/finding.h"
#include "hca/mr.h"

#define MOST_KEPT_BLOCKS 256
#define MOST_KEPT_BYTES (256 * MIB)

/* The oldest comes first. */
static struct kept_block kept[MOST_KEPT_BLOCKS];
static uint32_t kept_count;
static uint64_t kept_bytes;

/* A cache of registrations may then have a region that is older than the blocks under it. */
static bool has_released_early;

static _Atomic uint64_t receive_start, receive_end;
static _Atomic(const struct stack *) receive_at;

static struct heap_block find(uint64_t address)
{
	return &softhca_heap ? softhca_heap.find(address) : (struct heap_block){ 0 };
}

static struct range range_of(const struct kept_block *block)
{
	return (struct range){ (uintptr_t)block->block, (uintptr_t)block->block + block->size };
}

/* One that is rounded to pages may begin and end in no block. */
bool heap_check_doubts(struct range region)
{
	const uint64_t samples[] = { region.start,
				     min_u64(region.start + os_page_size(), region.end) - 1,
				     region.end - 1 };

	for (size_t i = 0; debug_has_check(CHECK_MEMORY) && i < ARRAY_SIZE(samples); i++) {
		struct heap_block block = find(samples[i]);

		if (block.size && (block.is_freed || block.start > region.start ||
				   block.start + block.size < region.end))
			return true;
	}
	for (uint32_t i = 0; i < kept_count; i++)
		if (ranges_meet(region, range_of(&kept[i])))
			return true;
	return false;
}

void heap_check_note_receive(struct range buffer, const struct stack *posted_at)
{
	receive_start = buffer.start;
	receive_end = buffer.end;
	receive_at = posted_at;
}

static void *take(uint32_t place)
{
	void *block = kept[place].block;

	kept_bytes -= kept[place].size;
	memmove(kept + place, kept + place + 1, (--kept_count - place) * sizeof(*kept));
	return block;
}

void *heap_check_keep(const struct kept_block *freed)
{
	void *oldest = kept_count == MOST_KEPT_BLOCKS ? take(0) : NULL;

	has_released_early |= oldest != NULL;
	kept[kept_count++] = *freed;
	kept_bytes += freed->size;
	return oldest;
}

void *heap_check_take(bool (*is_done_with)(struct range block))
{
	for (uint32_t i = 0; is_done_with && i < kept_count; i++)
		if (is_done_with(range_of(&kept[i])))
			return take(i);
	if (kept_bytes <= MOST_KEPT_BYTES || kept_count == 1)
		return NULL;
	has_released_early = true;
	return take(0);
}

void heap_check_release(void *block)
{
	softhca_heap.release(block);
}

/* Under --check a region's handle outlasts it. The key may be a window's, or may have gone. */
static const struct mr *region_of(struct hca *hca, const struct access *access)
{
	const struct mr *mr = key_find(&hca->session.arena, access->key)
				      ? key_owner(hca, access->key, KEY_REGION)
				      : NULL;

	for (uint32_t i = 0; !mr && i < hca->keys.end; i++) {
		const struct key_record *record = arena_key(&hca->session.arena, i);

		if (record && record->kind == KEY_REGION && record->pd &&
		    key_is_open(record->state) &&
		    access->address - record->address < record->length)
			mr = table_get(&hca->keys, i);
	}
	return mr;
}

/*
 * The block that a region was meant to cover, if the access begins behind it. Caches of
 * registrations round theirs to pages, and use them for whichever blocks are there.
 */
static struct heap_block overrun_block(const struct key_record *region, uint64_t address,
				       struct heap_block reached)
{
	struct heap_block first = find(region->address);
	bool may_be_cached =
		has_released_early || !((region->address | region->length) % os_page_size());

	return first.start == region->address && !first.is_freed &&
			       address >= first.start + first.size &&
			       (!may_be_cached || !reached.size)
		       ? first
		       : reached;
}

bool heap_check_judge(struct hca *hca, const struct access *access, struct heap_mistake *mistake)
{
	if (!debug_has_check(CHECK_MEMORY) || !&softhca_heap)
		return false;

	const struct mr *mr = region_of(hca, access);
	struct heap_block block = find(access->address);

	if (mr)
		block = overrun_block(mr->record, access->address, block);
	*mistake = (struct heap_mistake){ *access, block, mr ? mr->object.made_at : NULL };
	for (const struct kept_block *each = kept; each < kept + kept_count; each++) {
		uint64_t start = (uintptr_t)each->block;

		if (block.size ? block.start == start : access->address - start < each->size) {
			mistake->block =
				(struct heap_block){ start, block.size ?: each->size, true };
			mistake->freed_at = each->freed_at;
		}
	}
	block = mistake->block;

	const struct stack *place = mistake->freed_at ?: mistake->registered_at;

	return block.size && place && finding_is_new(CHECK_MEMORY, place) &&
	       (block.is_freed || access->address + access->length > block.start + block.size);
}

void heap_check_report(struct hca *hca, const struct heap_mistake *mistake)
{
	const struct access *access = &mistake->access;
	const struct heap_block *block = &mistake->block;
	const struct stack *freed_at = mistake->freed_at
					       ?: block->freed_by ? stack_of(block->freed_by)
								  : NULL;
	bool is_received =
		!access->stack && access->address >= receive_start && access->address < receive_end;
	struct stack_text request = { "" };
	char who[64], where[96];

	if (access->stack)
		stack_borrow(&hca->session.arena, access->stack, &request);
	else if (is_received)
		stack_write(receive_at, &request);
	if (is_received)
		snprintf(who, sizeof(who), "a message for the receive that is posted here");
	else if (access->member_id != hca->session.id)
		snprintf(who, sizeof(who), "a request of process %d (%.16s)%s", access->by.pid,
			 access->by.name, access->stack ? ", posted here," : "");
	else
		snprintf(who, sizeof(who), access->stack ? "a request, posted here," : "a request");
	if (block->is_freed)
		snprintf(where, sizeof(where), "in a freed");
	else
		snprintf(where, sizeof(where), "which end %" PRIu64 " past a",
			 access->address + access->length - block->start - block->size);
	finding_report(&hca->session,
		       (struct finding){
			       CHECK_MEMORY,
			       mistake->freed_at ?: mistake->registered_at,
			       { { "registered", mistake->registered_at }, { "freed", freed_at } },
			       &request },
		       "%s %s %u byte%s at %#" PRIx64 ", %s heap block of %" PRIu64 " at %#" PRIx64,
		       who, access->writes ? "writes" : "reads", access->length,
		       access->length == 1 ? "" : "s", access->address, where, block->size,
		       block->start);
}
