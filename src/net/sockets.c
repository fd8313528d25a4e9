#include "net/sockets.h"

#include "util/os.h"

#include <sys/socket.h>

int sockets_open(int family, int type, uint32_t ifindex)
{
	int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	if (ifindex && sockets_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)ifindex))
		return sockets_abandon(fd);
	return fd;
}

int sockets_abandon(int fd)
{
	int error = errno;

	os_close(&fd);
	return -error;
}

int sockets_set(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) ? -errno : 0;
}

int sockets_get(int fd, int level, int name)
{
	int value = 0;
	socklen_t size = sizeof(value);

	getsockopt(fd, level, name, &value, &size);
	return value;
}

union ip_address sockets_own_name(int fd)
{
	union ip_address name = { .in6 = { 0 } };
	socklen_t size = sizeof(name);

	getsockname(fd, &name.any, &size);
	return name;
}

int sockets_route(uint32_t ifindex, const union ip_address *destination, union ip_address *source)
{
	int fd = sockets_open(destination->any.sa_family, SOCK_DGRAM, ifindex);

	if (fd < 0)
		return fd;
	if (connect(fd, &destination->any, sizeof(*destination)))
		return sockets_abandon(fd);
	*source = sockets_own_name(fd);
	os_close(&fd);
	return 0;
}

void sockets_refuse_caller(int listener, int *spare_fd)
{
	os_close(spare_fd);
	*spare_fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	os_close(spare_fd);
	*spare_fd = os_open(AT_FDCWD, "/", O_PATH);
}
