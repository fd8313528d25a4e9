/* The commands that start, join and end a fabric. */
#include "tools/cli/commands.h"

#include "ipc/lease.h"
#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cli/sandbox.h"
#include "tools/cli/supervision.h"
#include "tools/cli/supervisor.h"
#include "tools/cli/sysfs_mount.h"
#include "util/os.h"

#include <sched.h>
#include <sys/wait.h>

/*
 * The fabric lasts while this process does, whatever it closes, and while any descendant keeps the
 * inherited socket, as one that goes into the background does.
 */
static void hold_fabric(const struct attachment *attachment)
{
	struct control_message message = { .code = CONTROL_HOLD };
	struct message_fds self = { 1, { (int)syscall(SYS_pidfd_open, getpid(), 0) } };

	if (self.fd[0] >= 0)
		control_call(attachment->socket, &message, &self, NULL);
	message_close_fds(&self);
	lease_create(attachment->socket, attachment->directory, 0);
}

static int execute(const struct attachment *attachment, const struct options *options,
		   const char *path, char **arguments)
{
	const char *obstacle = program_obstacle(path);
	bool mounts = options->given & OPTION_BIT(OPTION_SYSFS);

	if (obstacle && !mounts)
		report("warning: %s %s, so it will see no adapter", path, obstacle);
	hold_fabric(attachment);
	if (mounts && !(sandbox_enter(CLONE_NEWNS, "--sysfs") &&
			sysfs_mount(attachment, attachment->node, attachment->directory,
				    attach_model(attachment, options))))
		return EXIT_OURS;
	execvp(path, arguments);
	return program_cannot_run(arguments[0], errno);
}

/* All of a container's processes end with its first, and so would a manager that it has started. */
static bool shelters_manager(const struct attachment *attachment)
{
	return getpid() == 1 && attachment->has_started;
}

static uint32_t count_outsiders(const struct attachment *attachment)
{
	struct control_message message = { .code = CONTROL_OUTSIDERS };

	return control_call(attachment->socket, &message, NULL, NULL) ? 0 : message.count;
}

/* Then ends the fabric, as a manager that is killed would leave its directory. */
static void outlast_other_containers(const struct attachment *attachment)
{
	if (count_outsiders(attachment))
		report("the program has ended, but other containers use fabric '%s'; waiting for "
		       "them",
		       attachment->fabric->settings.name);
	while (count_outsiders(attachment) && supervisor_pause())
		continue;
	attach_end_fabric(attachment);
}

static int supervise(struct supervision *supervision, const char *path, char **arguments)
{
	int status;

	if (supervisor_fork(&status))
		_exit(execute(supervision->attachment, supervision->options, path, arguments));
	status = supervision_end(supervision, status);
	if (shelters_manager(supervision->attachment))
		outlast_other_containers(supervision->attachment);
	return supervisor_imitate(status);
}

static int run_with(struct faults *faults, const struct options *options)
{
	char **arguments = program_or_shell(options->arguments), path[PATH_MAX];
	struct attachment attachment;
	struct supervision supervision = { &attachment, options, faults };
	int ret = program_find(arguments[0], path);

	if (ret)
		return program_cannot_run(arguments[0], -ret);
	if (attach(&attachment, options, ATTACH_OR_START) ||
	    !program_environment(options, attach_model(&attachment, options), attachment.directory,
				 program_set_variable))
		return EXIT_OURS;
	if ((ret = supervision_begin(&supervision, false)))
		return ret;
	/* A container's other processes end with its first, which must therefore report itself. */
	if (options->given & SUPERVISED_OPTIONS || (supervision.run && getpid() == 1) ||
	    shelters_manager(&attachment))
		return supervise(&supervision, path, arguments);
	if (supervision.run)
		faults_report_at_exit(faults, supervision.run);
	return execute(&attachment, options, path, arguments);
}

int command_run(const struct options *options)
{
	return faults_with(options, run_with);
}

