#include "tools/cli/attach.h"

#include "manager/directory.h"
#include "manager/limits.h"
#include "manager/manager.h"
#include "tools/cli/report.h"
#include "tools/cli/subnet.h"
#include "util/os.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* Where a new manager finds what it is given. */
#define LIMITS_VARIABLE "SOFTHCA_MANAGER_LIMITS"
#define FINGERPRINT_VARIABLE "SOFTHCA_MANAGER_TOPOLOGY"
enum { MANAGER_DIRECTORY_FD = 3, MANAGER_CLIENT_FD, MANAGER_SUBNET_FD, MANAGER_FD_END };

static void close_from(int first)
{
	if (!close_range((unsigned)first, ~0U, 0))
		return;
	for (long fd = first, end = sysconf(_SC_OPEN_MAX); fd < end; fd++)
		close((int)fd);
}

/*
 * It runs afresh so that neither its command line nor its environment is that of any program.
 * Returns only on failure, with errno set.
 */
static void exec_manager(const struct options *options, const char *directory, int directory_fd,
			 int client)
{
	const struct fabric_settings *settings = &options->settings;
	int subnet_fd = fcntl(options->subnet_fd, F_DUPFD, MANAGER_FD_END);
	struct option_text texts[OPTION_IDS];
	char *words[OPTION_IDS + 4] = { "softhca", MANAGER_COMMAND }, **word = words + 2;
	int null = open("/dev/null", O_RDWR);
	char limits[1024] = LIMITS_VARIABLE "=", fingerprint[64];
	const char *name;
	uint32_t value;

	if ((options->subnet_fd >= 0 && subnet_fd < 0) ||
	    (directory_fd = fcntl(directory_fd, F_DUPFD, MANAGER_FD_END)) < 0 ||
	    (client = fcntl(client, F_DUPFD, MANAGER_FD_END)) < 0 || chdir("/"))
		return;
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	dup2(directory_fd, MANAGER_DIRECTORY_FD);
	dup2(client, MANAGER_CLIENT_FD);
	subnet_fd = dup2(subnet_fd, MANAGER_SUBNET_FD);
	close_from(subnet_fd < 0 ? MANAGER_SUBNET_FD : MANAGER_FD_END);
	for (enum option_id id = 0; id <= OPTION_HOSTS; id++) {
		if (id >= OPTION_SETTINGS && (id != OPTION_HOSTS || !settings->host_count))
			continue;

		struct option_text given = options_value(settings, id);

		if (given.text[0] && (id != OPTION_SM || settings->sm) &&
		    snprintf(texts[id].text, sizeof(texts[id].text), "--%s=%s", options_name(id),
			     given.text) > 0)
			*word++ = texts[id].text;
	}
	*word = (char *)directory;
	for (size_t i = 0, used = strlen(limits);
	     used < sizeof(limits) && (name = limits_describe(&settings->limits, i, &value)); i++)
		used += (size_t)snprintf(limits + used, sizeof(limits) - used, "%s=%u\n", name,
					 value);
	snprintf(fingerprint, sizeof(fingerprint), FINGERPRINT_VARIABLE "=%llu",
		 (unsigned long long)settings->topology);
	execve("/proc/self/exe", words, (char *[]){ limits, fingerprint, NULL });
	_exit(manager_run(settings, directory, MANAGER_DIRECTORY_FD, MANAGER_CLIENT_FD, subnet_fd));
}

int attach_become_manager(const struct options *options)
{
	const char *directory = options->arguments[0], *limits = getenv(LIMITS_VARIABLE);
	const char *fingerprint = getenv(FINGERPRINT_VARIABLE);
	struct fabric_settings settings = options->settings;
	struct text_error error;
	int type;
	socklen_t size = sizeof(type);

	if (!directory || !limits || !fingerprint ||
	    !limits_parse(&settings.limits, limits, &error) ||
	    getsockopt(MANAGER_CLIENT_FD, SOL_SOCKET, SO_TYPE, &type, &size) ||
	    type != SOCK_SEQPACKET)
		return fail(EXIT_USAGE, "the manager starts by itself; see 'softhca up'");
	prctl(PR_SET_NAME, "softhca");
	settings.topology = strtoull(fingerprint, NULL, 10);
	return manager_run(&settings, directory, MANAGER_DIRECTORY_FD, MANAGER_CLIENT_FD,
			   settings.topology ? MANAGER_SUBNET_FD : -1);
}

