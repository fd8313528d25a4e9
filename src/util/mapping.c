#include "util/mapping.h"

#include "util/os.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* A mapping that grows from an unlocked page is unlocked too, and counts against no limit. */
void *mapping_create_unlocked(int fd, uint64_t offset, size_t length, int more_flags)
{
	uint64_t page = os_page_size();
	long seed = sys_call(SYS_mmap, NULL, page, PROT_NONE, MAP_SHARED | more_flags, fd, offset);

	if (seed < 0)
		return NULL;
	sys_call(SYS_munlock, seed, page);

	long base = sys_call(SYS_mprotect, seed, page, READ_WRITE);

	if (!base && (base = sys_call(SYS_mremap, seed, page, length, MREMAP_MAYMOVE)) > 0)
		return to_pointer((uint64_t)base);
	sys_call(SYS_munmap, seed, page);
	return NULL;
}

void *mapping_create_scratch(size_t length)
{
	long base = sys_call(SYS_mmap, NULL, length, READ_WRITE, ANONYMOUS | MAP_NORESERVE, -1, 0);

	return base < 0 ? NULL : to_pointer((uint64_t)base);
}

void mapping_destroy_scratch(void *scratch, size_t length)
{
	sys_call(SYS_munmap, scratch, length);
}

__attribute__((no_sanitize("address"))) void mapping_copy(uint64_t from, uint64_t to, size_t length)
{
	const volatile uint64_t *source = to_pointer(from);
	volatile uint64_t *target = to_pointer(to);

	for (size_t i = 0; i < length / sizeof(*source); i++)
		if (source[i])
			target[i] = source[i];
}

/* Near the limit on mappings, mremap fails sooner than mmap does. */
void mapping_move(uint64_t from, uint64_t to, size_t length)
{
	if (sys_call(SYS_mremap, from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, to) >= 0 ||
	    sys_call(SYS_mmap, to, length, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) < 0)
		return;
	mapping_copy(from, to, length);
	sys_call(SYS_munmap, from, length);
}

void *mapping_create_shared(int fd, uint64_t offset, size_t length)
{
	void *base = mapping_create_unlocked(fd, offset, length, 0);

	if (base) {
		os_advise((uintptr_t)base, length, MADV_DONTFORK);
		os_advise((uintptr_t)base, length, MADV_DONTDUMP);
	}
	return base;
}
