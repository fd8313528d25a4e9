/* Completion channels. */
#pragma once

#include "hca/adapter.h"
#include "hca/context.h"

struct cq;

struct channel {
	struct ibv_comp_channel ibv; /* its `refcnt` counts the CQs, under the adapter lock */
	struct object object;
	_Atomic bool has_ended; /* with its context */
	pthread_mutex_t mutex;
	struct list ready;	/* CQs with events */
	struct list unfinished; /* CQs that were armed with completions still in them */
};

/* A CQ's place in its channel, under the channel's mutex. */
struct channel_entry {
	struct list ready_node, unfinished_node;
	uint32_t pending, handed;
};

static inline struct channel *to_channel(struct ibv_comp_channel *channel)
{
	return container_of(channel, struct channel, ibv);
}

/* These three need the adapter lock. */
int channel_create(struct context *context, struct channel **result);
int channel_destroy(struct channel *channel);
void channel_end(struct channel *channel); /* whoever then finds no event gets -EIO */

void channel_post(struct cq *cq);
void channel_note_unfinished(struct cq *cq);

/* Drops a CQ's queued events. After that, its `handed` stays as it is. */
void channel_purge(struct cq *cq);

/* Waits for an event. Returns 0 or a negative errno. */
int channel_get_event(struct channel *channel, struct cq **result);
