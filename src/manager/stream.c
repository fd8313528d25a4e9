#include "manager/streams_private.h"

#include "ipc/capture_feed.h"
#include "manager/cm/mpa_terms.h"
#include "net/tcp.h"
#include "util/os.h"

#include <sys/epoll.h>

#define MAX_STRANGERS 256
#define STRANGER_PATIENCE_NS (10 * NS_PER_S)

/*
 * Our FIN to another host waits this long. Linux's siw fails a send that it is still in when the
 * FIN comes, even if the peer has answered that very send.
 */
#define PARTING_NS (20 * NS_PER_MS)

#define MIN_CHECK_NS (100 * NS_PER_MS)

int stream_expect(struct stream *stream, uint32_t events, void (*ready)(struct watcher *watcher))
{
	stream->watcher.ready = ready;
	return watcher_set(stream->streams->epoll, &stream->watcher, events);
}

struct stream *stream_create(struct streams *streams, uint32_t host, int fd, enum qp_path path)
{
	struct stream *stream = calloc(1, sizeof(*stream));

	if (!stream) {
		os_close(&fd);
		return NULL;
	}
	stream->watcher.fd = fd;
	stream->streams = streams;
	stream->host = host;
	stream->terms.path = (uint8_t)path;
	stream->is_remote = path == QP_PATH_REMOTE;
	list_init(&stream->stranger_node);
	list_init(&stream->parting_node);
	return stream;
}

void stream_meet(struct stream *stream)
{
	stream->streams->stranger_count -= !list_empty(&stream->stranger_node);
	list_remove(&stream->stranger_node);
}

/* The process has a descriptor too, so closing ours would not end the stream. */
void stream_part(struct stream *stream)
{
	struct streams *streams = stream->streams;

	stream_expect(stream, 0, NULL);
	if (!stream->is_remote) {
		shutdown(stream->watcher.fd, SHUT_WR);
		return;
	}
	stream->expires_ns = streams->cm->now_ns + PARTING_NS;
	list_append(&streams->parting, &stream->parting_node);
}

static void stop_supervising(struct stream *stream)
{
	if (stream->check.start)
		interval_remove(&stream->streams->checks, &stream->check);
	stream->check.start = 0;
}

void stream_supervise(struct stream *stream)
{
	uint64_t due_ns = stream->streams->cm->now_ns +
			  max_u64(stream->patience_ms * NS_PER_MS / 3, MIN_CHECK_NS);

	stop_supervising(stream);
	if (!stream->patience_ms)
		return;
	stream->check = (struct interval){ due_ns, due_ns + 1 };
	interval_insert(&stream->streams->checks, &stream->check);
}

void stream_destroy(struct stream *stream)
{
	stream_meet(stream);
	stop_supervising(stream);
	stream_expect(stream, 0, NULL);
	if (stream->other)
		stream->other->other = NULL;
	if (stream->id)
		stream->id->stream = NULL;
	stream->id = NULL;
	if (!list_empty(&stream->parting_node))
		return;
	os_close(&stream->watcher.fd);
	free(stream);
}

void stream_turn_away(struct stream *stream)
{
	cm_count_drop(stream->streams->cm, stream->host);
	stream_destroy(stream);
}

void stream_adopt(struct stream *stream, struct cm_id *id)
{
	uint64_t patience_ns =
		id->ack_timeout ? STREAM_TIMEOUTS * timeout_code_ns(id->ack_timeout) : 0;

	stream->id = id;
	id->stream = stream;
	stream->terms.port_number = port_id_number(id->port);
	stream->terms.dgid = id->dgid;
	stream->terms.ack_timeout = id->ack_timeout;
	if (stream->is_remote)
		stream->patience_ms = (uint32_t)((patience_ns + NS_PER_MS - 1) / NS_PER_MS);
	tcp_tune(stream->watcher.fd, id->tos, stream->patience_ms);
}

