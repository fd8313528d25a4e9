/* Injecting the faults that a command line asks for. */
#pragma once

#include "cli/attach.h"
#include "cli/fault_spec.h"

/* Those of --fault and --fault-plan. Returns false after reporting a mistake. */
bool faults_read(struct faults *faults, const struct options *options);

/*
 * Injects all, or none if one names what the fabric lacks. A run's programs have not started yet,
 * so what would happen to them at once waits for their first request. Returns an exit status.
 */
int faults_inject(struct faults *faults, const struct attachment *attachment,
		  const struct options *options, bool is_for_run);