/* Returns the locked directory, -EAGAIN if another has the lock, or another negative errno. */
static int lock_directory(const char *home, const char *path, int directory_fd)
{
	int fd = os_open(directory_fd, ".", O_RDONLY | O_DIRECTORY);
	int ret = fd < 0 ? fd : directory_try_lock(fd) ? directory_remove_rivals(home, path) : 1;

	if (fd >= 0 && ret < 0)
		directory_remove(fd, path);
	if (ret)
		os_close(&fd);
	return ret > 0 ? -EAGAIN : ret ?: fd;
}

static void clear_directory(const char *path, int directory_fd)
{
	if (directory_try_lock(directory_fd))
		directory_remove(directory_fd, path);
}

static _Noreturn void take_over(const struct options *options, const char *home, const char *path,
				int directory_fd, int client)
{
	int fd = lock_directory(home, path, directory_fd), ret = fd < 0 ? fd : -ENOENT;

	close(directory_fd);
	if (fd >= 0 && options) {
		control_send(client, &(struct control_message){ 0 }, NULL);
		exec_manager(options, path, fd, client);
		ret = -errno;
	}
	if (fd >= 0)
		directory_remove(fd, path);
	control_send(client, &(struct control_message){ .code = ret }, NULL);
	_exit(0);
}

/*
 * For a directory that has no manager: starts one, or without `options` removes the directory and
 * gives -ENOENT. Returns a socket or a negative errno. The lock is taken in a session of its own,
 * so that stopping this command cannot keep it from the others.
 */
static int start_or_clear(const struct options *options, const char *home, const char *path,
			  int directory_fd)
{
	struct control_message outcome;
	struct message_fds none;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		return -errno;

	/* Forking twice keeps the manager from becoming a child of the program. */
	pid_t child = fork();

	if (!child) {
		close(pair[0]);
		manager_raise_limits();
		child = fork();
		if (!child && setsid() > 0)
			take_over(options, home, path, directory_fd, pair[1]);
		if (child <= 0)
			control_send(pair[1], &(struct control_message){ .code = -ENOMEM }, NULL);
		_exit(0);
	}

	int ret = child < 0 ? -ENOMEM : 0;

	close(pair[1]);
	if (!ret) {
		waitpid(child, NULL, 0);
		ret = control_receive(pair[0], &outcome, &none);
	}
	if (!ret && !(ret = outcome.code))
		return pair[0];
	close(pair[0]);
	return ret;
}

int attach_fail_silent(const char *name)
{
	return fail(-ETIMEDOUT, "the manager of fabric '%s' does not answer; is it stopped?", name);
}

static int greet(struct attachment *attachment, const struct fabric_settings *settings, bool is_new)
{
	const char *name = settings->name;
	struct control_message reply;
	int ret = control_hello(attachment->socket, &reply, &attachment->fabric);

	attachment->manager_pid = (pid_t)reply.pid;
	if (!ret || (ret == -ECONNRESET && !is_new))
		return ret ? -EAGAIN : 0;
	if (ret == -EPROTONOSUPPORT)
		return fail(ret,
			    "fabric '%s' runs softhca %s, and this is %s; end it with 'softhca "
			    "down', or choose another --fabric",
			    name, reply.data, control_version());
	if (ret == -ENOSPC || ret == -EDQUOT)
		return fail(ret,
			    "cannot start fabric '%s': the file system of %s is full; free some "
			    "space, or set " RUNTIME_DIRECTORY_VARIABLE,
			    name, directory_base());
	if (ret == -ENODEV)
		return fail(ret, "there is no network interface '%s'; 'ip link' lists them",
			    settings->netdev);
	if (ret == -EADDRINUSE && settings->netdev[0])
		return fail(ret,
			    "UDP port 4791 on %s is taken, by another fabric, another program or a "
			    "kernel RoCE device such as rxe; see 'ss -ulp' and 'rdma link'",
			    settings->netdev);
	if (ret == -EPERM && settings->netdev[0])
		return fail(-EIO,
			    "cannot bind a socket to %s; an ordinary user needs Linux 5.7 for that",
			    settings->netdev);
	if (ret == -ETIMEDOUT)
		return attach_fail_silent(name);
	if (ret == -ECONNRESET)
		return fail(ret, "the manager of fabric '%s' has ended while it started", name);
	return fail(-EIO, "cannot %s fabric '%s': %s", is_new ? "start" : "join", name,
		    strerror(-ret));
}

