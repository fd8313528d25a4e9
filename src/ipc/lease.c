#include "ipc/lease.h"

#include "ipc/control.h"
#include "util/os.h"

#include <sys/socket.h>
#include <sys/un.h>

/* Above the descriptors that shell scripts redirect, and where it is quickly found. */
#define FIRST_FD 100
#define END_FD 356

static _Atomic int latest = -1; /* that this process has made */

/* A lease is known by its abstract address, which begins like this. Returns the length. */
static size_t name_for(const char *directory, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){ AF_UNIX };
	return 1 + (size_t)snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1,
				    "softhca-%" PRIx64 "-", hash_text(HASH_START, directory));
}

int lease_create(int socket, const char *directory, int flags)
{
	int command = flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD;
	struct sockaddr_un name;
	size_t length = name_for(directory, &name);

	length += (size_t)snprintf(name.sun_path + length, sizeof(name.sun_path) - length,
				   "%" PRIx64, os_random());
	/* Without its name it still keeps the fabric up. */
	sys_call(SYS_bind, socket, &name, offsetof(struct sockaddr_un, sun_path) + length);
	latest = (int)sys_call(SYS_fcntl, socket, command, FIRST_FD);
	if (latest < 0)
		latest = (int)sys_call(SYS_fcntl, socket, command, STDERR_FILENO + 1);
	return latest;
}

static bool is_lease(int fd, const struct sockaddr_un *wanted, size_t length)
{
	struct sockaddr_un name = { 0 };
	socklen_t size = sizeof(name);

	return !sys_call(SYS_getsockname, fd, &name, &size) &&
	       !memcmp(name.sun_path, wanted->sun_path, length);
}

int lease_find(const char *directory)
{
	struct sockaddr_un wanted;
	size_t length = name_for(directory, &wanted);

	if (is_lease(latest, &wanted, length))
		return latest;
	for (int fd = FIRST_FD; fd < END_FD; fd++)
		if (is_lease(fd, &wanted, length))
			return fd;
	return -ENOENT;
}

int lease_connect(const char *directory)
{
	int fd = control_connect(directory), pair[2];
	int lease = fd == -ENOENT && control_is_anothers(directory) ? lease_find(directory) : -1;

	if (lease < 0)
		return fd;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		return -errno;

	int ret = control_send(lease, &(struct control_message){ .code = CONTROL_CONNECT },
			       &(struct message_fds){ 1, { pair[1] } });

	os_close(&pair[1]);
	if (!ret)
		return pair[0];
	os_close(&pair[0]);
	return ret == -EPIPE ? -ECONNREFUSED : ret;
}
