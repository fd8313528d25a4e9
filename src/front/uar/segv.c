#include "front/uar/segv.h"

#include "front/export.h"
#include "front/interpose/symbols.h"
#include "util/syscall.h"

#define STAND_IN SIGSTKFLT
/* What the kernel must know of the program's handler before it delivers the signal. */
#define DELIVERY_FLAGS (SA_ONSTACK | SA_RESTART)

typedef int sigaction_function(int number, const struct sigaction *action, struct sigaction *old);
typedef int mask_function(int how, const sigset_t *set, sigset_t *old);

static segv_filter *filter; /* NULL while the signal is the program's alone */
static long owner;	    /* the child of a vfork has the same memory, and its own handlers */

/* Whoever has the lock has all signals blocked. */
static atomic_flag lock;
static struct sigaction programs;

static THREAD_LOCAL bool hides_stand_in; /* the thread has blocked SIGSEGV, and not that */
static THREAD_LOCAL bool is_pending;	 /* it was sent to the thread while it was blocked */

/* ---- Masks ---- */

static uint64_t bit_of(int number)
{
	return 1ULL << (number - 1);
}

/* The kernel's signals are the first word, and no sanitizer sees that changed. */
EARLY static uint64_t *word_of(const sigset_t *set)
{
	return (uint64_t *)set;
}

EARLY static void to_kernel(sigset_t *set)
{
	uint64_t *word = word_of(set);

	*word = (*word & ~bit_of(SIGSEGV)) | (*word & bit_of(SIGSEGV) ? bit_of(STAND_IN) : 0);
}

EARLY static void to_program(sigset_t *set, bool hides)
{
	uint64_t *word = word_of(set);

	if (*word & bit_of(STAND_IN))
		*word = (*word | bit_of(SIGSEGV)) & ~(hides ? bit_of(STAND_IN) : 0);
}

static uint64_t swap_mask(uint64_t mask)
{
	uint64_t old = 0;

	sys_call(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &old, sizeof(mask));
	return old;
}

static void send_again(void)
{
	sys_call(SYS_tgkill, sys_call(SYS_getpid), sys_call(SYS_gettid), SIGSEGV);
}

EARLY static int change_mask(mask_function *change, int how, const sigset_t *set, sigset_t *old)
{
	bool hid = hides_stand_in;
	sigset_t translated;

	if (!filter)
		return change(how, set, old);
	if (set) {
		translated = *set;
		to_kernel(&translated);
		if (how == SIG_SETMASK ||
		    (how == SIG_BLOCK && *word_of(&translated) & bit_of(STAND_IN)))
			hides_stand_in = *word_of(&translated) & ~*word_of(set) & bit_of(STAND_IN);
	}

	int ret = change(how, set ? &translated : NULL, old);

	if (!ret && old)
		to_program(old, hid);
	if (is_pending) {
		is_pending = false;
		send_again();
	}
	return ret;
}

EXPORT EARLY int sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
	return change_mask(NEXT(mask_function *, "sigprocmask"), how, set, old);
}

EXPORT EARLY int pthread_sigmask(int how, const sigset_t *set, sigset_t *old)
{
	return change_mask(NEXT(mask_function *, "pthread_sigmask"), how, set, old);
}

/* A handler that runs meanwhile has that mask too. */
EXPORT int sigsuspend(const sigset_t *set)
{
	sigset_t translated = *set;

	if (filter)
		to_kernel(&translated);
	return NEXT(__typeof__(&sigsuspend), "sigsuspend")(&translated);
}

/* ---- The handler ---- */

/* No sanitizer is to wrap our handler, or to keep it from being set. */
static int set_in_kernel(const struct sigaction *action, struct sigaction *old)
{
	static sigaction_function *set;

	set = set ?: (sigaction_function *)symbols_of_libc("sigaction");
	return set(SIGSEGV, action, old);
}

static void take_lock(void)
{
	while (atomic_flag_test_and_set(&lock))
		sys_call(SYS_sched_yield);
}