static int cannot_use(const char *path, int error)
{
	if (error == -EPERM)
		return fail(error,
			    "%s is open to others, or cannot be made; choose another --fabric",
			    path);
	return fail(-EIO, "cannot use %s: %s; " RUNTIME_DIRECTORY_VARIABLE " chooses another place",
		    path, strerror(-error));
}

/* Returns -EAGAIN if the manager makes way for one with this process's limit on descriptors. */
static int join(struct attachment *attachment, const struct fabric_settings *settings)
{
	struct control_message message = { .code = CONTROL_RETIRE };
	struct rlimit files = { 0 };

	getrlimit(RLIMIT_NOFILE, &files);
	message.descriptor_limit = (uint32_t)min_u64(files.rlim_max, UINT32_MAX);
	control_set_data(&message, control_version(), strlen(control_version()));

	struct message_fds fds;
	int ret = control_call(attachment->socket, &message, NULL, &fds);

	if (ret == -ETIMEDOUT)
		return attach_fail_silent(settings->name);
	if (ret)
		return greet(attachment, settings, false);
	message_close_fds(&attachment->predecessor);
	attachment->predecessor = fds;
	attachment->settings = message.settings;
	return -EAGAIN;
}

static int start(const struct attachment *attachment, const struct options *options,
		 const char *home, int directory_fd)
{
	struct options chosen = *options;

	if (attachment->settings.name[0])
		chosen.settings = attachment->settings;
	return start_or_clear(&chosen, home, attachment->directory, directory_fd);
}

/* Returns -EAGAIN while another process is starting or ending the manager. */
static int enter(struct attachment *attachment, const struct options *options,
		 enum attach_mode mode, const char *home, int directory_fd)
{
	const struct fabric_settings *settings = &options->settings;
	struct timeval patience = { .tv_sec = CONTROL_PATIENCE_S };
	const char *path = attachment->directory;
	bool starts = mode == ATTACH_OR_START;
	int ret = control_connect(path);
	bool is_absent = ret == -ENOENT || ret == -ECONNREFUSED;

	if (is_absent)
		ret = starts ? start(attachment, options, home, directory_fd)
			     : start_or_clear(NULL, home, path, directory_fd);
	if (ret == -EAGAIN || ret == -ENOENT)
		return ret;
	if (ret == -ETIMEDOUT)
		return attach_fail_silent(settings->name);
	if (ret < 0) {
		clear_directory(path, directory_fd);
		return fail(-EIO, "cannot %s fabric '%s': %s",
			    is_absent && starts ? "start" : "reach", settings->name,
			    strerror(-ret));
	}
	attachment->socket = ret;
	attachment->has_started = is_absent;
	setsockopt(attachment->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	ret = mode == ATTACH_ANY_VERSION ? 0
	      : starts && !is_absent	 ? join(attachment, settings)
					 : greet(attachment, settings, is_absent);
	if (ret)
		os_close(&attachment->socket);
	if (ret == -ECONNRESET)
		clear_directory(path, directory_fd); /* its own manager has died */
	return ret;
}

static int try_attach(struct attachment *attachment, const struct options *options,
		      enum attach_mode mode, const char *home)
{
	int fd = directory_open(home, mode == ATTACH_OR_START, attachment->directory);

	if (fd == -EAGAIN || (fd == -ENOENT && mode != ATTACH_OR_START))
		return fd;
	if (fd < 0)
		return cannot_use(attachment->directory, fd);

	int ret = enter(attachment, options, mode, home, fd);

	close(fd);
	return ret;
}

static int attach_at(struct attachment *attachment, const struct options *options,
		     enum attach_mode mode, uint64_t namespace)
{
	const struct fabric_settings *settings = &options->settings;
	uint64_t deadline_ns = os_now_ns() + CONTROL_PATIENCE_S * NS_PER_S;
	char home[PATH_MAX / 2];
	int ret;

