#include "util/brief_wait.h"

#include "util/os.h"

#define WAIT_NS (150 * NS_PER_US)

/* A program that never yields back keeps the CPU for longer than this. */
#define TIME_SLICE_NS (500 * NS_PER_US)
#define MAX_PAUSE_NS NS_PER_S

static _Atomic uint64_t resume_ns, pause_ns;

/* For twice as long each time that it happens again at once. */
static void pause_waits(uint64_t start_ns, uint64_t end_ns)
{
	uint64_t lost_ns = end_ns - start_ns;
	bool is_again = start_ns < resume_ns + max_u64(lost_ns, pause_ns / 4);

	pause_ns = min_u64(max_u64(is_again ? 2 * pause_ns : 0, lost_ns), MAX_PAUSE_NS);
	resume_ns = end_ns + pause_ns;
}

bool brief_wait_goes_on(struct brief_wait *wait)
{
	uint64_t now_ns = os_now_ns();

	if (!wait->end_ns)
		wait->end_ns = now_ns + WAIT_NS;
	if (now_ns >= wait->end_ns || now_ns < load_relaxed(&resume_ns))
		return false;
	sys_call(SYS_sched_yield);

	uint64_t end_ns = os_now_ns();

	if (end_ns - now_ns >= TIME_SLICE_NS)
		pause_waits(now_ns, end_ns);
	return true;
}

void brief_wait_for_input(int fd)
{
	struct brief_wait wait = { 0 };

	while (!os_becomes_ready(fd, POLLIN, 0) && brief_wait_goes_on(&wait))
		continue;
}
