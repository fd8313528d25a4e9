#include "tools/cluster/init.h"

#include "manager/manager.h"
#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cli/sandbox.h"
#include "tools/cli/subnet.h"
#include "tools/cli/supervision.h"
#include "tools/cluster/environment.h"
#include "tools/cluster/host.h"
#include "tools/cluster/logins.h"
#include "tools/cluster/switch.h"
#include "tools/cluster/wiring.h"
#include "util/os.h"

#include <linux/capability.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

enum source { SOURCE_SIGNALS, SOURCE_LIFELINE, SOURCE_DOORBELL, SOURCE_LOGINS, SOURCES };

/* The manager opens each host's sockets in that host's network namespace. */
static bool start_fabric(struct cluster *cluster)
{
	struct attachment *attachment = &cluster->attachment;
	struct options naming = { .settings = cluster->options.settings };
	int ret = attach(attachment, &naming, ATTACH_ANY_VERSION);

	if (ret == -ENOENT) {
		cluster_pass_capability(CAP_SYS_ADMIN);
		ret = attach(attachment, &cluster->options, ATTACH_OR_START);
		cluster_pass_capability(-1);
	}
	return !ret &&
	       (attachment->has_started ||
		fail(false, "fabric '%s' is running already; a cluster needs one of its own",
		     naming.settings.name));
}

/*
 * A manager that is stopped, or is emptying its directory on a slow disk, would die with init. One
 * that was killed has left its directory, which attaching removes.
 */
static void end_fabric(const struct cluster *cluster)
{
	pid_t manager = cluster->attachment.manager_pid;

	if (!attach_end_fabric(&cluster->attachment) && !kill(manager, SIGKILL))
		waitpid(manager, NULL, 0);
	attach(&(struct attachment){ 0 }, &cluster->options, ATTACH_ANY_VERSION);
}

static bool build(struct cluster *cluster, int doorbell)
{
	if (!wiring_open(cluster) || !environment_write_files(cluster))
		return false;
	for (uint32_t host = 0; host < cluster->host_count; host++)
		if (!host_create(cluster, host, doorbell))
			return false;
	if (!wiring_await_links(cluster) || (cluster_is_shaped(cluster) && !switch_start(cluster)))
		return false;
	return hosts_boot(cluster, 0, cluster->host_count);
}

/* A host loses its link before its processes, so that it says no farewell. */
static void follow_faults(struct cluster *cluster)
{
	struct fabric *fabric = cluster->attachment.fabric;
	uint32_t changes = fabric->fault_changes;

	for (uint32_t i = 0; i < cluster->host_count; i++) {
		struct cluster_host *host = &cluster->hosts[i];
		uint32_t power_changes = fabric->hosts[i].power_changes;
		bool has_changed = power_changes != host->power_changes,
		     is_on = power_changes % 2 == 0;

		if (has_changed && host->power_changes % 2 == 0) {
			wiring_plug(cluster, i, false, host->side);
			host_power_off(cluster, i);
		}
		wiring_plug(cluster, i,
			    is_on && !fabric_port(fabric, host_first_port(fabric, i))->is_cut,
			    fabric->hosts[i].side);
		if (has_changed && is_on)
			hosts_boot(cluster, i, i + 1);
		host->power_changes = power_changes;
	}
	fabric->fault_changes_served = changes + 1;
}

/*
 * It stays in the caller's process group, and so has the terminal. That group has no number here,
 * and a shell could not return to it as it ends.
 */
static pid_t start_program(struct cluster *cluster, uint32_t host)
{
	char **arguments = program_or_shell(cluster->options.arguments);
	pid_t child = fork();

	if (child)
		return child;
	if (!cluster->options.arguments[0] && cluster->has_terminal && !setpgid(0, 0))
		tcsetpgrp(STDIN_FILENO, getpid());
	if (!host_enter(cluster, host, cluster->directory) || !environment_set(cluster, host))
		_exit(EXIT_OURS);
	execvp(arguments[0], arguments);
	_exit(program_cannot_run(arguments[0], errno));
}

