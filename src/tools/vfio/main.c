/* What `softhca vfio-user` runs, once the fabric is there: with its socket, a P_Key or 0, and
 * perhaps a device. */
#include "abi/control_message.h"
#include "abi/model.h"
#include "front/process.h"
#include "ipc/debug_settings.h"
#include "pci/mads.h"
#include "pci/neighbours.h"
#include "tools/cli/report.h"
#include "tools/vfio/listener.h"
#include "tools/vfio/protocol.h"
#include "util/os.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#define REPLY_PATIENCE_S 10

static struct server server;

/* A stream brings a message in any pieces. */
static struct {
	struct vfio_message message;
	uint32_t received;
	struct message_fds fds;
} intake;

static void do_nothing(void)
{
}

static uint64_t serve_neighbours(void)
{
	neighbours_answer(&server.function);
	return NEVER;
}

/* Returns the device, or -1 after reporting. */
static int take_device(const char *name)
{
	const struct fabric *fabric = process_session->fabric;
	struct device_range devices = process_session->devices;
	struct control_message message = { .code = CONTROL_GUEST };
	struct message_fds fds;

	for (uint32_t device = devices.first; name && device_range_has(devices, device); device++)
		if (model_names_device(name, strlen(name), fabric->devices[device].name))
			message.place = device + 1;
	if (name && !message.place)
		return fail(-1, "fabric '%s' has no device '%s'", fabric->settings.name, name);
	if (session_call(process_session, &message, NULL, &fds))
		return fail(-1, "cannot have an adapter of fabric '%s': %s", fabric->settings.name,
			    explain_reason());
	server.function.mad_socket = message_take_fd(&fds, 0);
	return (int)message.place - 1;
}

static bool join_partition(uint32_t device, uint32_t pkey)
{
	int ret = pkey ? session_call(process_session,
				      CONTROL_REQUEST(CONTROL_PARTITION,
						      .partition = { port_id(device, 1),
								     pkey | PKEY_FULL_MEMBER }),
				      NULL, NULL)
		       : 0;

	return !ret ||
	       fail(false, "cannot join partition %#x: %s", pkey,
		    ret == -EPERM ? "that is for the subnet manager to decide; leave --pkey out"
				  : explain_reason());
}

static bool start(uint32_t pkey, const char *device_name)
{
	/* A driver's memory is not a program's, and has nothing for --check to watch. */
	unsetenv(CHECK_VARIABLE);
	debug_settings_read();
	process_init(&function_front_end,
		     (struct process_events){ do_nothing, do_nothing, serve_neighbours });
	scoped_hca_lock(&process_hca);
	if (process_start())
		return fail(false, "%s", explain_reason());

	int device = take_device(device_name);

	return device >= 0 && join_partition((uint32_t)device, pkey) &&
	       (!server_init(&server, &process_hca, (uint32_t)device) ||
		fail(false, "%s", explain_reason()));
}

/* Returns false once the client is of no more use. */
static bool serve_client(int fd)
{
	struct vfio_message *message = &intake.message;
	uint32_t end = intake.received < sizeof(message->header) ? sizeof(message->header)
								 : message->header.size;
	struct message_fds fds;
	ssize_t length =
		message_receive(fd, (char *)message + intake.received, end - intake.received, &fds);

	if (length <= 0)
		return false;
	if (fds.count) {
		message_close_fds(&intake.fds);
		intake.fds = fds;
	}
	if ((intake.received += (uint32_t)length) < sizeof(message->header))
		return true;
	if (message->header.size < sizeof(message->header) ||
	    message->header.size > sizeof(*message))
		return fail(false,
			    "the client has sent a message of %u bytes, which is not vfio-user's",
			    message->header.size);
	if (intake.received < message->header.size)
		return true;

	bool has_reply = LOCKED(server_handle(&server, message, &intake.fds));

	intake.received = 0;
	message_close_fds(&intake.fds);
	return !has_reply ||
	       send(fd, message, message->header.size, MSG_NOSIGNAL) == message->header.size;
}

static void drop_client(int *fd)
{
	scoped_hca_lock(&process_hca);
	server_forget_client(&server);
	intake.received = 0;
	message_close_fds(&intake.fds);
	os_close(fd);
}

static void accept_client(int listener, int *client)
{
	int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	if (fd >= 0 && *client >= 0) {
		report("a second client is turned away; each guest needs a server of its own");
		os_close(&fd);
	} else if (fd >= 0) {
		setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ REPLY_PATIENCE_S },
			   sizeof(struct timeval));
		*client = fd;
	}
}

static int serve(int listener, int signals)
{
	enum { CLIENT, LISTENER, MADS, SIGNALS };
	struct pollfd fds[] = { { -1, POLLIN },
				{ listener, POLLIN },
				{ server.function.mad_socket, POLLIN },
				{ signals, POLLIN } };

	for (;;) {
		os_poll_until(fds, ARRAY_SIZE(fds), NEVER);
		if (fds[SIGNALS].revents)
			return EXIT_SUCCESS;
		if (fds[MADS].revents & POLLHUP)
			return fail(EXIT_FAILURE, "the fabric has ended");
		if (fds[MADS].revents) {
			scoped_hca_lock(&process_hca);
			mads_receive(&server.function);
		}

		/* The client that has just left must be out of the way of the next. */
		if (fds[CLIENT].revents && !serve_client(fds[CLIENT].fd))
			drop_client(&fds[CLIENT].fd);
		else if (fds[LISTENER].revents && !fds[CLIENT].revents)
			accept_client(listener, &fds[CLIENT].fd);
	}
}

int main(int argc, char **argv)
{
	sigset_t endings = os_ending_signals();

	if (argc < 3 || !session_directory())
		return fail(EXIT_USAGE, "this program is started by 'softhca vfio-user'");
	sigprocmask(SIG_BLOCK, &endings, NULL);

	int signals = signalfd(-1, &endings, SFD_CLOEXEC);
	int listener =
		start((uint32_t)strtoul(argv[2], NULL, 10), argv[3]) ? listener_open(argv[1]) : -1;

	if (listener < 0)
		return EXIT_FAILURE;
	listener_print_arguments(argv[1]);

	int status = serve(listener, signals);

	unlink(argv[1]);
	process_finish();
	return status;
}
