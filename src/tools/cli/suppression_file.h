/* Suppression files, which are written as valgrind's are. */
#pragma once

#include "tools/cli/options.h"
#include "util/text_error.h"

/* Appends a file's suppressions to `out`, in the form of ipc/suppressions.h. It changes `text`. */
bool suppression_file_parse(char *text, FILE *out, struct text_error *error);

/* Under --check, sets the options' `suppressed`. Returns false after reporting. */
bool suppression_files_read(struct options *options);