static void show_frame(struct stream *stream, const uint8_t *frame, size_t length, bool is_inbound)
{
	struct fabric *fabric = stream->streams->cm->fabric;
	struct udp_tuple *ends = &stream->terms.ends;

	*ends = (struct udp_tuple){ { gid_from_ip(&stream->own), gid_from_ip(&stream->peer) },
				    be16toh(stream->own.in.sin_port),
				    be16toh(stream->peer.in.sin_port) };
	if (capture_is_on(fabric) &&
	    (!is_inbound || (stream->is_remote && !fabric_is_cluster(fabric))))
		capture_send(
			fabric,
			&(struct capture_record){ CAPTURE_MPA_START,
						  is_inbound ? udp_tuple_reversed(ends) : *ends },
			&(struct iovec){ (void *)frame, length }, 1);
}

/* A new stream always has room for it. */
bool stream_send_frame(struct stream *stream, const uint8_t *frame, size_t length)
{
	show_frame(stream, frame, length, false);
	return send(stream->watcher.fd, frame, length, MSG_NOSIGNAL) == (ssize_t)length;
}

bool stream_send_reply(struct stream *stream, const struct rdma_ucm_conn_param *param,
		       const uint8_t *data, uint8_t length)
{
	struct mpa_start reply =
		mpa_make_reply(stream->streams->cm->fabric, &stream->start, param, &stream->terms);
	uint8_t frame[MPA_MAX_START_BYTES];

	reply.private_data = data;
	reply.private_bytes = length;
	return stream_send_frame(stream, frame, mpa_start_encode(&reply, frame));
}

int stream_read_frame(struct stream *stream, bool is_reply)
{
	for (;;) {
		size_t wanted =
			mpa_start_decode(stream->frame, stream->frame_bytes, &stream->start);

		if (wanted && wanted == stream->frame_bytes)
			show_frame(stream, stream->frame, wanted, true);
		if (wanted == stream->frame_bytes || !wanted)
			return wanted && stream->start.is_reply == is_reply ? 0 : -EPROTO;

		ssize_t length = recv(stream->watcher.fd, stream->frame + stream->frame_bytes,
				      wanted - stream->frame_bytes, 0);

		if (length <= 0)
			return length ? -errno : -ECONNRESET;
		stream->frame_bytes += (size_t)length;
	}
}

static struct stream *oldest_stranger(struct streams *streams)
{
	return container_of(streams->strangers.next, struct stream, stranger_node);
}

void stream_await_request(struct stream *stream, void (*ready)(struct watcher *watcher))
{
	struct streams *streams = stream->streams;

	if (stream->is_remote) {
		if (streams->stranger_count == MAX_STRANGERS)
			stream_turn_away(oldest_stranger(streams));
		stream->expires_ns = streams->cm->now_ns + STRANGER_PATIENCE_NS;
		list_append(&streams->strangers, &stream->stranger_node);
		streams->stranger_count++;
	}
	if (stream_expect(stream, EPOLLIN, ready))
		stream_turn_away(stream);
}

static uint64_t drop_strangers(struct streams *streams, uint64_t now_ns)
{
	list_for_each(struct stream, stream, &streams->strangers, stranger_node) {
		if (stream->expires_ns > now_ns)
			return stream->expires_ns;
		stream_turn_away(stream);
	}
	return NEVER;
}

static uint64_t finish_parting(struct streams *streams, uint64_t now_ns)
{
	list_for_each(struct stream, stream, &streams->parting, parting_node) {
		if (stream->expires_ns > now_ns)
			return stream->expires_ns;
		list_remove(&stream->parting_node);
		shutdown(stream->watcher.fd, SHUT_WR);
		if (!stream->id)
			stream_destroy(stream);
	}
	return NEVER;
}

static uint64_t supervise(struct streams *streams, uint64_t now_ns)
{
	struct interval *first;

	while ((first = interval_next(&streams->checks, NULL, 0, NEVER)) &&
	       first->start <= now_ns) {
		struct stream *stream = container_of(first, struct stream, check);
		int fd = stream->watcher.fd;

		tcp_set_patience(fd, tcp_is_held_up(fd) ? 0 : stream->patience_ms);
		stream_supervise(stream);
	}
	return first ? first->start : NEVER;
}

uint64_t streams_advance(struct streams *streams, uint64_t now_ns)
{
	return min_u64(min_u64(drop_strangers(streams, now_ns), finish_parting(streams, now_ns)),
		       supervise(streams, now_ns));
}
