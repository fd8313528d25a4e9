/* One socket of streams.c: its life, and MPA's start frames on it. */
#pragma once

#include "manager/cm/cm_private.h"
#include "manager/streams.h"
#include "manager/watcher.h"
#include "proto/mpa.h"

struct stream {
	struct watcher watcher;
	struct streams *streams;
	struct cm_id *id;     /* NULL for a stranger */
	struct stream *other; /* its other end, if that is of this fabric and still there */
	struct stream_terms terms;
	uint32_t host;
	bool is_remote, awaits_owner;

	union ip_address own, peer;
	struct list stranger_node, parting_node;
	uint64_t expires_ns;

	uint32_t patience_ms;  /* 0 if it has no timeout */
	struct interval check; /* its start is the time, or 0 */

	size_t frame_bytes;
	uint8_t frame[MPA_MAX_START_BYTES]; /* that is coming, or our request until it has gone */
	struct mpa_start start;
};

/* Takes over `fd`, even if it fails. */
struct stream *stream_create(struct streams *streams, uint32_t host, int fd, enum qp_path path);

/* One that is parting stays until its time. */
void stream_destroy(struct stream *stream);

/* As watcher_set(). */
int stream_expect(struct stream *stream, uint32_t events, void (*ready)(struct watcher *watcher));

/* One from another host is a stranger until it is met, and is turned away if that takes long. */
void stream_await_request(struct stream *stream, void (*ready)(struct watcher *watcher));
void stream_meet(struct stream *stream);
void stream_turn_away(struct stream *stream);

void stream_adopt(struct stream *stream, struct cm_id *id);

/* Keeps the timeout from running while the peer's host answers, and its program reads nothing. */
void stream_supervise(struct stream *stream);

/* Shuts our half, now or soon. */
void stream_part(struct stream *stream);

bool stream_send_frame(struct stream *stream, const uint8_t *frame, size_t length);

/* Without `param` it rejects. */
bool stream_send_reply(struct stream *stream, const struct rdma_ucm_conn_param *param,
		       const uint8_t *data, uint8_t length);

/* Reads no byte past the frame. Returns 0 once it is whole, -EAGAIN, or another negative errno. */
int stream_read_frame(struct stream *stream, bool is_reply);
