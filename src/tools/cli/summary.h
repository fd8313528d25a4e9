/* --summary, --summary-json and --require-traffic. */
#pragma once

#include "tools/cli/attach.h"

/* For the attachment's run. `json` may be NULL. Returns an exit status. */
int summary_give(const struct attachment *attachment, const struct options *options, FILE *json);
