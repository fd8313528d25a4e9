#include "ipc/control.h"

#include "util/brief_wait.h"
#include "util/mapping.h"
#include "util/os.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

const char *control_version(void)
{
	return SOFTHCA_VERSION "+" SOFTHCA_LAYOUT;
}

void control_address(struct sockaddr_un *address, const char *directory, int directory_fd)
{
	size_t size = sizeof(address->sun_path);

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if ((size_t)snprintf(address->sun_path, size, "%s/" CONTROL_SOCKET_NAME, directory) >= size)
		snprintf(address->sun_path, size, "/proc/self/fd/%d/" CONTROL_SOCKET_NAME,
			 directory_fd);
}

static bool has_directory(const char *directory, bool is_own)
{
	struct stat status;

	return !syscall(SYS_newfstatat, AT_FDCWD, directory, &status, AT_SYMLINK_NOFOLLOW) &&
	       (status.st_uid == geteuid()) == is_own;
}

bool control_owns_directory(const char *directory)
{
	return has_directory(directory, true);
}

bool control_is_anothers(const char *directory)
{
	return has_directory(directory, false);
}

int control_connect(const char *directory)
{
	struct timeval patience = { .tv_sec = CONTROL_PATIENCE_S };
	struct sockaddr_un address;
	struct ucred manager;
	socklen_t size = sizeof(manager);
	SCOPED(os_close)
	int directory_fd = control_owns_directory(directory)
				   ? os_open(AT_FDCWD, directory, O_PATH | O_DIRECTORY)
				   : -ENOENT;

	if (directory_fd < 0)
		return directory_fd;
	control_address(&address, directory, directory_fd);

	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	int ret = fd;

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) ||
	    TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &manager, &size))
		ret = errno == EAGAIN ? -ETIMEDOUT : -errno;
	else if (manager.uid != geteuid())
		ret = -ECONNREFUSED;
	if (ret < 0)
		os_close(&fd);
	return ret;
}

void control_set_data(struct control_message *message, const void *data, size_t length)
{
	message->length = (uint32_t)min_u64(length, sizeof(message->data));
	memcpy(message->data, data, message->length);
}

int control_send(int socket, const struct control_message *message, const struct message_fds *fds)
{
	return message_send(socket, message, CONTROL_HEADER_BYTES + message->length, fds);
}

int control_receive(int socket, struct control_message *message, struct message_fds *fds)
{
	ssize_t length = message_receive(socket, message, sizeof(*message), fds);

	if (length >= (ssize_t)CONTROL_HEADER_BYTES &&
	    (size_t)length - CONTROL_HEADER_BYTES == message->length)
		return 0;
	message_close_fds(fds);
	if (length == 0)
		return -ECONNRESET;
	return length > 0 || length == -EMSGSIZE ? -EPROTO : (int)length;
}

int control_call(int socket, struct control_message *message, const struct message_fds *give,
		 struct message_fds *take)
{
	struct message_fds received = { 0 };
	int ret = control_send(socket, message, give);

	if (!ret && control_is_connecting(message->code))
		brief_wait_for_input(socket);
	if (!ret)
		ret = control_receive(socket, message, &received);
	/* A late reply would pass for that of the next request. */
	if (ret == -EAGAIN)
		shutdown(socket, SHUT_RDWR);
	if (ret == -EMFILE)
		*message = (struct control_message){ ret, .words = { message->words[0],
								     message->words[1] } };
	else if (ret)
		*message = (struct control_message){ .code = ret == -EPIPE    ? -ECONNRESET
							     : ret == -EAGAIN ? -ETIMEDOUT
									      : ret };
	if (message->code || !take)
		message_close_fds(&received);
	if (take)
		*take = received;
	return message->code;
}

int control_hello(int socket, struct control_message *reply, struct fabric **fabric)
{
	struct message_fds fds;

	*reply = (struct control_message){ .code = CONTROL_HELLO };
	control_set_data(reply, control_version(), strlen(control_version()));

	int ret = control_call(socket, reply, NULL, &fds);

	/* A manager that cannot start leaves its reason, and does not wait for the request. */
	if (ret == -ECONNRESET && !control_receive(socket, reply, &fds) && reply->code)
		ret = reply->code;
	reply->data[min_u64(reply->length, sizeof(reply->data) - 1)] = '\0';
	if (ret)
		return ret;
	if (fds.count != 1)
		ret = -EPROTO;
	else if (!(*fabric = mapping_create_shared(fds.fd[0], 0, sizeof(**fabric))))
		ret = -ENOMEM;
	message_close_fds(&fds);
	return ret;
}
