/* The commands that start, join and end a fabric. */
#include "tools/cli/commands.h"

#include "ipc/debug_settings.h"
#include "ipc/lease.h"
#include "tools/cli/capture.h"
#include "tools/cli/fault.h"
#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cli/supervisor.h"
#include "util/os.h"

#include <poll.h>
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

static int cannot_run(const char *name, int error)
{
	if (error == ENOENT && !strchr(name, '/'))
		return fail(EXIT_NOT_FOUND, "cannot run '%s': not found in PATH", name);
	return fail(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run '%s': %s", name,
		    strerror(error));
}

static int execute(const struct attachment *attachment, const char *path, char **arguments)
{
	const char *obstacle = program_obstacle(path);

	if (obstacle)
		report("warning: %s %s, so it will see no adapter", path, obstacle);
	hold_fabric(attachment);
	execvp(path, arguments);
	return cannot_run(arguments[0], errno);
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

/* The socket closes when the manager has removed its files and exited. */
static bool end_fabric(const struct attachment *attachment)
{
	struct pollfd closed = { .fd = attachment->socket, .events = POLLRDHUP };

	control_send(attachment->socket, &(struct control_message){ .code = CONTROL_DOWN }, NULL);
	return poll(&closed, 1, CONTROL_PATIENCE_S * 1000) == 1;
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
	end_fabric(attachment);
}

static int supervise(const struct attachment *attachment, const struct options *options,
		     const struct faults *faults, const struct run *run, const char *path,
		     char **arguments)
{
	const char *file = options->capture_file;
	struct capture capture;
	int status;

	if (file && !capture_start(&capture, attachment, file, false))
		return EXIT_OURS;
	if (file && !strcmp(file, "-"))
		dup2(STDERR_FILENO, STDOUT_FILENO);
	if (supervisor_fork(&status))
		_exit(execute(attachment, path, arguments));

	uint32_t findings = run ? run->findings : 0;
	bool is_whole = !file || capture_finish(&capture);

	if (run)
		faults_report_unmatched(faults, run);
	if (findings || (status && options->given & OPTION_BIT(OPTION_CHECK)))
		report("--check has %u finding%s, with --seed %" PRIu64, findings,
		       findings == 1 ? "" : "s", options->seed);
	if (shelters_manager(attachment))
		outlast_other_containers(attachment);
	return status	  ? supervisor_imitate(status)
	       : findings ? EXIT_FINDINGS
	       : is_whole ? EXIT_SUCCESS
			  : EXIT_OURS;
}

/* Returns NULL after reporting. */
static const struct run *begin_run(const struct attachment *attachment)
{
	struct control_message message = { .code = CONTROL_RUN };
	int ret = control_call(attachment->socket, &message, NULL, NULL);
	char text[16];

	if (ret == -EUSERS)
		return fail(NULL, "the fabric has %d runs with faults or checks already", MAX_RUNS);
	if (ret)
		return fail(NULL, "the manager did not answer: %s", strerror(-ret));
	snprintf(text, sizeof(text), "%u", message.run);
	program_set_variable(RUN_VARIABLE, text);
	return &attachment->fabric->runs[message.run % MAX_RUNS];
}

static enum model model_of(const struct options *options, const struct attachment *attachment)
{
	return options->given & OPTION_BIT(OPTION_MODEL)
		       ? options->settings.model
		       : attachment->fabric->settings.model % MODELS;
}

static int run_with(struct faults *faults, const struct options *options)
{
	char *shell = getenv("SHELL"), path[PATH_MAX];
	char *shell_only[] = { shell && shell[0] ? shell : "/bin/sh", NULL };
	char **arguments = options->arguments[0] ? options->arguments : shell_only;
	bool checks = options->given & OPTION_BIT(OPTION_CHECK);
	struct attachment attachment;
	const struct run *run = NULL;
	int ret = program_find(arguments[0], path);

	if (ret)
		return cannot_run(arguments[0], -ret);
	if (attach(&attachment, options, ATTACH_OR_START) ||
	    !program_environment(options, model_of(options, &attachment), attachment.directory,
				 program_set_variable) ||
	    ((checks || faults->count) && !(run = begin_run(&attachment))))
		return EXIT_OURS;
	if ((ret = faults_inject(faults, &attachment, options, true)))
		return ret == EXIT_USAGE ? ret : EXIT_OURS;

	/* A `softhca run` among its descendants must not do these again. */
	unsetenv(options_variable(OPTION_FAULT));
	unsetenv(options_variable(OPTION_FAULT_PLAN));
	unsetenv(options_variable(OPTION_CAPTURE));
	/* A container's other processes end with its first, which must therefore report itself. */
	if (checks || options->capture_file || (run && getpid() == 1) ||
	    shelters_manager(&attachment))
		return supervise(&attachment, options, faults, run, path, arguments);
	if (run)
		faults_report_at_exit(faults, run);
	return execute(&attachment, path, arguments);
}

int command_run(const struct options *options)
{
	return faults_with(options, run_with);
}

int command_nic(const struct options *options)
{
	struct attachment attachment;
	char path[PATH_MAX];

	if (!program_find_own(SOFTHCA_NIC_PROGRAM, path))
		return fail(EXIT_FAILURE,
			    "cannot find " SOFTHCA_NIC_PROGRAM " in " SOFTHCA_LIBRARY_FROM_BIN
			    " from the command's directory");
	if (attach(&attachment, options, ATTACH_OR_START) ||
	    !program_environment(options, MODEL_SOFTHCA, attachment.directory,
				 program_set_variable))
		return EXIT_FAILURE;
	hold_fabric(&attachment);
	execv(path, options->words - 1);
	return cannot_run(path, errno);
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
	printf("export %s='", name);
	for (; *value; value++)
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	puts("'");
}

static int env_with(struct faults *faults, const struct options *options)
{
	struct attachment attachment;
	int status = keep_fabric(&attachment, faults, options);

	return status || program_environment(options, model_of(options, &attachment),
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

	if (!end_fabric(&attachment)) {
		attach_fail_silent(options->settings.name);
		return EXIT_FAILURE;
	}

	struct message_fds fds;

	if (!control_receive(attachment.socket, &message, &fds) && !message.code && message.count)
		return fail(EXIT_FINDINGS, "--check has had %u finding%s on fabric '%s'",
			    message.count, message.count == 1 ? "" : "s", options->settings.name);
	return EXIT_SUCCESS;
}
