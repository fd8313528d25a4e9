#include "util/os.h"

#include "util/owned.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* Older kernels' header defines this again. */
#define sched_param kernel_sched_param
#include <linux/sched/types.h>
#undef sched_param

static uint64_t read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t os_now_ns(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

uint64_t os_wall_ns(void)
{
	return read_clock(CLOCK_REALTIME);
}

void os_sleep_ns(uint64_t duration_ns)
{
	struct timespec duration = { (time_t)(duration_ns / NS_PER_S),
				     (long)(duration_ns % NS_PER_S) };

	sys_call(SYS_nanosleep, &duration, NULL);
}

uint64_t os_random(void)
{
	uint64_t value = 0;

	if (sys_call(SYS_getrandom, &value, sizeof(value), GRND_NONBLOCK) != sizeof(value))
		value = os_now_ns() * 0x9e3779b97f4a7c15ULL;
	return value;
}

uint64_t os_namespace(const char *kind)
{
	struct stat status;
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/ns/%s", kind);
	return stat(path, &status) ? 0 : status.st_ino;
}

int os_open(int directory, const char *path, int flags)
{
	return (int)sys_call(SYS_openat, directory, path, flags | O_CLOEXEC, 0600);
}

void os_close(int *fd)
{
	owned_discard(*fd);
	*fd = -1;
}

void os_signal(int event_fd)
{
	uint64_t one = 1;

	sys_call(SYS_write, event_fd, &one, sizeof(one));
}

ssize_t os_read_text(int directory, const char *path, char *text, size_t size)
{
	SCOPED(os_close) int fd = os_open(directory, path, O_RDONLY);

	text[0] = '\0';
	if (fd < 0)
		return fd;

	ssize_t length = sys_call(SYS_read, fd, text, size - 1);

	if (length >= 0)
		text[length] = '\0';
	return length;
}

bool os_may_write_up_to(uint64_t offset)
{
	struct rlimit file_size = { RLIM_INFINITY };

	sys_call(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &file_size);
	return file_size.rlim_cur >= offset;
}

int os_create_shared(const char *name, uint64_t size)
{
	if (!os_may_write_up_to(size))
		return -EFBIG;

	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && !syscall(SYS_ftruncate, fd, size) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		return fd;

	int ret = -errno;

	os_close(&fd);
	return ret;
}

static long poll_for(struct pollfd *fds, nfds_t count, uint64_t duration_ns)
{
	struct timespec left = { (time_t)(duration_ns / NS_PER_S), (long)(duration_ns % NS_PER_S) };

	return sys_call(SYS_ppoll, fds, count, duration_ns == NEVER ? NULL : &left, NULL, 0);
}

bool os_becomes_ready(int fd, short events, uint64_t within_ns)
{
	return poll_for(&(struct pollfd){ fd, events }, 1, within_ns) == 1;
}

void os_poll_until(struct pollfd *fds, nfds_t count, uint64_t deadline_ns)
{
	poll_for(fds, count,
		 deadline_ns == NEVER ? NEVER : deadline_ns - min_u64(deadline_ns, os_now_ns()));
}

void os_ask_for_short_slices(void)
{
	struct sched_attr attributes = { 0 };

	if (sys_call(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) ||
	    attributes.sched_policy != SCHED_OTHER)
		return;
	attributes.sched_runtime = 100 * NS_PER_US;
	sys_call(SYS_sched_setattr, 0, &attributes, 0);
}

bool os_has_capability(unsigned capability)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	sys_call(SYS_capget, (long)&header, (long)sets);
	return sets[CAP_TO_INDEX(capability)].effective >> capability % 32 & 1;
}

sigset_t os_ending_signals(void)
{
	sigset_t endings;

	sigemptyset(&endings);
	sigaddset(&endings, SIGTERM);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGHUP);
	return endings;
}
