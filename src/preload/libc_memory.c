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

static uint64_t end_of(const void *address, size_t length)
{
	return (uintptr_t)address + align_up(length, os_page_size());
}

static void give_back(const void *address, size_t length)
{
	if (!pages_any_moved((uintptr_t)address, end_of(address, length)))
		return;

	/* The caller may be an allocator that the holder of the lock is waiting for. */
	bool exclusive = adapter_trylock();

	pages_give_back((uintptr_t)address, end_of(address, length), exclusive);
	if (exclusive)
		adapter_unlock();
}

static bool rejoin(const void *address, size_t length)
{
	int saved = errno;
	bool done = pages_rejoin((uintptr_t)address, end_of(address, length));

	errno = saved;
	return done;
}

EXPORT EARLY int madvise(void *address, size_t length, int advice)
{
	__typeof__(&madvise) next = NEXT(__typeof__(&madvise), "madvise");
	bool needs_anonymous = advice == MADV_FREE || advice == MADV_WIPEONFORK;
	bool sticks =
		advice == MADV_DONTFORK || advice == MADV_WIPEONFORK || advice == MADV_DONTDUMP;
	bool discards = advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED ||
			advice == MADV_FREE || advice == MADV_REMOVE;

	if (sticks)
		hazards_note_advice((uintptr_t)address, (uintptr_t)address + length);
	if (sticks || discards)
		give_back(address, length);

	int ret = next(address, length, advice);

	if (ret && errno == EINVAL && needs_anonymous && rejoin(address, length))
		return next(address, length, advice);
	return ret;
}

/* It fails across the edge of a mapping, and moved pages make new edges. */
EXPORT EARLY void *mremap(void *address, size_t old_length, size_t new_length, int flags, ...)
{
	__typeof__(&mremap) next = NEXT(__typeof__(&mremap), "mremap");
	va_list arguments;

	va_start(arguments, flags);

	void *target = flags & MREMAP_FIXED ? va_arg(arguments, void *) : NULL;

	va_end(arguments);
	give_back(address, old_length);

	void *result = next(address, old_length, new_length, flags, target);

	if (result == MAP_FAILED && errno == EFAULT && flags & MREMAP_MAYMOVE &&
	    rejoin(address, old_length))
		return next(address, old_length, new_length, flags, target);
	return result;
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
