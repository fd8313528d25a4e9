#include "util/guard.h"

#include <linux/rseq.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#define SIGNATURE 0x53053053
#else
#define SIGNATURE 0xd428bc00
#endif

/* glibc registers an area for each thread from version 2.35 on, with the signature above. */
extern const ptrdiff_t glibc_rseq_offset __asm__("__rseq_offset") __attribute__((weak));
extern const unsigned int glibc_rseq_size __asm__("__rseq_size") __attribute__((weak));

static THREAD_LOCAL struct rseq own_area = { .cpu_id = (uint32_t)RSEQ_CPU_ID_UNINITIALIZED };

static bool registered(const volatile struct rseq *area)
{
	return (int32_t)area->cpu_id >= 0;
}

ptrdiff_t guard_area_offset(void)
{
	if (&glibc_rseq_size && glibc_rseq_size)
		return glibc_rseq_offset;
	return (char *)&own_area - (char *)__builtin_thread_pointer();
}

bool guard_init(struct guard *guard)
{
	struct rseq *area =
		(struct rseq *)((char *)__builtin_thread_pointer() + guard_area_offset());

	if (area == &own_area && !registered(area))
		syscall(SYS_rseq, area, 32, 0, SIGNATURE);

	guard->descriptor_slot = &area->rseq_cs;
	return registered(area);
}
