#include "tools/cli/capture.h"

#include "proto/crc.h"
#include "tools/cli/capture_file.h"
#include "tools/cli/report.h"
#include "util/os.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define RECORDS_IN_A_TURN 4096
#define SOCKET_BYTES (4 << 20)

struct writer {
	struct capture_file file;
	const char *path;
	int records, control, lifeline;
	uint32_t place;
	bool tells;
};

/* Returns whether there may be more. */
static bool take_records(struct writer *writer)
{
	static struct {
		struct capture_record record;
		uint8_t payload[CAPTURE_MAX_PAYLOAD];
	} message;
	int count = 0;

	for (ssize_t length; count < RECORDS_IN_A_TURN &&
			     (length = recv(writer->records, &message, sizeof(message),
					    MSG_DONTWAIT)) >= (ssize_t)sizeof(message.record);
	     count++)
		capture_add(&writer->file, &message.record, message.payload,
			    (uint32_t)((size_t)length - sizeof(message.record)));
	capture_file_flush(&writer->file);
	return count == RECORDS_IN_A_TURN;
}

static int write_all(struct writer *writer)
{
	struct pollfd fds[] = { { writer->records, POLLIN },
				{ writer->control, POLLIN },
				{ writer->lifeline, POLLIN },
				{ writer->file.fd } };
	const struct capture_file *file = &writer->file;

	while (!file->error && poll(fds, ARRAY_SIZE(fds), -1) > 0 &&
	       !(fds[1].revents | fds[2].revents | fds[3].revents))
		take_records(writer);

	uint64_t lost = file->fabric->captures[writer->place % MAX_CAPTURES].lost;

	shutdown(writer->records, SHUT_RD);
	while (take_records(writer))
		continue;
	if (file->error && file->error != EPIPE)
		return fail(EXIT_FAILURE, "cannot write %s: %s; it ends with its last whole packet",
			    writer->path, strerror(file->error));
	if (lost)
		report("%s lacks %" PRIu64 " packets, which came faster than it was written",
		       writer->path, lost);
	if (writer->tells)
		report("captured %" PRIu64 " packets", file->packets);
	return EXIT_SUCCESS;
}

/* The capture lasts as long as this connection. */
static bool ask_for_packets(struct writer *writer, const struct attachment *attachment)
{
	struct control_message message;
	int pair[2] = { -1, -1 }, ret = writer->control = control_connect(attachment->directory);

	if (ret >= 0 && !(ret = control_hello(writer->control, &message, &writer->file.fabric)))
		ret = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) ? -errno : 0;
	if (!ret) {
		setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){ SOCKET_BYTES }, sizeof(int));
		message = (struct control_message){ CONTROL_CAPTURE };
		ret = control_call(writer->control, &message,
				   &(struct message_fds){ 1, { pair[1] } }, NULL);
		writer->place = message.place;
	}
	os_close(&pair[1]);
	writer->records = pair[0];
	if (ret == -EUSERS)
		return fail(false, "the fabric has %d captures already, which is the limit",
			    MAX_CAPTURES);
	return !ret || fail(false, "cannot start the capture: %s", strerror(-ret));
}

static bool open_file(struct writer *writer)
{
	struct capture_file *file = &writer->file;

	file->fd = strcmp(writer->path, "-")
			   ? open(writer->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
			   : fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (file->fd >= 0 && isatty(file->fd))
		return fail(false, "a capture is not for a terminal; give a file, or a pipe such "
				   "as '| tshark -r -'");
	if (file->fd < 0)
		file->error = errno;
	else
		capture_file_start(file);
	return !file->error ||
	       fail(false, "cannot write %s: %s", writer->path, strerror(file->error));
}

bool capture_start(struct capture *capture, const struct attachment *attachment, const char *path,
		   bool tells)
{
	static struct writer writer;
	sigset_t all;
	int lifeline[2];

	writer.path = path;
	writer.tells = tells;
	if (!ask_for_packets(&writer, attachment) || !open_file(&writer))
		return false;
	os_advise((uintptr_t)writer.file.fabric, sizeof(struct fabric), MADV_DOFORK);
	if (pipe2(lifeline, O_CLOEXEC) || (capture->writer = fork()) < 0)
		return fail(false, "cannot start the capture: %s", strerror(errno));
	if (!capture->writer) {
		sigfillset(&all);
		sigprocmask(SIG_SETMASK, &all, NULL);
		setsid();
		close(attachment->socket);
		close(lifeline[1]);
		writer.lifeline = lifeline[0];
		crc_accelerate();
		_exit(write_all(&writer));
	}
	capture->lifeline = lifeline[1];
	os_close(&lifeline[0]);
	os_close(&writer.records);
	os_close(&writer.control);
	os_close(&writer.file.fd);
	return true;
}

bool capture_finish(struct capture *capture)
{
	int status;

	os_close(&capture->lifeline);
	return waitpid(capture->writer, &status, 0) == capture->writer && !status;
}

int command_capture(const struct options *options)
{
	const char *path = options->arguments[0];
	struct attachment attachment;
	struct capture capture;
	sigset_t endings = os_ending_signals();

	if (!path || options->arguments[1])
		return fail(EXIT_USAGE, "capture needs one file to write, or - for stdout");
	signal(SIGCHLD, SIG_DFL);
	if (attach(&attachment, options, ATTACH_OR_START))
		return EXIT_FAILURE;
	sigaddset(&endings, SIGCHLD);
	sigprocmask(SIG_BLOCK, &endings, NULL);
	if (!capture_start(&capture, &attachment, path, true))
		return EXIT_FAILURE;
	report("capturing fabric '%s', until a signal or its end", options->settings.name);
	for (siginfo_t info; sigwaitinfo(&endings, &info) < 0 ||
			     (info.si_signo == SIGCHLD &&
			      (info.si_pid != capture.writer || info.si_code >= CLD_TRAPPED));)
		continue;
	return capture_finish(&capture) ? EXIT_SUCCESS : EXIT_FAILURE;
}
