#include "tools/nic/life.h"

#include "tools/cli/report.h"
#include "util/os.h"

#include <stdarg.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

static int end_fd = -1, parent_fd = -1;

static _Noreturn void await_daemon(pid_t child, int fd)
{
	int status = 0;
	char ready;

	if (TEMP_FAILURE_RETRY(read(fd, &ready, 1)) == 1)
		_exit(EXIT_SUCCESS);
	waitpid(child, &status, 0);
	_exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}

static bool become_daemon(void)
{
	int fds[2];
	pid_t child = pipe2(fds, O_CLOEXEC) ? -1 : fork();

	if (child < 0)
		return false;
	close(fds[!!child]);
	if (child)
		await_daemon(child, fds[0]);
	parent_fd = fds[1];
	return setsid() >= 0 && !chdir("/");
}

bool life_begin(bool is_daemon)
{
	sigset_t endings = os_ending_signals();

	signal(SIGPIPE, SIG_IGN);
	if ((is_daemon && !become_daemon()) || sigprocmask(SIG_BLOCK, &endings, NULL) ||
	    (end_fd = signalfd(-1, &endings, SFD_CLOEXEC)) < 0)
		return fail(false, "cannot start: %s", strerror(errno));
	return true;
}

void life_ready(const char *format, ...)
{
	char line[256], safe[4 * sizeof(line)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	printable(safe, sizeof(safe), line, sizeof(line));
	printf("%s (process %d)\n", safe, getpid());
	fflush(stdout);
	if (parent_fd < 0)
		return;

	int null = os_open(AT_FDCWD, "/dev/null", O_RDWR);

	for (int fd = 0; null >= 0 && fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	os_close(&null);
	if (write(parent_fd, "", 1) != 1)
		raise(SIGTERM); /* whoever started it has given up */
	os_close(&parent_fd);
}

int life_end_fd(void)
{
	return end_fd;
}
