/* Preloaded, it stops the first process after the call that STOP_AFTER names. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pid_t first;

__attribute__((constructor)) static void start(void)
{
	first = getpid();
	unsetenv("LD_PRELOAD");
}

static long stop_after(const char *name, long a, long b, long c, long d)
{
	long result = ((long (*)(long, long, long, long))dlsym(RTLD_NEXT, name))(a, b, c, d);
	const char *wanted = getenv("STOP_AFTER");

	if (getpid() == first && wanted && !strcmp(name, wanted)) {
		first = 0;
		raise(SIGSTOP);
	}
	return result;
}

#define HOOK(name)                                                                      \
	__attribute__((visibility("default"))) long hook_##name(long a, long b, long c, \
								long d) __asm__(#name); \
	long hook_##name(long a, long b, long c, long d)                                \
	{                                                                               \
		return stop_after(#name, a, b, c, d);                                   \
	}

HOOK(socketpair)
HOOK(fork)
HOOK(waitpid)
HOOK(flock)
