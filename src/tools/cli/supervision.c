#include "tools/cli/supervision.h"

#include "ipc/debug_settings.h"
#include "tools/cli/findings_json.h"
#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cli/summary.h"
#include "tools/cli/trace_export.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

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

/* Before the program runs, so that a wrong path does not cost its result. */
static bool open_output(const char *path, FILE **file)
{
	if (path)
		*file = strcmp(path, "-") ? fopen(path, "we") : stdout;
	return !path || *file || fail(false, "cannot write %s: %s", path, strerror(errno));
}

static bool begin_outputs(struct supervision *supervision)
{
	const struct options *options = supervision->options;

	if (!open_output(options->summary_file, &supervision->summary) ||
	    !open_output(options->findings_file, &supervision->findings) ||
	    !open_output(options->trace_file, &supervision->trace))
		return false;
	return (!supervision->findings && !supervision->trace) ||
	       journal_reader_open(&supervision->journal, supervision->attachment,
				   supervision->trace ? JOURNAL_READ_TRACE : JOURNAL_READ_FINDINGS);
}

static bool is_written(FILE *file, const char *path)
{
	return !file || (!fflush(file) && !ferror(file)) ||
	       fail(false, "cannot write %s: %s", path, strerror(errno));
}

static bool write_journal(struct supervision *supervision)
{
	const struct options *options = supervision->options;

	if (supervision->findings) {
		json_t *json =
			findings_json(&supervision->journal, supervision->run, options->seed);

		json_dumpf(json, supervision->findings, JSON_INDENT(2));
		fputc('\n', supervision->findings);
		json_decref(json);
	}

	bool has_findings = is_written(supervision->findings, options->findings_file);

	if (supervision->trace)
		trace_export(&supervision->journal, supervision->trace, options->trace_file);
	journal_reader_close(&supervision->journal);
	return is_written(supervision->trace, options->trace_file) && has_findings;
}

int supervision_begin(struct supervision *supervision, bool is_cluster)
{
	const struct options *options = supervision->options;
	const char *file = options->capture_file;
	bool needs_run = is_cluster || supervision->faults->count ||
			 options->given & (OPTION_BIT(OPTION_CHECK) | TOTALS_OPTIONS);

	if (!begin_outputs(supervision) ||
	    (needs_run && !(supervision->run = begin_run(supervision->attachment))))
		return EXIT_OURS;

	int ret = faults_inject(supervision->faults, supervision->attachment, options, true);

	if (ret)
		return ret == EXIT_USAGE ? ret : EXIT_OURS;

	/* A `softhca run` among the program's descendants must not do these again. */
	unsetenv(options_variable(OPTION_FAULT));
	unsetenv(options_variable(OPTION_FAULT_PLAN));
	for (enum option_id id = OPTION_CAPTURE; id < OPTION_JSON; id++)
		unsetenv(options_variable(id));
	if (file && !capture_start(&supervision->capture, supervision->attachment, file, false))
		return EXIT_OURS;
	if (file && !strcmp(file, "-"))
		dup2(STDERR_FILENO, STDOUT_FILENO);
	return 0;
}

int supervision_end(struct supervision *supervision, int status)
{
	const struct options *options = supervision->options;
	uint32_t findings = supervision->run ? supervision->run->findings : 0;
	bool is_whole = !options->capture_file || capture_finish(&supervision->capture);

	is_whole &= write_journal(supervision);
	if (supervision->run)
		faults_report_unmatched(supervision->faults, supervision->run);
	if (findings || (status && options->given & OPTION_BIT(OPTION_CHECK)))
		report("--check has %u finding%s, with --seed %" PRIu64, findings,
		       findings == 1 ? "" : "s", options->seed);

	int verdict = options->given & TOTALS_OPTIONS
			      ? summary_give(supervision->attachment, options, supervision->summary)
			      : EXIT_SUCCESS;

	return status ? status
		      : W_EXITCODE(findings   ? EXIT_FINDINGS
				   : is_whole ? verdict
					      : EXIT_OURS,
				   0);
}
