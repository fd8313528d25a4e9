#include "tools/cluster/on.h"

#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cli/subnet.h"
#include "tools/cli/supervisor.h"
#include "tools/cluster/cluster.h"
#include "tools/cluster/login.h"
#include "tools/cluster/terminal.h"
#include "util/os.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* ssh's options that take a value. Of all of them only -n, -t and -T mean anything here. */
#define SSH_VALUES "BDEFIJLOPQRSWbceilmopw"

struct call {
	char *fabric, *host, **command;
	bool is_ssh, has_no_input;
	enum { TERMINAL_FOR_SHELL, TERMINAL_ALWAYS, TERMINAL_NEVER } terminal;
};

/* Steps over a word of ssh's options, and over its value if that is the next word. */
static void take_letters(struct call *call)
{
	for (const char *letter = *call->command++ + 1; *letter; letter++) {
		if (strchr(SSH_VALUES, *letter)) {
			call->command += !letter[1] && *call->command;
			return;
		}
		call->has_no_input |= *letter == 'n';
		if (*letter == 't' || *letter == 'T')
			call->terminal = *letter == 't' ? TERMINAL_ALWAYS : TERMINAL_NEVER;
	}
}

/* As with ssh, options may also follow the host. */
static bool parse(struct call *call)
{
	bool takes_options = true;

	for (char *word; (word = *call->command);) {
		if (!takes_options || word[0] != '-' || !word[1]) {
			if (call->host)
				break;
			call->host = strrchr(word, '@') ? strrchr(word, '@') + 1 : word;
			call->command++;
		} else if (!strcmp(word, "--")) {
			takes_options = false;
			call->command++;
		} else if (options_find(word, OPTION_BIT(OPTION_FABRIC)) == OPTION_FABRIC) {
			call->fabric = strchr(word, '=') ? strchr(word, '=') + 1 : call->command[1];
			if (!call->fabric)
				return fail(false, "--fabric needs the name of a cluster's fabric");
			call->command += strchr(word, '=') ? 1 : 2;
		} else if (word[1] == '-') {
			return fail(false, "on has no option '%s'; see 'softhca on --help'", word);
		} else {
			take_letters(call);
		}
	}
	return call->host || fail(false, "on needs a host, such as host1");
}

static bool find_cluster(const struct call *call, struct attachment *attachment)
{
	char *words[] = { "on", call->fabric ? "--fabric" : NULL, call->fabric, NULL };
	struct options options;

	if (!options_parse(&options, OPTION_BIT(OPTION_FABRIC), words))
		return false;

	int ret = attach(attachment, &options, ATTACH_IF_RUNNING);

	if (ret == -ENOENT || (!ret && !fabric_is_cluster(attachment->fabric)))
		return fail(false,
			    "fabric '%s' is no running cluster; use this within 'softhca cluster', "
			    "or give both the same --fabric",
			    options.settings.name);
	return !ret;
}

/* Words that do not start with a program are for the shell, as ssh's always are. */
static uint32_t put_arguments(const struct call *call, FILE *file)
{
	char **words = program_or_shell(call->command), path[PATH_MAX];
	bool is_for_shell = call->command[0] && (call->is_ssh || program_find(words[0], path));
	uint32_t count = 0;

	if (is_for_shell)
		fwrite("/bin/sh\0-c", sizeof("/bin/sh\0-c"), 1, file);
	for (; words[count]; count++)
		fprintf(file, "%s%c", words[count], is_for_shell && words[count + 1] ? ' ' : 0);
	return is_for_shell ? 3 : count;
}

/* Returns the file, or -1. */
static int write_strings(const struct call *call, struct login_request *request)
{
	int fd = memfd_create("softhca-command", MFD_CLOEXEC);
	FILE *file = fdopen(dup(fd), "w");
	char directory[PATH_MAX];

	if (!file)
		return -1;
	fprintf(file, "%s%c", getcwd(directory, sizeof(directory)) ? directory : "", 0);
	request->argument_count = put_arguments(call, file);
	for (char **variable = environ; *variable; variable++)
		fprintf(file, "%s%c", *variable, 0);
	return fclose(file) ? -1 : fd;
}

