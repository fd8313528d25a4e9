/* The two processes, their meetings and their output. */
#include "sequences.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct card own, peer;
bool is_a;

static int to_other;

void say(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	printf("  %c: ", is_a ? 'a' : 'b');
	vprintf(format, arguments);
	putchar('\n');
	va_end(arguments);
}

void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fflush(stdout);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	_exit(1);
}

const char *errno_name(int error)
{
	return error ? strerrorname_np(abs(error)) : "ok"; /* siw negates it */
}

void lockstep_start(void)
{
	static char buffer[1 << 16];
	int sockets[2];

	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	must(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));

	pid_t child = fork();

	must(child >= 0);
	is_a = child;
	if (!is_a)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	to_other = sockets[is_a];
	close(sockets[!is_a]);
}

int lockstep_end(void)
{
	int status = 0;

	meet();
	must(!is_a || wait(&status) > 0);
	return status != 0;
}

static void hear(void)
{
	require(recv(to_other, &peer, sizeof(peer), 0) == sizeof(peer), "the other side has gone");
}

void meet(void)
{
	if (!is_a)
		hear();
	fflush(stdout);
	must(send(to_other, &own, sizeof(own), MSG_NOSIGNAL) == sizeof(own));
	if (is_a)
		hear();
}

void await_readable(int fd)
{
	require(poll(&(struct pollfd){ fd, POLLIN }, 1, PATIENCE_MS) == 1, "no event came");
}

void keep_waiting(uint64_t *deadline_ms, const char *what)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);

	uint64_t now_ms = (uint64_t)(now.tv_sec * 1000 + now.tv_nsec / 1000000);

	if (!*deadline_ms)
		*deadline_ms = now_ms + PATIENCE_MS;
	require(now_ms < *deadline_ms, "%s did not come", what);
	sched_yield();
}
