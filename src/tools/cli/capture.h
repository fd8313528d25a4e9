/*
 * Capturing a fabric's packets. A process of its own writes them, and ends the file properly once
 * the command has gone, however that went.
 */
#pragma once

#include "tools/cli/attach.h"

struct capture {
	pid_t writer;
	int lifeline;
};

/* `path` is - for stdout. Returns false after reporting. With `tells`, its end is reported. */
bool capture_start(struct capture *capture, const struct attachment *attachment, const char *path,
		   bool tells);

/* Waits until the file is whole. Returns false if the writer has reported a failure. */
bool capture_finish(struct capture *capture);

/* Returns the exit status. */
int command_capture(const struct options *options);
