/*
 * With more pollers than CPUs, one that spins keeps out the one that it waits for. But a yield to a
 * program that never yields back costs a whole time slice. So a thread yields only on a CPU where
 * another of the fabric's has just been spinning.
 */
#include "hca/idle.h"

#include "hca/hca.h"
#include "ipc/spinners.h"
#include "util/os.h"

#include <sched.h>

#define POLLS_ALONE 256
#define POLLS_IN_COMPANY 16
#define COMPANY_NS (10 * NS_PER_MS)
/* A program that takes longer than this for each poll is at work between them. */
#define SPINNING_NS (4 * NS_PER_US)

THREAD_LOCAL uint32_t idle_polls, idle_next_look = POLLS_ALONE;

static THREAD_LOCAL uint64_t looked_ns, company_until_ns;

static uint64_t own_name(const struct session *session)
{
	return (uintptr_t)&idle_polls ^ (uint64_t)session->id << 48;
}

void idle_ask_for_turns(struct session *session)
{
	spinners_show(session->fabric, own_name(session), os_now_ns());
}

static bool has_company(struct session *session, uint64_t now_ns)
{
	if (now_ns - spinners_show(session->fabric, own_name(session), now_ns) < COMPANY_NS)
		company_until_ns = now_ns + COMPANY_NS;
	return now_ns < company_until_ns;
}

NOINLINE void idle_look_around(struct session *session)
{
	uint64_t now_ns = os_now_ns();
	bool is_spinning = now_ns - looked_ns < idle_polls * SPINNING_NS;

	looked_ns = now_ns;
	idle_polls = 0;
	if (!is_spinning)
		return;
	idle_next_look = has_company(session, now_ns) ? POLLS_IN_COMPANY : POLLS_ALONE;
	if (idle_next_look == POLLS_IN_COMPANY) {
		struct hca *hca = container_of(session, struct hca, session);

		/* Pollers that only yield to each other starve the threads that carry their
		 * packets. */
		if (!hca->network || !hca->network->await_answer(hca))
			sched_yield();
		looked_ns = os_now_ns();
	}
}
