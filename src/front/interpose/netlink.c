/*
 * RDMA netlink. iproute2's `rdma`, which uses libmnl, and UCX get the manager's answers. The stock
 * libraries are refused, and then read sysfs, where they find our adapters and not the host's.
 */
#include "front/export.h"
#include "front/interpose/symbols.h"

#include "front/process.h"
#include "util/owned.h"

#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each of them has one such socket at a time. */
static THREAD_LOCAL struct {
	int fd, replies;
	ino_t inode;
	off_t read;
} line = { -1, -1 };

static ino_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_ino;
}

static bool is_line(int fd)
{
	return fd == line.fd && inode_of(fd) == line.inode;
}

static ssize_t ask(const struct iovec *parts, size_t count)
{
	struct control_message message = { .code = CONTROL_NETLINK };
	struct message_fds fds;

	for (size_t i = 0; i < count; message.length += (uint32_t)parts[i++].iov_len) {
		if (parts[i].iov_len > sizeof(message.data) - message.length)
			return as_status(-EMSGSIZE);
		memcpy(message.data + message.length, parts[i].iov_base, parts[i].iov_len);
	}

	ssize_t length = message.length;
	int ret = LOCKED(session_connect(process_session));

	if (ret || (ret = session_call(process_session, &message, NULL, &fds)))
		return as_status(ret);
	os_close(&line.replies);
	line.replies = owned_hide_for_children(fds.fd[0]);
	line.read = 0;
	return length;
}

static ssize_t next_reply(void *buffer, size_t size, int flags)
{
	struct nlmsghdr header;

	if (pread(line.replies, &header, sizeof(header), line.read) != sizeof(header))
		return as_status(-EAGAIN);

	ssize_t length = pread(line.replies, buffer, min_u64(size, header.nlmsg_len), line.read);

	line.read += flags & MSG_PEEK ? 0 : header.nlmsg_len;
	return flags & MSG_TRUNC ? header.nlmsg_len : length;
}

static ssize_t hook_sendto(int fd, const void *data, size_t length, int flags,
			   const struct sockaddr *to, socklen_t to_length)
{
	return is_line(fd) ? ask(&(struct iovec){ (void *)data, length }, 1)
			   : sendto(fd, data, length, flags, to, to_length);
}

static ssize_t hook_sendmsg(int fd, const struct msghdr *message, int flags)
{
	return is_line(fd) ? ask(message->msg_iov, message->msg_iovlen)
			   : sendmsg(fd, message, flags);
}

static ssize_t hook_recv(int fd, void *buffer, size_t size, int flags)
{
	return is_line(fd) ? next_reply(buffer, size, flags) : recv(fd, buffer, size, flags);
}

static ssize_t hook_recvmsg(int fd, struct msghdr *message, int flags)
{
	if (!is_line(fd))
		return recvmsg(fd, message, flags);
	if (message->msg_name)
		*(struct sockaddr_nl *)message->msg_name = (struct sockaddr_nl){ AF_NETLINK };
	message->msg_flags = 0;
	return next_reply(message->msg_iov->iov_base, message->msg_iov->iov_len, flags);
}

static int hook_close(int fd)
{
	if (is_line(fd))
		os_close(&line.replies);
	return close(fd);
}

/* Returns a name that the library defines. */
static const char *served_library(const void *caller)
{
	static const char *const marks[] = { "mnl_socket_open", "ucs_status_string" };

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
		if (symbols_is_beside(caller, marks[i]))
			return marks[i];
	return NULL;
}

EXPORT int hook_socket(int domain, int type, int protocol) __asm__("socket");

int hook_socket(int domain, int type, int protocol)
{
	static const struct symbol_patch patches[] = {
		{ "sendto", (void *)hook_sendto }, { "sendmsg", (void *)hook_sendmsg },
		{ "recv", (void *)hook_recv },	   { "recvmsg", (void *)hook_recvmsg },
		{ "close", (void *)hook_close },
	};
	__typeof__(&hook_socket) next = NEXT(__typeof__(&hook_socket), "socket");

	if (domain != AF_NETLINK || protocol != NETLINK_RDMA || !session_directory())
		return next(domain, type, protocol);

	const char *library = served_library(__builtin_return_address(0));

	if (!library)
		return as_status(-EPROTONOSUPPORT);

	/* This kind needs no privilege, and can be bound as the real one would be. */
	int fd = next(domain, type, NETLINK_USERSOCK);

	if (fd >= 0) {
		line.fd = fd;
		line.inode = inode_of(fd);
		scoped_hca_lock(&process_hca);
		symbols_patch(library, patches, ARRAY_SIZE(patches));
	}
	return fd;
}
