/* Injecting the faults that a command line asks for. */
#pragma once

#include "tools/cli/attach.h"
#include "tools/cli/fault_spec.h"

/*
 * Gives `command` those of --fault and --fault-plan, unless one is wrong. Returns an exit status.
 */
int faults_with(const struct options *options,
		int (*command)(struct faults *faults, const struct options *options));

/*
 * Injects all, or none if one names what the fabric lacks. A run's programs have not started yet,
 * so what would happen to them at once waits for their first request. Returns an exit status.
 */
int faults_inject(struct faults *faults, const struct attachment *attachment,
		  const struct options *options, bool is_for_run);

/* Names each of a run's faults that has found nothing to apply to. */
void faults_report_unmatched(const struct faults *faults, const struct run *run);

/* Has another process do that when this one, which is about to become the program, has ended. */
void faults_report_at_exit(const struct faults *faults, const struct run *run);

/* Returns the exit status. */
int command_fault(const struct options *options);
