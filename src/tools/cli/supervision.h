/* What `run` and `cluster` do around their program: faults, checks, and what they record. */
#pragma once

#include "tools/cli/capture.h"
#include "tools/cli/fault.h"
#include "tools/cli/journal_reader.h"

/* These leave work for when the program has ended. */
#define SUPERVISED_OPTIONS                                                                  \
	(OPTION_BIT(OPTION_CHECK) | OPTION_BIT(OPTION_CAPTURE) | OPTION_BIT(OPTION_TRACE) | \
	 TOTALS_OPTIONS)

/* The caller sets the first three. */
struct supervision {
	const struct attachment *attachment;
	const struct options *options;
	struct faults *faults;
	const struct run *run; /* NULL if nothing needs one */
	struct capture capture;
	struct journal_reader journal;
	FILE *summary, *findings, *trace; /* each NULL unless its option names a file */
};

/* It changes the environment for the program. Returns 0, or an exit status after reporting. */
int supervision_begin(struct supervision *supervision, bool is_cluster);

/* Takes the program's wait status, and returns the one to end with. */
int supervision_end(struct supervision *supervision, int status);
