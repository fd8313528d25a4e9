#include "front/interpose/mad_device.h"

#include "abi/umad.h"
#include "front/export.h"
#include "front/interpose/symbols.h"
#include "front/process.h"
#include "manager/ib/agents.h"
#include "util/descriptors.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define ISSM_RETRY_NS (20 * NS_PER_MS)

struct mad_file {
	uint32_t id;
	_Atomic uint32_t agents, with_rmpp; /* a bit for each */
	pthread_mutex_t reading;
};

static struct descriptors files;

static struct mad_file *look_up(int fd)
{
	return to_pointer(descriptors_get(&files, fd));
}

static int call(struct control_message *message, struct message_fds *fds)
{
	hca_lock(&process_hca);

	int ret = session_connect(process_session);

	hca_unlock(&process_hca);
	return ret ?: session_call(process_session, message, NULL, fds);
}

static int check_send(const struct mad_file *file, const struct ib_user_mad_hdr *header,
		      const uint8_t *mad)
{
	size_t length = header->length - UMAD_HEADER_BYTES;

	if (header->id >= UMAD_MAX_AGENTS || !(file->agents >> header->id & 1))
		return -EIO;
	if (length > MAX_MESSAGE_MAD_BYTES || header->pkey_index >= PKEY_TABLE_SIZE ||
	    (length > MAD_BYTES && !(file->with_rmpp >> header->id & 1 && mad_is_segment(mad))))
		return -EINVAL;
	return 0;
}

static ssize_t hook_write(int fd, const void *data, size_t length)
{
	const struct mad_file *file = look_up(fd);
	const uint8_t *mad = (const uint8_t *)data + UMAD_HEADER_BYTES;
	struct ib_user_mad_hdr header;

	if (!file)
		return write(fd, data, length);
	if (length < UMAD_HEADER_BYTES + RMPP_PAYLOAD || length > UINT32_MAX)
		return as_status(-EINVAL);
	memcpy(&header, data, sizeof(header));
	header.length = (uint32_t)length;

	int ret = check_send(file, &header, mad);

	while (!ret && (ret = umad_put(fd, &header, mad)) == -EAGAIN)
		ret = poll(&(struct pollfd){ fd, POLLOUT }, 1, -1) < 0 && errno != EINTR ? -errno
											 : 0;
	return ret ? as_status(ret == -EPIPE ? -EIO : ret) : (ssize_t)length;
}

/* As in Linux, a buffer that is too short gets the start of the message, which stays queued. */
static ssize_t take(int fd, struct ib_user_mad_hdr *message, size_t size)
{
	ssize_t length = recv(fd, message, size, MSG_PEEK | MSG_DONTWAIT);
	struct message_fds fds;

	if (length < (ssize_t)UMAD_HEADER_BYTES)
		return length < 0 ? -errno : -EIO;
	if (message->length > size)
		return size < UMAD_HEADER_BYTES + MAD_BYTES ? -EINVAL : -ENOSPC;
	if ((length = message_receive(fd, message, size, &fds)) < 0)
		return length;
	length = umad_take_rest(fds.count ? fds.fd[0] : -1, message) ? -EIO
								     : (ssize_t)message->length;
	message_close_fds(&fds);
	return length;
}

static ssize_t hook_read(int fd, void *data, size_t size)
{
	struct mad_file *file = look_up(fd);
	int cancellation;

	if (!file)
		return read(fd, data, size);
	if (size < UMAD_HEADER_BYTES)
		return as_status(-EINVAL);
	for (;;) {
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
		pthread_mutex_lock(&file->reading);

		ssize_t length = take(fd, data, size);

		pthread_mutex_unlock(&file->reading);
		pthread_setcancelstate(cancellation, NULL);
		if (length != -EAGAIN || fcntl(fd, F_GETFL) & O_NONBLOCK)
			return length < 0 ? as_status((int)length) : length;
		if (poll(&(struct pollfd){ fd, POLLIN }, 1, -1) < 0)
			return -1;
	}
}

static int add_agent(struct mad_file *file, struct ib_user_mad_reg_req2 *request)
{
	struct control_message message = { CONTROL_MAD_ADD, .mad.file = file->id };

	if (request->flags & ~(uint32_t)IB_USER_MAD_USER_RMPP) {
		request->flags = IB_USER_MAD_USER_RMPP;
		return -EINVAL;
	}
	control_set_data(&message, request, sizeof(*request));

	int ret = call(&message, NULL);

	if (ret)
		return ret;
	request->id = message.mad.agent;
	if (request->rmpp_version && !request->flags)
		file->with_rmpp |= 1U << request->id;
	file->agents |= 1U << request->id;
	return 0;
}

