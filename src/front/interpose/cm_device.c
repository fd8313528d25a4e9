#include "front/interpose/cm_device.h"

#include "diag/hangs.h"
#include "front/export.h"
#include "front/interpose/cm_details.h"
#include "front/interpose/cm_host.h"
#include "front/interpose/cm_orphans.h"
#include "front/interpose/cm_words.h"
#include "front/interpose/symbols.h"
#include "front/process.h"
#include "hca/idle.h"
#include "hca/qpn.h"
#include "transport/iwarp/tcp.h"
#include "util/brief_wait.h"
#include "util/descriptors.h"
#include "util/os.h"
#include "util/owned.h"
#include "util/tokens.h"
#include "util/waiter.h"

#include <sys/stat.h>

/* The epoch of the process that opened it, above its channel ID plus one. */
static struct descriptors channels;

static uint64_t look_up(int fd)
{
	return descriptors_get(&channels, fd);
}

static bool is_own(uint64_t entry)
{
	return entry && entry >> 32 == process_session->epoch;
}

static uint32_t channel_id(uint64_t entry)
{
	return (uint32_t)entry - 1;
}

/* On iWARP the connection moves the queue pair to RTS, so it must have one. */
static int check_qp(const struct rdma_ucm_conn_param *param)
{
	if (!fabric_link(process_session->fabric)->has_streams || !param->valid)
		return 0;
	hca_lock(&process_hca);

	const struct qp *qp = qpn_find_own(&process_hca, param->qp_num);
	bool is_ready = qp && (qp->state == IBV_QPS_INIT || qp->state == IBV_QPS_RTR);

	hca_unlock(&process_hca);
	return is_ready ? 0
			: refuse(-EINVAL,
				 "an iWARP connection needs a QP in INIT or RTR, and %#x is none",
				 param->qp_num);
}

/* Two threads may both come for it, and the second must not go on before the first has done. */
static int attach_stream(uint64_t entry, uint32_t id)
{
	struct control_message message = { .code = CONTROL_CM_STREAM,
					   .cm = { channel_id(entry), { id } } };
	struct message_fds fds;

	scoped_hca_lock(&process_hca);

	int ret = session_call(process_session, &message, NULL, &fds);

	if (!ret)
		ret = iwarp_tcp_attach(&process_hca, owned_hide(fds.fd[0]), &message.stream);
	return ret == -EALREADY ? 0 : ret;
}

/* Does what an event asks of this process before the program sees it. */
static void act_on_event(uint64_t entry, uint8_t *data)
{
	struct rdma_ucm_event_resp event;

	memcpy(&event, data, sizeof(event));
	if (event.event == CM_EVENT_ESTABLISHED &&
	    fabric_link(process_session->fabric)->has_streams &&
	    (event.status = (uint32_t)attach_stream(entry, event.id)))
		event.event = CM_EVENT_CONNECT_ERROR;
	if (event.event == CM_EVENT_DISCONNECTED &&
	    fabric_link(process_session->fabric)->has_streams) {
		iwarp_tcp_drain(&process_hca, event.param.conn.qp_num);
		event.param.conn.qp_num = 0;
	}
	cm_orphans_follow_event(entry, &event);
	cm_words_tell_event(&event);
	memcpy(data, &event, sizeof(event));
}

/* Does what the manager cannot from outside the process. Returns enum cm_hint, or an error. */
static int prepare(struct cm_command *command)
{
	struct rdma_ucm_set_option *option = &command->set_option;
	uint64_t value = 0;

	switch (command->header.cmd) {
	case RDMA_USER_CM_CMD_BIND_IP:
		return cm_host_check_source(&command->bind_ip.addr);
	case RDMA_USER_CM_CMD_RESOLVE_IP:
		cm_host_find_guest(process_session->fabric, &command->resolve_ip);
		return cm_host_check_ends(&command->resolve_ip);
	case RDMA_USER_CM_CMD_CONNECT:
		return check_qp(&command->connect.conn_param);
	case RDMA_USER_CM_CMD_ACCEPT:
		return check_qp(&command->accept.conn_param);
	case RDMA_USER_CM_CMD_SET_OPTION:
		if (!option->optval)
			return refuse(-EFAULT, "optval is NULL");
		memcpy(&value, to_pointer(option->optval), min_u64(option->optlen, sizeof(value)));
		option->optval = value;
		return 0;
	default:
		return 0;
	}
}

