/* The calls that take memory from a region, or that would treat moved pages as shared ones. */
#include "front/interpose/libc_calls.h"

#include "front/export.h"
#include "front/process.h"
#include "mem/changes.h"
#include "util/os.h"
#include "util/vma.h"

#include <sys/shm.h>

/* Older headers lack these. */
#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif
#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif

/* Evaluates it without a trace in errno. */
#define QUIETLY(step)               \
	do {                        \
		int before = errno; \
		step;               \
		errno = before;     \
	} while (0)

/* It is empty where the kernel would refuse the call. */
static struct range range_at(long address, long length)
{
	uint64_t start = (uint64_t)address;

	return start % os_page_size() ? (struct range){ 0 }
				      : (struct range){ start, start + align_up((uint64_t)length,
										os_page_size()) };
}

/* Returns whether after_unmap() has anything to do. */
static bool before_unmap(struct range range)
{
	bool concerns = claims_concern(range);

	if (concerns)
		QUIETLY(changes_before_unmap(range));
	return concerns;
}

static void after_unmap(struct range range, bool concerns)
{
	if (concerns)
		QUIETLY(changes_after_unmap(range));
}

static long unmap(const struct libc_call *call, struct range range)
{
	bool concerns = before_unmap(range);
	long result = libc_call_make(call);

	after_unmap(range, concerns);
	return result;
}

static long protect(const struct libc_call *call, struct range range)
{
	/* A key can forbid what the protection allows. */
	bool has_key = call->number == SYS_pkey_mprotect && (int)call->arguments[3] > 0;

	if (!claims_concern(range))
		return libc_call_make(call);
	QUIETLY(changes_before_protect(range, has_key ? PROT_NONE : (int)call->arguments[2]));

	long result = libc_call_make(call);

	if (!has_key)
		QUIETLY(changes_after_protect(range));
	return result;
}

static bool before_private_use(struct range range, bool is_owned)
{
	/* The caller may be an allocator that the holder of the lock is waiting for. */
	bool exclusive = hca_trylock(&process_hca), is_private;

	QUIETLY(is_private = changes_before_private_use(range, exclusive, is_owned));
	if (exclusive)
		hca_unlock(&process_hca);
	return is_private;
}

static long discard(struct libc_call call, struct range range)
{
	/* Only private pages can be freed lazily, and at once is as good. */
	if ((int)call.arguments[2] == MADV_FREE)
		call.arguments[2] = MADV_DONTNEED;
	/* The program has freed them, and has not merely asked for zeros. */
	if (call.is_libcs_own)
		before_unmap(range);
	QUIETLY(changes_discard(range));

	long result = libc_call_make(&call);

	QUIETLY(changes_discard(range));
	return result;
}

static long advise(const struct libc_call *call, struct range range)
{
	int advice = (int)call->arguments[2];
	bool discards = advice == MADV_DONTNEED || advice == MADV_FREE;
	bool needs_private = advice == MADV_WIPEONFORK || advice == MADV_REMOVE ||
			     advice == MADV_DONTNEED_LOCKED || advice == MADV_MERGEABLE;

	if (advice == MADV_GUARD_INSTALL)
		return unmap(call, range);
	if ((!discards && !needs_private) || !claims_concern(range))
		return libc_call_make(call);
	if (discards)
		return discard(*call, range);
	before_private_use(range, false);

	long result = libc_call_make(call);

	QUIETLY(changes_after_private_use(range));
	return result;
}

/* It fails across the edge of a mapping, and moves can leave edges behind. */
static long remap_as_one(const struct libc_call *call, struct range old)
{
	long result = libc_call_make(call);
	bool is_one = false;

	if (result == -1 && errno == EFAULT)
		QUIETLY(is_one = changes_rejoin(old));
	return is_one ? libc_call_make(call) : result;
}

