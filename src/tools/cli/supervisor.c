#include "tools/cli/supervisor.h"

#include "tools/cli/report.h"
#include "util/os.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

/* The terminal's signals have reached the child by themselves. */
static int await(pid_t child, const sigset_t *signals)
{
	int status;

	while (!waitpid(child, &status, WNOHANG)) {
		siginfo_t info;

		if (sigwaitinfo(signals, &info) > 0 && info.si_signo != SIGCHLD &&
		    info.si_code <= SI_USER && info.si_pid != child)
			kill(child, info.si_signo);
	}
	return status;
}

bool supervisor_fork_lasting(int *status)
{
	sigset_t signals, saved;
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);

	sigfillset(&signals);
	sigdelset(&signals, SIGTSTP);
	sigdelset(&signals, SIGTTIN);
	sigdelset(&signals, SIGTTOU);
	sigprocmask(SIG_BLOCK, &signals, &saved);

	pid_t child = fork();

	if (child) {
		*status = child > 0 ? await(child, &signals)
				    : fail(W_EXITCODE(EXIT_OURS, 0), "cannot fork: %s",
					   strerror(errno));
		return false;
	}

	signal(SIGCHLD, on_child);
	sigprocmask(SIG_SETMASK, &saved, NULL);
	return true;
}

bool supervisor_fork(int *status)
{
	pid_t parent = getpid();

	if (!supervisor_fork_lasting(status))
		return false;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_OURS);
	return true;
}

bool supervisor_pause(void)
{
	sigset_t endings;

	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	return sigtimedwait(&endings, NULL, &(struct timespec){ 0, 50 * NS_PER_MS }) < 0;
}

int supervisor_imitate(int status)
{
	sigset_t one;

	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&one);
	sigaddset(&one, WTERMSIG(status));
	raise(WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &one, NULL);
	return 128 + WTERMSIG(status);
}