static int send_request(const struct call *call, const struct attachment *attachment, uint32_t host,
			int terminal)
{
	SCOPED(os_close) int directory = os_open(AT_FDCWD, attachment->directory, O_PATH);
	struct sockaddr_un address = { AF_UNIX };
	struct login_request request = { host, .umask = umask(0), .has_terminal = terminal >= 0 };
	struct message_fds fds = { LOGIN_FDS,
				   { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO,
				     write_strings(call, &request) } };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	for (int stream = 0; terminal >= 0 && stream <= STDERR_FILENO; stream++)
		if (isatty(stream))
			fds.fd[stream] = terminal;
	snprintf(address.sun_path, sizeof(address.sun_path),
		 "/proc/self/fd/%d/../" CLUSTER_SOCKET_NAME, directory);
	if (fd < 0 || fds.fd[LOGIN_FD_STRINGS] < 0 ||
	    connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return -errno;
	return message_send(fd, &request, sizeof(request), &fds) ?: fd;
}

/* A stop from the terminal stops the command, which has none, and then this process. */
static void pass_signal(int signals, int socket, const struct terminal *terminal)
{
	struct signalfd_siginfo info;

	if (read(signals, &info, sizeof(info)) != sizeof(info) || info.ssi_signo == SIGCHLD)
		return;
	if (info.ssi_signo == SIGWINCH && terminal->master >= 0) {
		terminal_copy_size(terminal);
		return;
	}
	message_send(socket,
		     &(int32_t){ info.ssi_signo == SIGTSTP ? SIGSTOP : (int32_t)info.ssi_signo },
		     sizeof(int32_t), NULL);
	if (info.ssi_signo == SIGTSTP)
		raise(SIGSTOP);
}

static struct login_reply await_reply(int socket, int signals, struct terminal *terminal)
{
	struct pollfd fds[2 + TERMINAL_FDS] = { { socket, POLLIN }, { signals, POLLIN } };
	struct login_reply reply;

	do {
		terminal_watch(terminal, fds + 2);
		if (poll(fds, ARRAY_SIZE(fds), -1) > 0 && fds[1].revents)
			pass_signal(signals, socket, terminal);
		terminal_relay(terminal, fds + 2);
	} while (!fds[0].revents);
	return recv(socket, &reply, sizeof(reply), 0) == sizeof(reply)
		       ? reply
		       : (struct login_reply){ .error = ECONNRESET };
}

static int log_in(const struct call *call, struct attachment *attachment, uint32_t host)
{
	bool wants_terminal = call->terminal == TERMINAL_FOR_SHELL
				      ? !call->command[0]
				      : call->terminal == TERMINAL_ALWAYS;
	struct terminal terminal = { -1, -1 };
	sigset_t signals;

	sigfillset(&signals);
	sigdelset(&signals, SIGTTIN);
	sigdelset(&signals, SIGTTOU);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	if (wants_terminal)
		terminal_open(&terminal);

	int socket = send_request(call, attachment, host, terminal.slave);

	detach(attachment);

	struct login_reply reply =
		socket < 0 ? (struct login_reply){ .error = -socket }
			   : await_reply(socket, signalfd(-1, &signals, SFD_CLOEXEC), &terminal);

	terminal_close(&terminal);
	if (reply.error == EHOSTDOWN)
		return fail(EXIT_NO_HOST, "%s has been powered off", call->host);
	if (reply.error)
		return fail(EXIT_NO_HOST, "cannot reach %s: %s", call->host,
			    reply.error == ECONNRESET ? "the cluster has ended"
						      : strerror(reply.error));
	return supervisor_imitate(reply.status);
}

/* A stream that is closed would have one of our own descriptors take its place. */
static void fill_streams(bool has_no_input)
{
	int null;

	if (has_no_input)
		close(STDIN_FILENO);
	while ((null = open("/dev/null", O_RDWR)) >= 0 && null <= STDERR_FILENO)
		continue;
	os_close(&null);
}

int command_on(char **words, bool is_ssh)
{
	struct call call = { .command = words, .is_ssh = is_ssh };
	struct attachment attachment;

	if (!parse(&call))
		return is_ssh ? EXIT_NO_HOST : EXIT_USAGE;
	fill_streams(call.has_no_input);
	if (!find_cluster(&call, &attachment))
		return EXIT_NO_HOST;

	struct fabric *fabric = attachment.fabric;
	uint32_t host = attachment.host;

	if (strcmp(call.host, "localhost") != 0 && !view_find_host(fabric, call.host, &host))
		return EXIT_NO_HOST;

	/* `on` is the host's console, but ssh needs the network. */
	uint16_t own = host_first_port(fabric, attachment.host),
		 far = host_first_port(fabric, host);

	if (is_ssh && own != far &&
	    (ports_are_split(fabric, own, far) || fabric_port(fabric, own)->is_cut ||
	     fabric_port(fabric, far)->is_cut))
		return fail(EXIT_NO_HOST, "cannot reach %s: a fault has come between the hosts",
			    call.host);
	return log_in(&call, &attachment, host);
}