/* A signal from outside the cluster has no sender here. Returns whether the program has ended. */
static bool take_signal(const struct cluster *cluster, int fd, pid_t program, int *status)
{
	struct signalfd_siginfo info;
	int ended;

	if (read(fd, &info, sizeof(info)) == sizeof(info) && info.ssi_signo != SIGCHLD &&
	    info.ssi_code <= SI_USER && !info.ssi_pid)
		kill(program, (int)info.ssi_signo);
	for (pid_t child; (child = waitpid(-1, &ended, WNOHANG)) > 0;) {
		if (child == program) {
			*status = ended;
			return true;
		}
		logins_note_end(cluster, child, ended);
	}
	return false;
}

static int serve(struct cluster *cluster, const int *fds, pid_t program)
{
	struct pollfd sources[SOURCES];
	int status = W_EXITCODE(0, SIGKILL);
	eventfd_t rings;

	for (enum source source = 0; source < SOURCES; source++)
		sources[source] = (struct pollfd){ fds[source], POLLIN };
	while (poll(sources, SOURCES, -1) < 0 || !sources[SOURCE_LIFELINE].revents) {
		if (sources[SOURCE_DOORBELL].revents && !eventfd_read(fds[SOURCE_DOORBELL], &rings))
			follow_faults(cluster);
		if (sources[SOURCE_LOGINS].revents)
			logins_serve(cluster);
		if (sources[SOURCE_SIGNALS].revents &&
		    take_signal(cluster, fds[SOURCE_SIGNALS], program, &status))
			break;
	}
	return status;
}

static int run(struct cluster *cluster, struct faults *faults, int lifeline)
{
	struct supervision supervision = { &cluster->attachment, &cluster->options, faults };
	sigset_t all;
	uint32_t first = 0;

	sigfillset(&all);

	int fds[SOURCES] = { signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK), lifeline,
			     eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), logins_open(cluster) };

	if (cluster->options.node &&
	    !view_find_host(cluster->attachment.fabric, cluster->options.node, &first))
		return W_EXITCODE(EXIT_USAGE, 0);
	cluster->options.node = NULL;
	unsetenv(options_variable(OPTION_NODE));
	if (fds[SOURCE_LOGINS] < 0 || !build(cluster, fds[SOURCE_DOORBELL]))
		return W_EXITCODE(EXIT_OURS, 0);

	int ret = supervision_begin(&supervision, true);

	if (ret)
		return W_EXITCODE(ret, 0);
	cluster->run = supervision.run->id;
	follow_faults(cluster);

	pid_t program = start_program(cluster, first);

	if (program < 0)
		return fail(W_EXITCODE(EXIT_OURS, 0), "cannot fork: %s", strerror(errno));

	/* So that it can still clear up when the whole process group is killed. */
	setsid();

	int status = serve(cluster, fds, program);

	hosts_kill(cluster, 0, cluster->host_count);
	return supervision_end(&supervision, status);
}

int init_run(const struct options *options, struct faults *faults, int lifeline, bool has_terminal)
{
	static struct cluster cluster;
	sigset_t all;

	cluster.options = *options;
	cluster.has_terminal = has_terminal;
	cluster.host_count = options->settings.host_count;
	cluster.directory_fd = os_open(AT_FDCWD, ".", O_PATH);
	if (!getcwd(cluster.directory, sizeof(cluster.directory)))
		cluster.directory[0] = 0;
	getrlimit(RLIMIT_NOFILE, &cluster.files);
	manager_raise_limits();
	if (!hosts_prepare(&cluster) || !start_fabric(&cluster))
		return W_EXITCODE(EXIT_OURS, 0);
	os_advise((uintptr_t)cluster.attachment.fabric, sizeof(struct fabric), MADV_DOFORK);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &cluster.blocked);
	cluster.ignores_children = signal(SIGCHLD, SIG_DFL) == SIG_IGN;

	int status = run(&cluster, faults, lifeline);

	end_fabric(&cluster);
	return status;
}
