/* Joins the steps of each request into its life, and each message to the receive that it fills. */
#pragma once

#include "tools/cli/trace_file.h"

struct trace_lives {
	struct trace_file *file;
	void *queues; /* a tree */
};

/* Takes every event, in order. */
void trace_lives_add(struct trace_lives *lives, const struct trace_event *event);

/* Writes those that have not ended, and frees all. */
void trace_lives_finish(struct trace_lives *lives);
