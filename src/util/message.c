#include "util/message.h"

#include "util/os.h"

#include <sys/socket.h>

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
};

int message_send(int socket, const void *data, size_t length, const struct message_fds *fds)
{
	struct iovec part = { (void *)data, length };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
	union fd_space space = { .bytes = { 0 } };

	if (fds && fds->count) {
		size_t size = fds->count * sizeof(int);

		space.header.cmsg_len = CMSG_LEN(size);
		space.header.cmsg_level = SOL_SOCKET;
		space.header.cmsg_type = SCM_RIGHTS;
		memcpy(space.bytes + CMSG_LEN(0), fds->fd, size);
		message.msg_control = &space;
		message.msg_controllen = CMSG_SPACE(size);
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

ssize_t message_receive(int socket, void *data, size_t size, struct message_fds *fds)
{
	struct iovec part = { data, size };
	union fd_space space;
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &space,
				  .msg_controllen = sizeof(space) };
	ssize_t length = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));

	fds->count = 0;
	if (length < 0)
		return -errno;
	if (CMSG_FIRSTHDR(&message) && space.header.cmsg_type == SCM_RIGHTS) {
		fds->count = (unsigned)((space.header.cmsg_len - CMSG_LEN(0)) / sizeof(int));
		memcpy(fds->fd, space.bytes + CMSG_LEN(0), fds->count * sizeof(int));
	}
	if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
		message_close_fds(fds);
		return message.msg_flags & MSG_TRUNC ? -EMSGSIZE : -EMFILE;
	}
	return length;
}

int message_take_fd(struct message_fds *fds, unsigned index)
{
	if (index >= fds->count)
		return -1;

	int fd = fds->fd[index];

	fds->fd[index] = -1;
	return fd;
}

void message_close_fds(struct message_fds *fds)
{
	while (fds->count)
		os_close(&fds->fd[--fds->count]);
}