static int send_command(uint64_t entry, const struct cm_command *command, int hints,
			struct control_message *message)
{
	if (cm_details_answer(entry, command, message))
		return 0;
	message->code = CONTROL_CM_COMMAND;
	message->cm.channel = channel_id(entry);
	message->cm.hints = (uint32_t)hints;
	control_set_data(message, command, sizeof(*command));
	idle_ask_for_turns(process_session);

	uint64_t before = cm_details_before_command();
	int ret = session_call(process_session, message, NULL, NULL);

	cm_details_after_command(before, entry, message);
	return ret;
}

static int get_event(int fd, uint64_t entry, const struct cm_command *command,
		     struct control_message *message)
{
	struct rdma_ucm_event_resp removal;
	int ret;

	do {
		if (!(fcntl(fd, F_GETFL) & O_NONBLOCK)) {
			process_hca.network->stop_polling(&process_hca);
			brief_wait_for_input(fd);
		}
		waiter_sleep(WAITS_FOR_CM_EVENT, fd);
		ret = tokens_take(fd);
		waiter_wake();
		if (!ret)
			ret = send_command(entry, command, 0, message);
		else if (ret != -EBADF)
			return ret;
	} while (ret == -EAGAIN && look_up(fd) == entry);

	/*
	 * Another thread has closed the channel. In the kernel this one would go on waiting, and
	 * programs such as rping count on that while they exit.
	 */
	if (ret == -EBADF || ret == -EAGAIN)
		for (;;)
			pause();
	if (!ret)
		act_on_event(entry, message->data);
	if (ret == -EIO && cm_orphans_take_event(entry, &removal)) {
		cm_words_tell_event(&removal);
		control_set_data(message, &removal, sizeof(removal));
		return 0;
	}
	return ret;
}

/* With the manager gone there is nothing left to destroy, and the program can clean up. */
static int destroy(uint64_t entry, const struct cm_command *command,
		   struct control_message *message)
{
	struct rdma_ucm_destroy_id_resp response = { 0 };

	/* Beforehand, as another thread may be given the same ID as soon as it is free. */
	if (command->header.cmd == RDMA_USER_CM_CMD_DESTROY_ID) {
		response.events_reported = cm_orphans_remove(entry, command->destroy_id.id);
		waiter_note_end("rdma_cm ID", command->destroy_id.id);
	}

	int ret = send_command(entry, command, 0, message);

	if (ret != -EIO)
		return ret;
	control_set_data(message, &response, sizeof(response));
	return 0;
}

static int dispatch(int fd, uint64_t entry, const struct cm_command *command, int hints,
		    struct control_message *message)
{
	uint32_t kind = command->header.cmd;

	if (kind == RDMA_USER_CM_CMD_GET_EVENT)
		return get_event(fd, entry, command, message);
	if (kind == RDMA_USER_CM_CMD_DESTROY_ID || kind == RDMA_USER_CM_CMD_LEAVE_MCAST)
		return destroy(entry, command, message);
	if (kind == RDMA_USER_CM_CMD_CONNECT || kind == RDMA_USER_CM_CMD_LISTEN)
		hangs_note_cm(kind == RDMA_USER_CM_CMD_LISTEN);
	/* It waits for acknowledgements too, and destroys nothing. */
	if (kind == RDMA_USER_CM_CMD_MIGRATE_ID)
		waiter_note_end(NULL, 0);
	if (kind == RDMA_USER_CM_CMD_ACCEPT && command->accept.conn_param.valid)
		cm_orphans_add(entry, command->accept.id, command->accept.uid);

	int ret = send_command(entry, command, hints, message);

	if (!ret && kind == RDMA_USER_CM_CMD_MIGRATE_ID)
		cm_orphans_move(entry, command->migrate_id.id);
	return ret;
}

static int run_command(int fd, uint64_t entry, struct cm_command *command)
{
	/* Every command with a response has its address first, but for this one. */
	uint64_t response = command->header.cmd == RDMA_USER_CM_CMD_CREATE_ID
				    ? command->create_id.response
				    : command->get_event.response;
	struct control_message message;
	int hints = prepare(command);

	if (hints < 0)
		return hints;

	int ret = dispatch(fd, entry, command, hints, &message);

	if (!ret && command->header.cmd == RDMA_USER_CM_CMD_ACCEPT &&
	    fabric_link(process_session->fabric)->has_streams)
		ret = attach_stream(entry, command->accept.id);
	if (!ret && message.length && command->header.out)
		memcpy(to_pointer(response), message.data,
		       min_u64(message.length, command->header.out));
	return ret;
}