static int add_old_agent(struct mad_file *file, struct ib_user_mad_reg_req *old)
{
	struct ib_user_mad_reg_req2 request = {
		.qpn = old->qpn,
		.mgmt_class = old->mgmt_class,
		.mgmt_class_version = old->mgmt_class_version,
		.oui = field_get(old->oui, FIELD(0, 24)),
		.rmpp_version = old->rmpp_version,
	};

	memcpy(request.method_mask, old->method_mask, sizeof(request.method_mask));

	int ret = add_agent(file, &request);

	old->id = request.id;
	return ret;
}

static int remove_agent(struct mad_file *file, uint32_t id)
{
	int ret = call(CONTROL_REQUEST(CONTROL_MAD_REMOVE, .mad = { file->id, id }), NULL);

	if (!ret) {
		file->agents &= ~(1U << id);
		file->with_rmpp &= ~(1U << id);
	}
	return ret;
}

static int hook_ioctl(int fd, unsigned long command, void *argument)
{
	struct mad_file *file = look_up(fd);

	if (!file)
		return ioctl(fd, command, argument);
	switch ((unsigned)command) {
	case IB_USER_MAD_ENABLE_PKEY:
		return 0;
	case IB_USER_MAD_REGISTER_AGENT:
		return as_status(add_old_agent(file, argument));
	case IB_USER_MAD_REGISTER_AGENT2:
		return as_status(add_agent(file, argument));
	case IB_USER_MAD_UNREGISTER_AGENT:
		return as_status(remove_agent(file, *(uint32_t *)argument));
	default:
		return as_status(-ENOTTY);
	}
}

static int hook_close(int fd)
{
	struct mad_file *file = look_up(fd);

	if (file)
		descriptors_set(&files, fd, 0);
	free(file);
	return close(fd);
}

static int remember(int fd, uint32_t id)
{
	static const struct symbol_patch patches[] = {
		{ "read", (void *)hook_read },	 { "__read_chk", (void *)hook_read },
		{ "write", (void *)hook_write }, { "ioctl", (void *)hook_ioctl },
		{ "close", (void *)hook_close },
	};
	struct mad_file *file = malloc(sizeof(*file)), *stale = look_up(fd);

	if (!file)
		return -ENOMEM;
	*file = (struct mad_file){ id, .reading = PTHREAD_MUTEX_INITIALIZER };
	hca_lock(&process_hca);
	symbols_patch("umad_open_port", patches, ARRAY_SIZE(patches));

	int ret = descriptors_set(&files, fd, (uintptr_t)file);

	hca_unlock(&process_hca);
	free(ret ? file : stale);
	return ret;
}

static int open_port(uint32_t number, bool is_issm, int flags)
{
	hca_lock(&process_hca);

	int ret = session_connect(process_session);

	hca_unlock(&process_hca);
	if (ret || !process_session->subnet)
		return ret == -EMFILE || ret == -ENFILE || ret == -ENOMEM ? ret : -ENOENT;

	uint32_t ports =
		process_session->fabric->devices[process_session->devices.first].port_count;
	struct control_message message;
	struct message_fds fds;

	if (number >= process_session->devices.count * ports)
		return -ENOENT;
	/* One subnet manager has a port at a time, and the next waits. */
	do
		message = (struct control_message){
			CONTROL_MAD_OPEN,
			.mad_open = { port_id(process_session->devices.first + number / ports,
					      number % ports + 1),
				      is_issm }
		};
	while ((ret = call(&message, &fds)) == -EAGAIN && !(flags & O_NONBLOCK) &&
	       (os_sleep_ns(ISSM_RETRY_NS), true));
	if (ret)
		return ret;
	if (!is_issm && (ret = remember(fds.fd[0], message.mad.file))) {
		message_close_fds(&fds);
		return ret;
	}
	fcntl(fds.fd[0], F_SETFL, flags & O_NONBLOCK);
	fcntl(fds.fd[0], F_SETFD, flags & O_CLOEXEC ? FD_CLOEXEC : 0);
	return fds.fd[0];
}

int mad_device_open(uint32_t number, bool is_issm, int flags)
{
	int fd = open_port(number, is_issm, flags);

	return fd < 0 ? as_status(fd) : fd;
}
