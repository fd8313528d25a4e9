/* Doorbells trap, and a program cannot tell. */
#include "direct.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

static struct link link_to_self;
static struct direct direct;
static char *guarded;
static volatile sig_atomic_t faults, was_blocked;

static void open_link(void)
{
	link_to_self = link_create((struct shape){ 0 });
	link_connect_to(&link_to_self, &link_to_self.own);
	direct = direct_open(&link_to_self);
	guarded = new_pages(PAGE);
	assert_int_equal(mprotect(guarded, PAGE, PROT_NONE), 0);
}

static bool blocks_faults(void)
{
	sigset_t mask;

	return !pthread_sigmask(SIG_BLOCK, NULL, &mask) && sigismember(&mask, SIGSEGV);
}

static void unguard(int number, siginfo_t *info, void *context)
{
	(void)number, (void)context;
	faults += info->si_addr == guarded ? 1 : 100;
	was_blocked = blocks_faults();
	mprotect(guarded, PAGE, PROT_READ | PROT_WRITE);
}

SOLO_TEST(signals_reach_the_programs_handler_and_doorbells_do_not)
{
	struct sigaction action = { .sa_sigaction = unguard, .sa_flags = SA_SIGINFO | SA_ONSTACK },
			 shown;

	open_link();
	assert_int_equal(sigaltstack(&(stack_t){ new_pages(16 * KIB), 0, 16 * KIB }, NULL), 0);
	assert_int_equal(sigaction(SIGSEGV, &action, NULL), 0);
	direct_send_to_self(&direct, &link_to_self);
	*(volatile char *)guarded = 1;
	assert_true(faults == 1 && was_blocked && !blocks_faults());
	assert_int_equal(sigaction(SIGSEGV, NULL, &shown), 0);
	assert_true(shown.sa_sigaction == unguard && shown.sa_flags & SA_ONSTACK);
	assert_true(signal(SIGSEGV, SIG_DFL) == shown.sa_handler);
	direct_send_to_self(&direct, &link_to_self);
}

static void *send_while_blocked(void *unused)
{
	assert_true(blocks_faults());
	direct_send_to_self(&direct, &link_to_self);
	assert_true(blocks_faults());
	return unused;
}

SOLO_TEST(signals_may_all_be_blocked_in_a_thread_that_rings)
{
	pthread_t thread;
	sigset_t all;

	open_link();
	sigfillset(&all);
	assert_int_equal(pthread_sigmask(SIG_SETMASK, &all, NULL), 0);
	assert_true(!pthread_create(&thread, NULL, send_while_blocked, NULL) &&
		    !pthread_join(thread, NULL));
}

SOLO_TEST(signals_still_end_a_program_that_faults)
{
	for (int turn = 0; turn < 2; turn++) {
		pid_t child = fork();
		int status;

		if (!child) {
			setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
			signal(SIGSEGV, SIG_DFL);
			open_link();
			direct_send_to_self(&direct, &link_to_self);
			if (turn)
				kill(getpid(), SIGSEGV);
			else
				*(volatile char *)guarded = 1;
			_exit(0);
		}
		assert_int_equal(waitpid(child, &status, 0), child);
		assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
	}
}