/* A fabric that it starts has an adapter for the host, and some for guests. */
#define DEVICES_FOR_GUESTS 4

int command_vfio_user(const struct options *options)
{
	struct options own = *options;
	char path[PATH_MAX], pkey[16], **given = options->arguments;

	if (!given[0] || (given[1] && given[2]))
		return fail(EXIT_USAGE,
			    "vfio-user takes the path of a socket, and perhaps a device");
	if (options->settings.link == LINK_IWARP)
		return fail(EXIT_USAGE,
			    "a ConnectX has no iWARP, so vfio-user needs --link roce or ib");
	if (!program_find_helper(SOFTHCA_VFIO_PROGRAM, path))
		return EXIT_OURS;
	if (!(options->given & OPTION_BIT(OPTION_DEVICES)) && !options->topology_file)
		own.settings.device_count = DEVICES_FOR_GUESTS;
	snprintf(pkey, sizeof(pkey), "%u", options->pkey);
	own.arguments = (char *[]){ path, given[0], pkey, given[1], NULL };
	own.has_own_adapter = true;
	return faults_with(&own, run_with);
}

int command_cluster(const struct options *options)
{
	char path[PATH_MAX];

	if (!program_find_helper(SOFTHCA_CLUSTER_PROGRAM, path))
		return EXIT_OURS;
	options->words[-1] = "softhca";
	execv(path, options->words - 1);
	return program_cannot_run(path, errno);
}

int command_nic(const struct options *options)
{
	struct attachment attachment;
	char path[PATH_MAX];

	if (!program_find_helper(SOFTHCA_NIC_PROGRAM, path) ||
	    attach(&attachment, options, ATTACH_OR_START) ||
	    !program_environment(options, MODEL_SOFTHCA, attachment.directory,
				 program_set_variable))
		return EXIT_FAILURE;
	hold_fabric(&attachment);
	execv(path, options->words - 1);
	return program_cannot_run(path, errno);
}

static int keep_fabric(struct attachment *attachment, struct faults *faults,
		       const struct options *options)
{
	struct control_message message = { .code = CONTROL_KEEP };
	int ret = attach(attachment, options, ATTACH_OR_START)
			  ? EXIT_FAILURE
			  : faults_inject(faults, attachment, options, false);

	if (ret || !(ret = control_call(attachment->socket, &message, NULL, NULL)))
		return ret;
	return fail(EXIT_FAILURE, "the manager did not answer: %s", strerror(-ret));
}

static int up_with(struct faults *faults, const struct options *options)
{
	struct attachment attachment;

	return keep_fabric(&attachment, faults, options);
}

int command_up(const struct options *options)
{
	return faults_with(options, up_with);
}

static void print_export(const char *name, const char *value)
{
	printf("export %s=", name);
	print_for_shell(value);
	putchar('\n');
}

static int env_with(struct faults *faults, const struct options *options)
{
	struct attachment attachment;
	int status = keep_fabric(&attachment, faults, options);

	return status || program_environment(options, attach_model(&attachment, options),
					     attachment.directory, print_export)
		       ? status
		       : EXIT_FAILURE;
}

int command_env(const struct options *options)
{
	return faults_with(options, env_with);
}

int command_down(const struct options *options)
{
	struct control_message message;
	struct attachment attachment;
	int ret = attach(&attachment, options, ATTACH_ANY_VERSION);

	if (ret)
		return ret == -ENOENT ? EXIT_SUCCESS : EXIT_FAILURE;

	if (!attach_end_fabric(&attachment)) {
		attach_fail_silent(options->settings.name);
		return EXIT_FAILURE;
	}

	struct message_fds fds;

	if (!control_receive(attachment.socket, &message, &fds) && !message.code && message.count)
		return fail(EXIT_FINDINGS, "--check has had %u finding%s on fabric '%s'",
			    message.count, message.count == 1 ? "" : "s", options->settings.name);
	return EXIT_SUCCESS;
}
