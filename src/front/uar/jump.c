#include "front/uar/jump.h"

#include "util/fence.h"
#include "util/os.h"
#include "util/vma.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#define JUMP 0xe9
#define JUMP_BYTES 5
#define HALT 0xf4
/* A prefix that changes nothing, and moves the distance on by a byte. */
#define PADDING 0x48
#define LONGEST_JUMP 8

#define MAX_SITES 512
#define TRIES 8
#define EXECUTABLE (PROT_READ | PROT_EXEC)
/* Left free below the first thread's stack. */
#define STACK_ROOM (1024 * MIB)

static struct site {
	const uint8_t *code;
	uint8_t bytes[LONGEST_JUMP]; /* by which it is known, since its library can be unloaded */
	uint8_t *trampoline;	     /* NULL if it could not be patched */
} sites[MAX_SITES];
static uint32_t site_count;

static atomic_flag lock;

void jump_lock(void)
{
	while (atomic_flag_test_and_set(&lock))
		sys_call(SYS_sched_yield);
}

void jump_unlock(void)
{
	atomic_flag_clear(&lock);
}

static const struct site *find_site(const uint8_t *code)
{
	for (const struct site *site = sites + site_count; site-- > sites;)
		if (site->code == code && site->bytes[0] == code[0] && site->bytes[1] == code[1] &&
		    site->bytes[2] == code[2])
			return site;
	return NULL;
}

bool jump_is_at(const uint8_t *code)
{
	const struct site *site = find_site(code);

	return site && site->trampoline;
}

static struct range pages_of(const void *start, size_t length)
{
	return (struct range){ align_down((uintptr_t)start, os_page_size()),
			       align_up((uintptr_t)start + length, os_page_size()) };
}

static bool protect(struct range pages, int protection)
{
	return !sys_call(SYS_mprotect, pages.start, pages.end - pages.start, protection);
}

static bool is_taken(uint64_t address)
{
	for (const struct site *site = sites; site < sites + site_count; site++)
		if (site->trampoline && (uintptr_t)site->trampoline - address + TRAMPOLINE_BYTES <
						2UL * TRAMPOLINE_BYTES)
			return true;
	return false;
}

/* A place from `first` to `last`, right after a trampoline in its page or else in new pages. */
static uint8_t *find_room(uint64_t first, uint64_t last)
{
	for (const struct site *site = sites; site < sites + site_count; site++) {
		uint64_t next = (uintptr_t)site->trampoline + TRAMPOLINE_BYTES;

		if (site->trampoline && next >= first && next <= last && !is_taken(next) &&
		    next + TRAMPOLINE_BYTES <= pages_of(site->trampoline, TRAMPOLINE_BYTES).end)
			return to_pointer(next);
	}
	if (getauxval(AT_RANDOM) - first < STACK_ROOM)
		return NULL;
	for (uint64_t i = 0, step = (last - first) / TRIES;
	     i < TRIES && (!i || step >= os_page_size()); i++) {
		uint64_t address =
			step < os_page_size() ? first : align_up(first + i * step, os_page_size());
		struct range pages = pages_of(to_pointer(address), TRAMPOLINE_BYTES);
		long got = sys_call(SYS_mmap, pages.start, pages.end - pages.start, EXECUTABLE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

		if ((uint64_t)got == pages.start)
			return to_pointer(address);
	}
	return NULL;
}

/* Tries it with ever more prefixes, each of which leaves fewer bytes of the distance to choose. */
static uint8_t *plan(const uint8_t *code, uint32_t length, uint8_t jump[LONGEST_JUMP])
{
	for (uint32_t prefixes = 0; prefixes < length && prefixes + JUMP_BYTES <= LONGEST_JUMP;
	     prefixes++) {
		uint32_t free_bytes = (uint32_t)min_u64(length - prefixes - 1, 3);
		uint64_t origin = (uintptr_t)code + prefixes + JUMP_BYTES,
			 span = 1ULL << 8 * free_bytes;
		int32_t distance;

		memcpy(&distance, code + prefixes + 1, sizeof(distance));

		uint64_t first = origin + (uint64_t)(distance & -(int64_t)span);
		uint8_t *room = find_room(first, first + span - 1);

		if (!room)
			continue;
		distance = (int32_t)((uintptr_t)room - origin);
		memcpy(jump, code, LONGEST_JUMP);
		memset(jump, PADDING, prefixes);
		jump[prefixes] = JUMP;
		memcpy(jump + prefixes + 1, &distance, sizeof(distance));
		return room;
	}
	return NULL;
}

/* A thread that comes by meanwhile halts, which is a fault, and waits for the lock. */
static void rewrite(volatile uint8_t *code, uint32_t length, const uint8_t *jump)
{
	code[0] = HALT;
	fence_heavy_local();
	for (uint32_t i = 1; i < length && i < LONGEST_JUMP; i++)
		code[i] = jump[i];
	fence_heavy_local();
	code[0] = jump[0];
}

/* The bytes after an earlier site are a part of its jump. */
static bool may_change(const uint8_t *code)
{
	struct vma vma;

	for (const struct site *site = sites; site < sites + site_count; site++)
		if (site->trampoline &&
		    (uintptr_t)code - (uintptr_t)site->code - 1 < LONGEST_JUMP - 1)
			return false;
	return !vma_find((struct range){ (uintptr_t)code, (uintptr_t)code + 1 }, &vma) &&
	       !vma.shared && vma.protection == EXECUTABLE &&
	       (uintptr_t)code + LONGEST_JUMP <= vma.end;
}

bool jump_insert(const uint8_t *code, uint32_t length, jump_writer *write)
{
	if (site_count == MAX_SITES || find_site(code))
		return false;

	struct site site = { code };
	uint8_t *room = may_change(code) ? plan(code, length, site.bytes) : NULL;
	struct range text = pages_of(code, LONGEST_JUMP);

	if (room && protect(pages_of(room, TRAMPOLINE_BYTES), EXECUTABLE | PROT_WRITE)) {
		write(room, code, length);
		protect(pages_of(room, TRAMPOLINE_BYTES), EXECUTABLE);
		if (protect(text, EXECUTABLE | PROT_WRITE)) {
			site.trampoline = room;
			rewrite((uint8_t *)code, length, site.bytes);
			protect(text, EXECUTABLE);
		}
	}
	memcpy(site.bytes, code, 3);
	sites[site_count++] = site;
	return site.trampoline;
}
