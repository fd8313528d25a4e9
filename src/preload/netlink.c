/*
 * RDMA netlink. iproute2's `rdma`, which uses libmnl, gets the manager's answers. Everything else
 * is refused, and the stock libraries then read sysfs, where they find our adapters and not the
 * host's.
 */
#include "preload/symbols.h"
#include "preload/verbs.h"

#include <dlfcn.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The tool has one socket at a time. This is under the adapter lock. */
static struct {
	ino_t socket;
	int replies;
	off_t read;
} line = { .replies = -1 };

static ino_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_ino;
}

static int ask(const void *request, size_t length)
{
	struct control_message message = { .code = CONTROL_NETLINK };
	struct message_fds fds;
	int ret = length > sizeof(message.data) ? -EMSGSIZE : session_connect();

	os_close(&line.replies);
	line.read = 0;
	if (ret)
		return ret;
	control_set_data(&message, request, length);
	ret = session_call(&message, NULL, &fds);
	if (!ret)
		line.replies = fds.fd[0];
	return ret;
}

static ssize_t hook_sendto(int fd, const void *data, size_t length, int flags,
			   const struct sockaddr *to, socklen_t to_length)
{
	if (inode_of(fd) != line.socket)
		return sendto(fd, data, length, flags, to, to_length);
	return as_status(LOCKED(ask(data, length))) ? -1 : (ssize_t)length;
}

static int next_reply(struct iovec buffer)
{
	struct nlmsghdr header;

	if (pread(line.replies, &header, sizeof(header), line.read) != sizeof(header))
		return -EAGAIN;
	if (header.nlmsg_len > buffer.iov_len ||
	    pread(line.replies, buffer.iov_base, header.nlmsg_len, line.read) != header.nlmsg_len)
		return -ENOSPC;
	line.read += header.nlmsg_len;
	return (int)header.nlmsg_len;
}

static ssize_t hook_recvmsg(int fd, struct msghdr *message, int flags)
{
	if (inode_of(fd) != line.socket)
		return recvmsg(fd, message, flags);

	int length = LOCKED(next_reply(*message->msg_iov));

	if (message->msg_name)
		*(struct sockaddr_nl *)message->msg_name = (struct sockaddr_nl){ AF_NETLINK };
	message->msg_flags = 0;
	return length < 0 ? as_status(length) : length;
}

EXPORT int hook_socket(int domain, int type, int protocol) __asm__("socket");

int hook_socket(int domain, int type, int protocol)
{
	static const struct symbol_patch patches[] = { { "sendto", (void *)hook_sendto },
						       { "recvmsg", (void *)hook_recvmsg } };
	__typeof__(&hook_socket) next = NEXT(__typeof__(&hook_socket), "socket");
	Dl_info caller;

	if (domain != AF_NETLINK || protocol != NETLINK_RDMA || !session_directory())
		return next(domain, type, protocol);
	if (!dladdr(__builtin_return_address(0), &caller) || !strstr(caller.dli_fname, "libmnl"))
		return as_status(-EPROTONOSUPPORT);

	/* It needs no privilege, and can be bound as the real one would be. */
	int fd = next(domain, type, NETLINK_USERSOCK);

	if (fd >= 0) {
		line.socket = inode_of(fd);
		symbols_patch("libmnl", patches, ARRAY_SIZE(patches));
	}
	return fd;
}
