/* Completion channels. */
#pragma once

#include "front/verbs/handles.h"

/* These three need the adapter lock. */
int channel_init(struct channel *channel, struct context *context);
int channel_fini(struct channel *channel);
void channel_end(struct channel *channel); /* whoever then finds no event gets -EIO */

static inline uint8_t channel_bit(const struct channel *channel)
{
	return (uint8_t)channel->serial;
}

/* The front end's `notify`. */
void channel_post(struct cq *cq);
void channel_note_unfinished(struct cq *cq);

/* The front end's `silent_channel`. */
int channel_silent_fd(const struct cq *cq);

/* Drops a CQ's queued events. After that, its `handed` stays as it is. */
void channel_purge(struct cq *cq);

/* Waits for an event. Returns 0 or a negative errno. */
int channel_get_event(struct channel *channel, struct cq_handle **result);
