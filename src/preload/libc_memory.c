/* The libc functions that would treat moved pages differently from the program's own. */
#include "base/os.h"
#include "core/adapter.h"
#include "memory/hazards.h"
#include "memory/pages.h"
#include "preload/export.h"
#include "preload/symbols.h"

#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif

static void make_ordinary(void *address, size_t length, bool anonymous)
{
	uint64_t start = (uintptr_t)address;
	int saved = errno;

	/* The caller may be an allocator that the holder of the lock is waiting for. */
	bool exclusive = adapter_trylock();

	pages_make_ordinary(start, start + align_up(length, os_page_size()), anonymous, exclusive);
	if (exclusive)
		adapter_unlock();
	errno = saved;
}

EXPORT EARLY int madvise(void *address, size_t length, int advice)
{
	bool sticks =
		advice == MADV_DONTFORK || advice == MADV_WIPEONFORK || advice == MADV_DONTDUMP;
	bool discards = advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED ||
			advice == MADV_FREE || advice == MADV_REMOVE;

	if (sticks)
		hazards_note_advice((uintptr_t)address, (uintptr_t)address + length);
	if ((sticks || discards) && pages_any_unusual())
		make_ordinary(address, length, advice == MADV_FREE || advice == MADV_WIPEONFORK);
	return NEXT(__typeof__(&madvise), "madvise")(address, length, advice);
}

/* It fails across the edge of a mapping, and moved pages make new edges. */
EXPORT EARLY void *mremap(void *address, size_t old_length, size_t new_length, int flags, ...)
{
	va_list arguments;

	va_start(arguments, flags);

	void *target = flags & MREMAP_FIXED ? va_arg(arguments, void *) : NULL;

	va_end(arguments);
	if (pages_any_unusual())
		make_ordinary(address, old_length, false);

	__typeof__(&mremap) next = NEXT(__typeof__(&mremap), "mremap");
	void *result = next(address, old_length, new_length, flags, target);
	uint64_t start = (uintptr_t)address;

	if (result != MAP_FAILED || errno != EFAULT || !(flags & MREMAP_MAYMOVE))
		return result;
	if (pages_rejoin(start, start + align_up(old_length, os_page_size())))
		return next(address, old_length, new_length, flags, target);
	errno = EFAULT;
	return MAP_FAILED;
}

/* A peer that wrote past the file's new end would get SIGBUS. */
EXPORT int ftruncate(int fd, off_t length)
{
	pages_withdraw_file(fd, length);
	return NEXT(__typeof__(&ftruncate), "ftruncate")(fd, length);
}

EXPORT int ftruncate64(int fd, off64_t length)
{
	pages_withdraw_file(fd, length);
	return NEXT(__typeof__(&ftruncate64), "ftruncate64")(fd, length);
}