static int take_command(int fd, uint64_t entry, struct cm_command *command, size_t length)
{
	/* The kernel, too, refuses a descriptor that came through fork. */
	if (!is_own(entry))
		return refuse(-EACCES,
			      "the event channel belongs to the parent of this forked process");
	return length < sizeof(command->header)
		       ? refuse(-EINVAL, "a command of %zu bytes has no header", length)
		       : run_command(fd, entry, command);
}

/* librdmacm begins by asking whether there is AF_IB, which is no call of the program's. */
static bool is_probe(const struct cm_command *command)
{
	static _Atomic bool has_created;

	return command->header.cmd == RDMA_USER_CM_CMD_CREATE_ID &&
	       !atomic_exchange(&has_created, true) && command->create_id.ps == RDMA_PS_IB;
}

static ssize_t hook_write(int fd, const void *data, size_t length)
{
	uint64_t entry = look_up(fd);
	struct cm_command command;

	if (!entry)
		return write(fd, data, length);

	memset(&command, 0, sizeof(command));
	memcpy(&command, data, min_u64(length, sizeof(command)));

	enum verb verb = is_probe(&command) ? VERB_COUNT : cm_words_verb(command.header.cmd);

	return as_status(verb == VERB_COUNT
				 ? take_command(fd, entry, &command, length)
				 : CALL_FOR_DEVICE(verb, ANY_DEVICE,
						   take_command(fd, entry, &command, length)))
		       ? -1
		       : (ssize_t)length;
}

static int hook_fstat(int fd, struct stat *status)
{
	int ret = fstat(fd, status);

	if (!ret && look_up(fd))
		status->st_mode = S_IFCHR | 0666;
	return ret;
}

static int hook_fxstat(UNUSED int version, int fd, struct stat *status)
{
	return hook_fstat(fd, status);
}

void cm_device_note_close(int fd)
{
	uint64_t entry = look_up(fd);

	if (is_own(entry))
		session_call(process_session,
			     CONTROL_REQUEST(CONTROL_CM_CLOSE, .cm.channel = channel_id(entry)),
			     NULL, NULL);
	if (entry)
		descriptors_set(&channels, fd, 0);
}

static int open_channel(int flags)
{
	struct control_message message = { CONTROL_CM_OPEN,
					   .namespace = (uint32_t)os_namespace("net") };
	struct message_fds fds;
	int ret = process_start();

	if (ret)
		return ret;
	cm_host_list_addresses(&message);
	if ((ret = session_call(process_session, &message, NULL, &fds))) {
		/* It may be open there, although its descriptor did not fit here. */
		if (message.opened.is_open)
			session_call(process_session,
				     CONTROL_REQUEST(CONTROL_CM_CLOSE,
						     .cm.channel = message.opened.channel),
				     NULL, NULL);
		return ret;
	}

	int fd = message_take_fd(&fds, 0);

	ret = owned_show(fd, &channels);
	if (!ret)
		ret = descriptors_set(&channels, fd,
				      (uint64_t)process_session->epoch << 32 |
					      (message.opened.channel + 1));
	if (ret) {
		session_call(
			process_session,
			CONTROL_REQUEST(CONTROL_CM_CLOSE, .cm.channel = message.opened.channel),
			NULL, NULL);
		os_close(&fd);
		return refuse_system(ret, "keep the channel");
	}
	if (flags & O_NONBLOCK)
		fcntl(fd, F_SETFL, O_NONBLOCK);
	return fd;
}

int cm_device_open(int flags)
{
	static const struct symbol_patch patches[] = {
		{ "write", (void *)hook_write },
		{ "fstat", (void *)hook_fstat },
		{ "fstat64", (void *)hook_fstat },
		{ "__fxstat", (void *)hook_fxstat },
		{ "__fxstat64", (void *)hook_fxstat },
		{ "pthread_cond_wait", (void *)waiter_await_acks },
	};

	hca_lock(&process_hca);
	symbols_patch("rdma_create_event_channel", patches, ARRAY_SIZE(patches));

	int fd = CALL_FOR_DEVICE(VERB_rdma_create_event_channel, ANY_DEVICE, open_channel(flags));

	hca_unlock(&process_hca);
	return fd < 0 ? as_status(fd) : fd;
}

void cm_device_wake_all(void)
{
	for (int fd = 0; fd < (int)owned_end; fd++)
		if (is_own(look_up(fd)))
			tokens_flood(fd);
}