static void pass_on(siginfo_t *info, ucontext_t *context)
{
	bool was_sent = info->si_code <= 0,
	     is_blocked = *word_of(&context->uc_sigmask) & bit_of(STAND_IN);

	if (was_sent && is_blocked) {
		is_pending = true;
		return;
	}
	take_lock();

	struct sigaction action = programs;

	if (action.sa_flags & (int)SA_RESETHAND)
		programs.sa_handler = SIG_DFL;
	atomic_flag_clear(&lock);
	if (was_sent && action.sa_handler == SIG_IGN)
		return;
	/* A fault then comes again, and ends the process where it happened. */
	if (is_blocked || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		set_in_kernel(&(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
		if (was_sent || info->si_code == SI_KERNEL)
			send_again();
		return;
	}
	*word_of(&action.sa_mask) |= *word_of(&context->uc_sigmask) |
				     (action.sa_flags & SA_NODEFER ? 0 : bit_of(SIGSEGV));
	to_kernel(&action.sa_mask);
	swap_mask(*word_of(&action.sa_mask));
	if (action.sa_flags & SA_SIGINFO)
		action.sa_sigaction(SIGSEGV, info, context);
	else
		action.sa_handler(SIGSEGV);
	to_kernel(&context->uc_sigmask);
	/* It comes as the handler returns, and the mask with it. */
	if (is_pending) {
		is_pending = false;
		swap_mask(UINT64_MAX);
		send_again();
	}
}

static void on_signal(UNUSED int number, siginfo_t *info, void *context)
{
	if (!filter(info, context))
		pass_on(info, context);
}

/* With the lock. */
static void install(void)
{
	struct sigaction ours = { .sa_sigaction = on_signal,
				  .sa_flags = SA_SIGINFO | (programs.sa_flags & DELIVERY_FLAGS) };

	*word_of(&ours.sa_mask) = UINT64_MAX;
	set_in_kernel(&ours, NULL);
}

void segv_take_back(void)
{
	uint64_t mask = swap_mask(UINT64_MAX);
	struct sigaction current;

	take_lock();
	if (!set_in_kernel(NULL, &current) && current.sa_sigaction != on_signal) {
		programs = current;
		install();
	}
	atomic_flag_clear(&lock);
	/* A mask outlives exec, and libc sets some without us. */
	swap_mask((mask & ~bit_of(SIGSEGV)) | (mask & bit_of(SIGSEGV) ? bit_of(STAND_IN) : 0));
}

void segv_note_fork(void)
{
	owner = sys_call(SYS_getpid);
	atomic_flag_clear(&lock);
}

void segv_start(segv_filter *given)
{
	segv_note_fork();
	filter = given;
	segv_take_back();
}

/* ---- The program's handlers ---- */

static void replace_programs(const struct sigaction *action, struct sigaction *old)
{
	struct sigaction given = action ? *action : (struct sigaction){ 0 };
	uint64_t mask = swap_mask(UINT64_MAX);

	take_lock();

	struct sigaction before = programs;

	if (action) {
		programs = given;
		install();
	}
	atomic_flag_clear(&lock);
	swap_mask(mask);
	if (old)
		*old = before;
}

EXPORT EARLY int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	static _Atomic uint64_t
		hiding; /* the signals whose masks have SIGSEGV, and not its stand-in */
	sigaction_function *next = NEXT(sigaction_function *, "sigaction");
	struct sigaction translated;

	if (!filter || number < 1 || number >= NSIG)
		return next(number, action, old);
	if (number == SIGSEGV && owner == sys_call(SYS_getpid)) {
		replace_programs(action, old);
		return 0;
	}

	bool hid = hiding & bit_of(number);

	if (action) {
		translated = *action;
		to_kernel(&translated.sa_mask);
		if (*word_of(&translated.sa_mask) & ~*word_of(&action->sa_mask))
			hiding |= bit_of(number);
		else
			hiding &= ~bit_of(number);
	}

	int ret = next(number, action ? &translated : NULL, old);

	if (!ret && old)
		to_program(&old->sa_mask, hid);
	return ret;
}

static sighandler_t set_handler(sighandler_t handler, int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags }, old;

	if (!(flags & SA_NODEFER))
		*word_of(&action.sa_mask) = bit_of(SIGSEGV);
	return sigaction(SIGSEGV, &action, &old) ? SIG_ERR : old.sa_handler;
}

EXPORT EARLY sighandler_t signal(int number, sighandler_t handler)
{
	return filter && number == SIGSEGV && handler != SIG_ERR
		       ? set_handler(handler, SA_RESTART)
		       : NEXT(__typeof__(&signal), "signal")(number, handler);
}

/* That is what signal() is in a program that is built for strict ISO C. */
EXPORT sighandler_t signal_once(int number, sighandler_t handler) __asm__("__sysv_signal");

sighandler_t signal_once(int number, sighandler_t handler)
{
	return filter && number == SIGSEGV && handler != SIG_ERR
		       ? set_handler(handler, (int)SA_RESETHAND | SA_NODEFER)
		       : NEXT(__typeof__(&signal), "__sysv_signal")(number, handler);
}
