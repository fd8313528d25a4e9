#include "mem/memlock.h"

#include "ipc/explain.h"
#include "util/os.h"

#include <linux/capability.h>
#include <sys/resource.h>

/* The inode of the first user namespace, in which alone a capability counts for this. */
#define FIRST_USER_NAMESPACE 0xeffffffdU

#define TOO_MUCH "regions would pin %" PRIu64 " KiB, and 'ulimit -l' is %" PRIu64

static uint64_t pinned_bytes;
static bool has_warned;

/* Regions that overlap each count. */
int64_t memlock_charge(uint64_t address, uint64_t length, uint32_t access)
{
	if (!(debug_settings.limits_pinning || debug_has_check(CHECK_MEMLOCK)) || !length ||
	    access & IBV_ACCESS_ON_DEMAND)
		return 0;

	uint64_t page = os_page_size();
	uint64_t bytes = min_u64(align_up(address % page + length, page), INT64_MAX / 2);
	struct rlimit limit = { RLIM_INFINITY };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (pinned_bytes + bytes > limit.rlim_cur &&
	    !(os_has_capability(CAP_IPC_LOCK) && os_namespace("user") == FIRST_USER_NAMESPACE)) {
		uint64_t kib = (pinned_bytes + bytes) / KIB, limit_kib = limit.rlim_cur / KIB;

		if (debug_settings.limits_pinning)
			return refuse(limit.rlim_cur ? -ENOMEM : -EPERM, TOO_MUCH, kib, limit_kib);
		/* It is the host's mistake and not the program's, and so is no finding. */
		if (!has_warned)
			print_line("softhca: warning 'memlock': " TOO_MUCH
				   ", so ibv_reg_mr would fail on hardware",
				   kib, limit_kib);
		has_warned = true;
	}
	pinned_bytes += bytes;
	return (int64_t)bytes;
}

void memlock_refund(uint64_t bytes)
{
	pinned_bytes -= bytes;
}

void memlock_reset(void)
{
	pinned_bytes = 0;
}
