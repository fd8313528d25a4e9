/* A port that the command line names, opened. */
#pragma once

#include "tools/cli/options.h"

struct place {
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint8_t number;
	uint16_t id;
	char name[24]; /* DEVICE:PORT */
};

/* `text` is DEVICE[:PORT], or NULL for the first. Returns 0, or an exit status after reporting. */
int place_open(struct place *place, const char *text);

/* The same, for a command whose only argument is that text. */
int place_open_argument(struct place *place, const struct options *options);

/* Takes an asynchronous event. Returns false if it says that the fabric has ended. */
bool place_take_event(const struct place *place, enum ibv_event_type *type);

/* Reports the errno of a verb, and returns false. */
bool place_fail(const struct place *place, const char *what);