/* The keys must end before the address is free for others, and only if the pages do leave. */
static long remap_registered(const struct libc_call *call, struct range old, int flags)
{
	struct libc_call in_place = *call;
	long result = -1;
	int saved = errno;

	in_place.arguments[3] = 0;
	if (!before_private_use(old, flags & MREMAP_MAYMOVE))
		errno = ENOMEM;
	else if (flags & ~MREMAP_MAYMOVE ||
		 ((result = remap_as_one(&in_place, old)) == -1 && errno == ENOMEM && flags)) {
		errno = saved;
		before_unmap(old);
		result = remap_as_one(call, old);
	}
	QUIETLY(changes_after_private_use(old));
	return result;
}

static long remap(const struct libc_call *call, struct range old)
{
	int flags = (int)call->arguments[3];
	struct range new =
		range_at(call->arguments[flags & MREMAP_FIXED ? 4 : 0], call->arguments[2]);

	if (range_is_empty(old) || range_is_empty(new))
		return libc_call_make(call);
	if (!(flags & ~MREMAP_MAYMOVE) && new.end <= old.end)
		return unmap(call, (struct range){ new.end, old.end });

	bool replaces = flags & MREMAP_FIXED && before_unmap(new);
	long result =
		claims_concern(old) ? remap_registered(call, old, flags) : remap_as_one(call, old);

	after_unmap(new, replaces);
	return result;
}

static struct range freed_by_brk(long end)
{
	if (!end || !claims_are_started())
		return (struct range){ 0 };
	return (struct range){ align_up((uint64_t)end, os_page_size()),
			       align_up((uint64_t)sys_call(SYS_brk, 0), os_page_size()) };
}

static struct range freed_by_sbrk(long change)
{
	return change < 0 ? freed_by_brk(sys_call(SYS_brk, 0) + change) : (struct range){ 0 };
}

static struct range replaced_by_shmat(const long *arguments)
{
	struct shmid_ds segment = { 0 };

	if (arguments[2] & SHM_REMAP)
		sys_call(SYS_shmctl, arguments[0], IPC_STAT, &segment);
	return range_at((long)align_down((uint64_t)arguments[1], os_page_size()),
			(long)segment.shm_segsz);
}

/* mprotect can have cut the segment into several mappings. */
static struct range freed_by_shmdt(long address)
{
	struct range rest = { (uint64_t)address, UINT64_MAX }, segment = { rest.start, rest.start };

	for (struct vma vma; claims_are_started() && !vma_find(rest, &vma) &&
			     procfs_after(vma.name, "/SYSV") &&
			     vma.start - vma.offset == segment.start;)
		rest.start = segment.end = vma.end;
	return segment;
}

/* Our shared tables are large and sparse, and filling them would take hundreds of MiB. */
static long lock_all(struct libc_call call)
{
	int flags = (int)call.arguments[0];

	if (!process_session->fabric || !(flags & MCL_CURRENT))
		return libc_call_make(&call);
	call.arguments[0] = flags | MCL_ONFAULT;
	if ((int)libc_call_make(&call))
		return -1;
	changes_after_lock_all(!(flags & MCL_ONFAULT));
	if (flags & MCL_FUTURE)
		sys_call(SYS_mlockall, flags & ~MCL_CURRENT);
	return 0;
}

EARLY long libc_call_on_memory(const struct libc_call *call)
{
	const long *arguments = call->arguments;

	switch (call->number) {
	case SYS_mmap:
		if ((arguments[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != MAP_FIXED)
			return libc_call_make(call);
		/* fall through */
	case SYS_munmap:
		return unmap(call, range_at(arguments[0], arguments[1]));
	case SYS_mremap:
		return remap(call, range_at(arguments[0], arguments[1]));
	case SYS_mprotect:
	case SYS_pkey_mprotect:
		return protect(call, range_at(arguments[0], arguments[1]));
	case SYS_madvise:
		return advise(call, range_at(arguments[0], arguments[1]));
	case SYS_brk:
		return unmap(call, freed_by_brk(arguments[0]));
	case SYS_LIBC_SBRK:
		return unmap(call, freed_by_sbrk(arguments[0]));
	case SYS_shmat:
		return unmap(call, replaced_by_shmat(arguments));
	case SYS_shmdt:
		return unmap(call, freed_by_shmdt(arguments[0]));
	case SYS_mlockall:
		return lock_all(*call);
	default:
		return libc_call_make(call);
	}
}
