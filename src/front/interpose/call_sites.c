#include "front/interpose/call_sites.h"

#include "util/os.h"

#include <link.h>

struct text {
	uint64_t inside; /* an address to find it by */
	uint8_t *start, *end;
};

/*
 * A branch is read as the 32 bits at `field`, which hold a distance from `origin`. On x86-64 that
 * is tried at every byte: other bytes that give just the address of one of the functions do not
 * occur.
 */
#if defined(__x86_64__)

#define STEP 1
#define FIELD_OFFSET 1
#define ORIGIN_OFFSET 5
#define REACH (1LL << 31)

static bool is_branch(const uint8_t *at)
{
	return (*at & 0xfe) == 0xe8; /* call or jmp */
}

static int64_t decode(uint32_t field)
{
	return (int32_t)field;
}

static uint32_t encode(UNUSED uint32_t old, int64_t distance)
{
	return (uint32_t)distance;
}

#else

#define STEP 4
#define FIELD_OFFSET 0
#define ORIGIN_OFFSET 0
#define REACH (1LL << 27)
#define DISTANCE_MASK 0x03ffffffU

static bool is_branch(const uint8_t *at)
{
	return (at[3] & 0x7c) == 0x14; /* b or bl */
}

static int64_t decode(uint32_t field)
{
	return (int32_t)(field << 6) >> 4;
}

static uint32_t encode(uint32_t old, int64_t distance)
{
	return (old & ~DISTANCE_MASK) | ((uint32_t)(distance >> 2) & DISTANCE_MASK);
}

#endif

static int find_text(struct dl_phdr_info *object, UNUSED size_t size, void *data)
{
	struct text *text = data;

	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		uint64_t start = object->dlpi_addr + segment->p_vaddr;

		if (segment->p_type == PT_LOAD && text->inside - start < segment->p_memsz) {
			text->start = to_pointer(start);
			text->end = text->start + segment->p_memsz;
			return 1;
		}
	}
	return 0;
}

/* Other threads may be running the code, so it changes by one store. */
static bool redirect(uint8_t *at, uint32_t field, struct call_site_patch *patch)
{
	int64_t distance = (intptr_t)patch->replacement - (intptr_t)(at + ORIGIN_OFFSET);

	if (distance < -REACH || distance >= REACH)
		return false;
	field = encode(field, distance);
	__builtin_memcpy(at + FIELD_OFFSET, &field, sizeof(field));
	__builtin___clear_cache((char *)at, (char *)at + FIELD_OFFSET + sizeof(field));
	patch->count++;
	return true;
}

static bool protect(const struct text *text, int protection)
{
	uint64_t start = align_down((uintptr_t)text->start, os_page_size());

	return !sys_call(SYS_mprotect, start, (uintptr_t)text->end - start, protection);
}

bool call_sites_patch(struct call_site_patch *patches, size_t count)
{
	struct text text = { (uintptr_t)patches->function };
	bool is_whole = true;

	if (!dl_iterate_phdr(find_text, &text) || !protect(&text, READ_WRITE | PROT_EXEC))
		return false;
	for (uint8_t *at = text.start; at + FIELD_OFFSET + sizeof(uint32_t) <= text.end;
	     at += STEP) {
		uint32_t field;

		if (likely(!is_branch(at)))
			continue;
		memcpy(&field, at + FIELD_OFFSET, sizeof(field));

		uint64_t target = (uintptr_t)at + ORIGIN_OFFSET + (uint64_t)decode(field);

		for (size_t i = 0; i < count; i++)
			if (target == (uintptr_t)patches[i].function)
				is_whole &= redirect(at, field, &patches[i]);
	}
	protect(&text, PROT_READ | PROT_EXEC);
	return is_whole;
}
