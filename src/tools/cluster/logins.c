#include "tools/cluster/logins.h"

#include "net/sockets.h"
#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cluster/environment.h"
#include "tools/cluster/host.h"
#include "tools/cluster/login.h"
#include "util/list.h"
#include "util/os.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/un.h>

struct login {
	struct list node;
	int socket;
	pid_t pid; /* 0 until the request has come */
	uint32_t host, power_changes;
};

static struct {
	int epoll, listener, spare_fd;
	struct list all;
} logins;

int logins_open(const struct cluster *cluster)
{
	SCOPED(os_close) int directory = os_open(AT_FDCWD, cluster->attachment.directory, O_PATH);
	struct sockaddr_un address = { AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path),
		 "/proc/self/fd/%d/" CLUSTER_SOCKET_NAME, directory);
	list_init(&logins.all);
	logins.epoll = epoll_create1(EPOLL_CLOEXEC);
	logins.spare_fd = os_open(AT_FDCWD, "/", O_PATH);
	logins.listener = sockets_open(AF_UNIX, SOCK_SEQPACKET, 0);
	if (bind(logins.listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(logins.listener, SOMAXCONN) ||
	    epoll_ctl(logins.epoll, EPOLL_CTL_ADD, logins.listener,
		      &(struct epoll_event){ EPOLLIN }))
		return fail(-1, "cannot make the cluster's socket: %s", strerror(errno));
	return logins.epoll;
}

static void finish(struct login *login, struct login_reply reply)
{
	message_send(login->socket, &reply, sizeof(reply), NULL);
	epoll_ctl(logins.epoll, EPOLL_CTL_DEL, login->socket, NULL);
	os_close(&login->socket);
	list_remove(&login->node);
	free(login);
}

static void accept_login(void)
{
	int fd = accept4(logins.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct login *login = fd < 0 ? NULL : calloc(1, sizeof(*login));

	if (fd < 0 && (errno == EMFILE || errno == ENFILE))
		sockets_refuse_caller(logins.listener, &logins.spare_fd);
	if (!login) {
		os_close(&fd);
		return;
	}
	login->socket = fd;
	list_append(&logins.all, &login->node);
	if (epoll_ctl(logins.epoll, EPOLL_CTL_ADD, fd,
		      &(struct epoll_event){ EPOLLIN, { .ptr = login } }))
		finish(login, (struct login_reply){ .error = errno });
}

/* Gives the strings, with NULL after them; or NULL. */
static char **read_strings(int fd, size_t *count)
{
	size_t length = (size_t)lseek(fd, 0, SEEK_END);
	char *text = mmap(NULL, length, READ_WRITE, MAP_PRIVATE, fd, 0), **strings = NULL;

	if (text == MAP_FAILED || text[length - 1] ||
	    !(strings = calloc(length + 1, sizeof(*strings))))
		return NULL;
	*count = 0;
	for (char *at = text; at < text + length; at += strlen(at) + 1)
		strings[(*count)++] = at;
	return strings;
}

static _Noreturn void become_command(const struct cluster *cluster,
				     const struct login_request *request,
				     const struct message_fds *fds)
{
	size_t count = 0;
	char **strings = read_strings(fds->fd[LOGIN_FD_STRINGS], &count);
	sigset_t none;

	setsid();
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		dup2(fds->fd[fd], fd);
	if (request->has_terminal)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	if (!strings || !request->argument_count || request->argument_count >= count)
		_exit(fail(EXIT_OURS, "the command did not arrive whole"));
	clearenv();
	for (size_t i = request->argument_count + 1; i < count; i++)
		putenv(strings[i]);
	strings[request->argument_count + 1] = NULL;
	if (!host_enter(cluster, request->host, strings[0]) ||
	    !environment_set(cluster, request->host))
		_exit(EXIT_OURS);
	/* A cluster that was started in the background ignores some, and they must be passed on. */
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	umask(request->umask);
	closefrom(STDERR_FILENO + 1);
	execvp(strings[1], strings + 1);
	_exit(program_cannot_run(strings[1], errno));
}

/* Returns 0 or an errno. */
static int start(struct cluster *cluster, struct login *login)
{
	struct login_request request;
	SCOPED(message_close_fds) struct message_fds fds = { 0 };
	ssize_t length = message_receive(login->socket, &request, sizeof(request), &fds);

	if (length != sizeof(request) || fds.count != LOGIN_FDS ||
	    request.host >= cluster->host_count)
		return length < 0 ? (int)-length : EPROTO;
	login->host = request.host;
	login->power_changes = cluster->hosts[request.host].power_changes;
	if (login->power_changes % 2)
		return EHOSTDOWN;
	if (!(login->pid = fork()))
		become_command(cluster, &request, &fds);
	return login->pid < 0 ? errno : 0;
}

/* To the command's process group, as a terminal would. It may not have made that yet. */
static void pass_signal(const struct login *login, int number)
{
	if (kill(-login->pid, number))
		kill(login->pid, number);
}

void logins_serve(struct cluster *cluster)
{
	struct epoll_event event;
	int32_t number;
	int error;

	if (epoll_wait(logins.epoll, &event, 1, 0) != 1)
		return;

	struct login *login = event.data.ptr;

	if (!login) {
		accept_login();
	} else if (!login->pid) {
		if ((error = start(cluster, login)))
			finish(login, (struct login_reply){ .error = error });
	} else if (recv(login->socket, &number, sizeof(number), 0) == sizeof(number)) {
		pass_signal(login, number);
	} else {
		/* Only SIGKILL ends the caller without a word. */
		pass_signal(login, SIGKILL);
		finish(login, (struct login_reply){ 0 });
	}
}

void logins_note_end(const struct cluster *cluster, pid_t pid, int status)
{
	list_for_each(struct login, login, &logins.all, node)
		if (login->pid == pid)
			finish(login,
			       (struct login_reply){
				       status,
				       login->power_changes ==
						       cluster->hosts[login->host].power_changes
					       ? 0
					       : EHOSTDOWN });
}
