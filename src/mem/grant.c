#include "mem/grant.h"

#include "mem/pages_session.h"
#include "util/os.h"

#include <sys/prctl.h>

/* A program that registers for each transfer should not pay for a grant each time. */
#define IDLE_NS (100 * NS_PER_MS)

static _Atomic unsigned long programs_tracer;
static uint32_t count;
static bool has_lent;
static uint64_t idle_since_ns;

static bool is_granted(void)
{
	return grant_is_on(pages_session->arena.header->grant);
}

static void name_tracer(unsigned long tracer)
{
	sys_call(SYS_prctl, PR_SET_PTRACER, tracer, 0, 0, 0);
}

/* From this scope on, Yama lets no ordinary process open another's memory, whatever that says. */
static bool must_open_memory_itself(void)
{
	char scope[4];

	return os_read_text(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", scope, sizeof(scope)) >
		       0 &&
	       scope[0] >= '2';
}

static void lend_memory(void)
{
	struct control_message message = { .code = CONTROL_MEMORY_LEND };
	struct message_fds fds = { 1, { os_open(AT_FDCWD, "/proc/thread-self/mem", O_RDWR) } };

	has_lent = fds.fd[0] >= 0 && !session_call(pages_session, &message, &fds, NULL);
	os_close(&fds.fd[0]);
}

static void set(bool wanted)
{
	if (wanted == is_granted())
		return;
	name_tracer(wanted ? PR_SET_PTRACER_ANY : programs_tracer);
	if (wanted && must_open_memory_itself())
		lend_memory();
	pages_session->arena.header->grant++;
	if (!wanted && (has_lent || pages_session->arena.header->memory_fds_lent))
		session_call(pages_session, CONTROL_REQUEST(CONTROL_RECALL, .extent_id = 0), NULL,
			     NULL);
}

void grant_reset(void)
{
	count = 0;
}

uint64_t grant_count(int claims)
{
	count += (uint32_t)claims;
	if (count) {
		set(!pages_session->has_other_user);
		return NEVER;
	}
	idle_since_ns = os_now_ns();
	return idle_since_ns + IDLE_NS;
}

uint64_t grant_serve(void)
{
	if (count || !is_granted())
		return NEVER;
	if (os_now_ns() < idle_since_ns + IDLE_NS)
		return idle_since_ns + IDLE_NS;
	set(false);
	return NEVER;
}

void grant_admit_helper(bool admits)
{
	if (!is_granted() && programs_tracer != PR_SET_PTRACER_ANY)
		name_tracer(admits ? (unsigned long)sys_call(SYS_getpid) : programs_tracer);
}

void grant_note_tracer(unsigned long tracer)
{
	programs_tracer = tracer;
}

void grant_name_tracer(void)
{
	name_tracer(is_granted() ? PR_SET_PTRACER_ANY : programs_tracer);
}

void grant_follow_user(void)
{
	set(count && !pages_session->has_other_user);
}