	os_close(&attachment->socket);
	attachment->fabric = NULL;
	if (directory_base()[0] != '/' ||
	    !directory_home(settings->name, namespace, home, sizeof(home)))
		return fail(-EINVAL,
			    RUNTIME_DIRECTORY_VARIABLE " must be an absolute path, and not "
						       "an overlong one");
	while ((ret = try_attach(attachment, options, mode, home)) == -EAGAIN) {
		if (os_now_ns() > deadline_ns)
			return fail(-ETIMEDOUT,
				    "fabric '%s' is locked by a manager that does not listen",
				    settings->name);
		/* Two that have given way to each other must not meet again. */
		os_sleep_ns(os_random() % (2 * NS_PER_MS));
	}
	return ret;
}

/*
 * To --netdev, another network namespace is another host. If the name is in use in another, the
 * fabric gets a directory for this namespace alone, which every command looks for first.
 */
int attach(struct attachment *attachment, const struct options *options, enum attach_mode mode)
{
	const struct fabric_settings *settings = &options->settings;
	uint64_t namespace = os_namespace("net");
	struct rlimit file_size;

	*attachment = (struct attachment){ .socket = -1 };
	if (mode == ATTACH_OR_START && !getrlimit(RLIMIT_FSIZE, &file_size) &&
	    file_size.rlim_cur != RLIM_INFINITY)
		return fail(-EFBIG, "the adapter's shared memory is a huge sparse file, which "
				    "'ulimit -f' forbids; set it to unlimited");

	int ret = attach_at(attachment, options, mode == ATTACH_OR_START ? ATTACH_IF_RUNNING : mode,
			    namespace);

	if (ret == -ENOENT)
		ret = attach_at(attachment, options, mode, 0);
	if (!ret && settings->netdev[0] && attachment->fabric &&
	    !fabric_is_cluster(attachment->fabric) &&
	    attachment->fabric->hosts[0].network.namespace != namespace)
		ret = attach_at(attachment, options, mode, namespace);
	if (!ret && attachment->predecessor.count)
		control_call(attachment->socket, &(struct control_message){ .code = CONTROL_HOLD },
			     &attachment->predecessor, NULL);
	message_close_fds(&attachment->predecessor);
	if (ret || !attachment->fabric)
		return ret;
	return options_agree(options, attachment->fabric) && view_enter(attachment, options)
		       ? 0
		       : -EINVAL;
}

int attach_to_any(struct attachment *attachment, struct options *options, bool prefers_subnet)
{
	static const char *const names[] = { "ib", "roce", "iwarp", "ib" };
	struct options other = *options;
	int ret = -ENOENT;

	if (options->given & NAMING_OPTIONS)
		ret = attach(attachment, options, ATTACH_IF_RUNNING);
	for (size_t i = !prefers_subnet;
	     ret == -ENOENT && !(options->given & NAMING_OPTIONS) && i < ARRAY_SIZE(names); i++) {
		snprintf(other.settings.name, sizeof(other.settings.name), "%s", names[i]);
		ret = attach(attachment, &other, ATTACH_IF_RUNNING);
	}
	if (!ret)
		*options = other;
	return ret == -ENOENT ? fail(ret, "fabric '%s' is not running", options->settings.name)
			      : ret;
}

enum model attach_model(const struct attachment *attachment, const struct options *options)
{
	return options->given & OPTION_BIT(OPTION_MODEL)
		       ? options->settings.model
		       : attachment->fabric->settings.model % MODELS;
}

/* The socket closes when the manager has removed its files and exited. */
bool attach_end_fabric(const struct attachment *attachment)
{
	struct pollfd closed = { .fd = attachment->socket, .events = POLLRDHUP };

	control_send(attachment->socket, &(struct control_message){ .code = CONTROL_DOWN }, NULL);
	return poll(&closed, 1, CONTROL_PATIENCE_S * 1000) == 1;
}

void detach(struct attachment *attachment)
{
	if (attachment->subnet)
		munmap(attachment->subnet, attachment->subnet->bytes);
	if (attachment->fabric)
		munmap(attachment->fabric, sizeof(*attachment->fabric));
	os_close(&attachment->socket);
	*attachment = (struct attachment){ .socket = -1 };
}
