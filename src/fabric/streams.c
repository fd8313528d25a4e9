#include "fabric/streams.h"

#include "base/os.h"
#include "fabric/watcher.h"
#include "mgmt/cm_id.h"
#include "mgmt/mpa_terms.h"
#include "net/sockets.h"
#include "net/tcp.h"
#include "shm/tap.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#define MAX_STRANGERS 256
#define STRANGER_PATIENCE_NS (10 * NS_PER_S)

/*
 * Our FIN to another host waits this long. Linux's siw fails a send that it is still in when the
 * FIN comes, even if the peer has answered that very send.
 */
#define PARTING_NS (20 * NS_PER_MS)

struct stream {
	struct watcher watcher;
	struct streams *streams;
	struct cm_id *id;     /* NULL for a stranger */
	struct stream *other; /* its other end, if that is of this fabric and still there */
	struct stream_terms terms;
	bool is_remote, awaits_owner;

	union ip_address own, peer;
	struct list stranger_node, parting_node;
	uint64_t expires_ns;

	size_t frame_bytes;
	uint8_t frame[MPA_MAX_START_BYTES]; /* that is coming, or our request until it has gone */
	struct mpa_start start;
};

static struct streams *streams_of(struct cm *cm)
{
	return container_of(cm->protocol, struct streams, protocol);
}

static int expect(struct stream *stream, uint32_t events, void (*ready)(struct watcher *watcher))
{
	stream->watcher.ready = ready;
	return watcher_set(stream->streams->epoll, &stream->watcher, events);
}

/* Takes over `fd`, even if it fails. */
static struct stream *create(struct streams *streams, int fd, enum qp_path path)
{
	struct stream *stream = calloc(1, sizeof(*stream));

	if (!stream) {
		os_close(&fd);
		return NULL;
	}
	stream->watcher.fd = fd;
	stream->streams = streams;
	stream->terms.path = (uint8_t)path;
	stream->is_remote = path == QP_PATH_REMOTE;
	list_init(&stream->stranger_node);
	list_init(&stream->parting_node);
	return stream;
}

static void meet(struct stream *stream)
{
	stream->streams->stranger_count -= !list_empty(&stream->stranger_node);
	list_remove(&stream->stranger_node);
}

/* The process has a descriptor too, so closing ours would not end the stream. */
static void part(struct stream *stream)
{
	struct streams *streams = stream->streams;

	expect(stream, 0, NULL);
	if (!stream->is_remote) {
		shutdown(stream->watcher.fd, SHUT_WR);
		return;
	}
	stream->expires_ns = streams->cm->now_ns + PARTING_NS;
	list_append(&streams->parting, &stream->parting_node);
}

/* One that is parting stays until its time. */
static void destroy(struct stream *stream)
{
	meet(stream);
	expect(stream, 0, NULL);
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

static void turn_away(struct stream *stream)
{
	fabric_port(stream->streams->cm->fabric, NETWORK_PORT)->counters[COUNT_CM_DROP]++;
	destroy(stream);
}

static void adopt(struct stream *stream, struct cm_id *id)
{
	uint64_t patience_ns =
		id->ack_timeout ? STREAM_TIMEOUTS * timeout_code_ns(id->ack_timeout) : 0;

	stream->id = id;
	id->stream = stream;
	stream->terms.port_number = port_id_number(id->port);
	stream->terms.dgid = id->dgid;
	stream->terms.ack_timeout = id->ack_timeout;
	tcp_tune(stream->watcher.fd, id->tos,
		 stream->is_remote ? (uint32_t)((patience_ns + NS_PER_MS - 1) / NS_PER_MS) : 0);
}

static void show_frame(struct stream *stream, const uint8_t *frame, size_t length, bool is_inbound)
{
	struct fabric *fabric = stream->streams->cm->fabric;
	struct udp_flow *ends = &stream->terms.ends;

	*ends = (struct udp_flow){ { gid_from_ip(&stream->own), gid_from_ip(&stream->peer) },
				   be16toh(stream->own.in.sin_port),
				   be16toh(stream->peer.in.sin_port) };
	if (tap_is_on(fabric) && (!is_inbound || stream->is_remote))
		tap_send(fabric,
			 &(struct tap_record){ TAP_MPA_START,
					       is_inbound ? udp_flow_reversed(ends) : *ends },
			 &(struct iovec){ (void *)frame, length }, 1);
}

/* A new stream always has room for it. */
static bool send_frame(struct stream *stream, const uint8_t *frame, size_t length)
{
	show_frame(stream, frame, length, false);
	return send(stream->watcher.fd, frame, length, MSG_NOSIGNAL) == (ssize_t)length;
}

static bool send_reply(struct stream *stream, const struct rdma_ucm_conn_param *param,
		       const uint8_t *data, uint8_t length)
{
	struct mpa_start reply =
		mpa_make_reply(stream->streams->cm->fabric, &stream->start, param, &stream->terms);
	uint8_t frame[MPA_MAX_START_BYTES];

	reply.private_data = data;
	reply.private_bytes = length;
	return send_frame(stream, frame, mpa_start_encode(&reply, frame));
}

/* Reads no byte past the frame. Returns 0 once it is whole, -EAGAIN, or another negative errno. */
static int read_frame(struct stream *stream, bool is_reply)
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

static void put_private_data(struct cm_event *event, const struct mpa_start *start)
{
	if (event)
		cm_event_set_data(event, false, start->private_data,
				  (uint8_t)min_u64(start->private_bytes, UINT8_MAX));
}

/* ---- Both sides ---- */

static void disconnect_id(struct cm *cm, struct cm_id *id)
{
	part(id->stream);
	cm_enter(cm, id, CM_DISCONNECTED);
	cm_event_queue(id, CM_EVENT_DISCONNECTED, 0);
}

/* The peer has shut its half, or our process has shut the reading side. */
static void on_close(struct watcher *watcher)
{
	struct stream *stream = container_of(watcher, struct stream, watcher);

	disconnect_id(stream->streams->cm, stream->id);
}

static struct cm_event *establish(struct stream *stream)
{
	int segment_bytes = sockets_get(stream->watcher.fd, SOL_TCP, TCP_MAXSEG);

	stream->terms.max_ulpdu = mpa_max_ulpdu((uint32_t)segment_bytes);
	stream->awaits_owner = true;
	expect(stream, EPOLLRDHUP, on_close);
	cm_enter(stream->streams->cm, stream->id, CM_ESTABLISHED);
	return cm_event_queue(stream->id, CM_EVENT_ESTABLISHED, 0);
}

static struct cm_event *fail(struct cm *cm, struct cm_id *id, int error)
{
	bool is_refusal = error == -ECONNREFUSED || error == -ECONNRESET;

	cm_enter(cm, id, CM_FAILED);
	return cm_event_queue(id,
			      is_refusal	 ? CM_EVENT_REJECTED
			      : error == -EPROTO ? CM_EVENT_CONNECT_ERROR
						 : CM_EVENT_UNREACHABLE,
			      error);
}

static bool give_up(struct cm *cm, struct cm_id *id, int error)
{
	return (error == -ECONNREFUSED && cm_try_again(cm, id)) || fail(cm, id, error);
}

static void abandon(struct stream *stream, int error)
{
	give_up(stream->streams->cm, stream->id, error);
	destroy(stream);
}

static void hang_up(struct cm *cm, struct cm_id *id)
{
	if (id->state == CM_REQ_RECEIVED)
		send_reply(id->stream, NULL, NULL, 0);
	if (id->state == CM_ESTABLISHED)
		part(id->stream);
	if (id->stream)
		destroy(id->stream);
	cm_enter(cm, id, CM_FAILED);
}

int streams_hand_over(struct cm *cm, const struct cm_channel *channel, uint32_t number,
		      struct stream_terms *terms)
{
	struct cm_id *id = table_get(&cm->ids, number);

	if (!id || id->channel != channel || !id->stream || !id->stream->awaits_owner)
		return -EALREADY;
	id->stream->awaits_owner = false;
	*terms = id->stream->terms;
	return id->stream->watcher.fd;
}

/* ---- The passive side ---- */

static void on_request(struct watcher *watcher)
{
	struct stream *stream = container_of(watcher, struct stream, watcher);
	struct cm *cm = stream->streams->cm;
	int ret = read_frame(stream, false);

	if (ret == -EAGAIN)
		return;

	struct cm_id *listener = !ret && mpa_can_serve(&stream->start)
					 ? cm_find_listener(cm, RDMA_PS_TCP, false, &stream->own, 0)
					 : NULL;
	struct cm_event *event =
		listener ? cm_announce(cm, listener, &stream->own, &stream->peer, stream->is_remote)
			 : NULL;

	if (!event) {
		if (!ret)
			send_reply(stream, NULL, NULL, 0);
		turn_away(stream);
		return;
	}

	struct cm_id *id = event->child;

	meet(stream);
	expect(stream, 0, NULL);
	id->dgid = stream->terms.dgid;
	id->tos = listener->tos;
	id->ack_timeout = listener->ack_timeout;
	adopt(stream, id);
	cm_start_timer(cm, id, CM_TIMER_ANSWER);
	mpa_describe_request(cm->fabric, &stream->start, &event->body.param.conn);
	put_private_data(event, &stream->start);
}

static struct stream *oldest_stranger(struct streams *streams)
{
	return container_of(streams->strangers.next, struct stream, stranger_node);
}

static void await_request(struct stream *stream)
{
	struct streams *streams = stream->streams;

	if (stream->is_remote) {
		if (streams->stranger_count == MAX_STRANGERS)
			turn_away(oldest_stranger(streams));
		stream->expires_ns = streams->cm->now_ns + STRANGER_PATIENCE_NS;
		list_append(&streams->strangers, &stream->stranger_node);
		streams->stranger_count++;
	}
	if (expect(stream, EPOLLIN, on_request))
		turn_away(stream);
}

static uint64_t drop_strangers(struct streams *streams, uint64_t now_ns)
{
	list_for_each(struct stream, stream, &streams->strangers, stranger_node) {
		if (stream->expires_ns > now_ns)
			return stream->expires_ns;
		turn_away(stream);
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
			destroy(stream);
	}
	return NEVER;
}

uint64_t streams_advance(struct streams *streams, uint64_t now_ns)
{
	return min_u64(drop_strangers(streams, now_ns), finish_parting(streams, now_ns));
}

static void on_caller(struct watcher *watcher)
{
	struct streams *streams = container_of(watcher, struct stream, watcher)->streams;
	union ip_address own, peer;
	int fd = tcp_accept(watcher->fd, &own, &peer);

	if (fd == -EMFILE || fd == -ENFILE)
		sockets_refuse_caller(watcher->fd, &streams->spare_fd);

	struct stream *stream = fd < 0 ? NULL : create(streams, fd, QP_PATH_REMOTE);

	if (!stream)
		return;
	stream->own = own;
	stream->peer = peer;
	stream->terms.dgid = gid_from_ip(&peer);
	await_request(stream);
}

static int listen_id(struct cm *cm, struct cm_id *id)
{
	const struct network *network = &cm->fabric->network;
	union ibv_gid gid = gid_from_ip(&id->source);

	if (!network->ifindex || (id->port && fabric_find_port(cm->fabric, &gid) != NETWORK_PORT))
		return 0;

	int fd = tcp_listen(network->ifindex, &id->source, id->own_family_only);
	struct stream *stream = fd < 0 ? NULL : create(streams_of(cm), fd, QP_PATH_REMOTE);

	if (!stream)
		return fd < 0 ? fd : -ENOMEM;
	stream->id = id;
	id->stream = stream;

	int ret = expect(stream, EPOLLIN, on_caller);

	if (ret)
		destroy(stream);
	return ret;
}

static int accept_id(struct cm *cm, struct cm_id *id, const struct rdma_ucm_accept *command)
{
	const struct rdma_ucm_conn_param *param = &command->conn_param;
	struct stream *stream = id->stream;

	(void)cm;
	if (!param->valid || id->state != CM_REQ_RECEIVED)
		return cm_refuse_state(id, "waiting to be accepted");
	if (!send_reply(stream, param, param->private_data, param->private_data_len)) {
		abandon(stream, -ECONNRESET);
		return refuse(-ECONNRESET, "the peer has closed its TCP connection");
	}
	id->uid = command->uid;
	stream->terms.qpn = param->qp_num;
	if (stream->other)
		stream->other->terms.peer_qpn = param->qp_num;
	establish(stream);
	return 0;
}

static int reject_id(struct cm *cm, struct cm_id *id, const struct rdma_ucm_reject *command)
{
	if (id->state != CM_REQ_RECEIVED)
		return cm_refuse_state(id, "waiting to be accepted");
	send_reply(id->stream, NULL, command->private_data, command->private_data_len);
	destroy(id->stream);
	cm_enter(cm, id, CM_FAILED);
	return 0;
}

/* ---- The active side ---- */

static void on_reply(struct watcher *watcher)
{
	struct stream *stream = container_of(watcher, struct stream, watcher);
	struct cm *cm = stream->streams->cm;
	int ret = read_frame(stream, true);

	if (ret == -EAGAIN)
		return;
	if (!ret && stream->start.rejects) {
		put_private_data(fail(cm, stream->id, -ECONNREFUSED), &stream->start);
		destroy(stream);
	} else if (ret || !mpa_take_reply(cm->fabric, &stream->start, &stream->terms)) {
		abandon(stream, ret ? ret : -EPROTO);
	} else {
		struct cm_event *event = establish(stream);

		put_private_data(event, &stream->start);
		if (event) {
			event->body.param.conn.responder_resources = stream->terms.ird;
			event->body.param.conn.initiator_depth = stream->terms.ord;
		}
	}
}

static void on_connected(struct watcher *watcher)
{
	struct stream *stream = container_of(watcher, struct stream, watcher);
	int ret = -sockets_get(watcher->fd, SOL_SOCKET, SO_ERROR);

	if (!ret && !send_frame(stream, stream->frame, stream->frame_bytes))
		ret = -ECONNRESET;
	stream->frame_bytes = 0;
	if (ret || (ret = expect(stream, EPOLLIN, on_reply)))
		abandon(stream, ret);
}

/* Gives the active end of a stream whose other end has come to the listener. */
static int call_locally(struct cm *cm, struct cm_id *id, uint32_t qpn, struct stream **active)
{
	const struct cm_id *listener =
		cm_find_listener(cm, RDMA_PS_TCP, false, &id->destination, 0);
	int fds[2];

	if (!listener)
		return -ECONNREFUSED;

	enum qp_path path = fabric_path_between(cm->fabric, id->channel->member_id,
						listener->channel->member_id);
	int ret = path != QP_PATH_SHARED ? tcp_pair(fds)
		  : socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) ? -errno
											    : 0;

	if (ret)
		return ret;

	struct stream *passive = create(streams_of(cm), fds[1], path);

	*active = create(streams_of(cm), fds[0], path);
	if (!passive)
		return 0;
	passive->own = id->destination;
	passive->peer = id->source;
	passive->terms.peer_qpn = qpn;
	passive->terms.dgid = fabric_port(cm->fabric, id->port)->gids[id->sgid_index].gid;
	passive->other = *active;
	if (*active)
		(*active)->other = passive;
	await_request(passive);
	return 0;
}

static int connect_id(struct cm *cm, struct cm_id *id, const struct rdma_ucm_conn_param *param)
{
	struct stream *stream = NULL;

	id->offer = *param;

	int ret = id->is_remote
			  ? tcp_connect(cm->fabric->network.ifindex, &id->source, &id->destination)
			  : call_locally(cm, id, param->qp_num, &stream);

	if (ret == -ECONNREFUSED || ret == -ENETUNREACH || ret == -EHOSTUNREACH)
		return give_up(cm, id, ret) ? 0 : -ENOMEM;
	if (id->is_remote && ret >= 0)
		stream = create(streams_of(cm), ret, QP_PATH_REMOTE);
	if (!stream)
		return ret < 0 ? ret : -ENOMEM;

	struct mpa_start request = mpa_make_request(cm->fabric, param, &stream->terms);

	adopt(stream, id);
	stream->own = id->source;
	stream->peer = id->destination;
	stream->terms.qpn = param->qp_num;
	stream->frame_bytes = mpa_start_encode(&request, stream->frame);
	ret = expect(stream, EPOLLOUT, on_connected);
	if (ret) {
		destroy(stream);
		return ret;
	}
	cm_enter(cm, id, CM_REQ_SENT);
	cm_start_timer(cm, id, CM_TIMER_ANSWER);
	return 0;
}

static void expire(struct cm *cm, struct cm_id *id, enum cm_timer timer)
{
	struct rdma_ucm_conn_param offer = id->offer;
	int ret;

	if (timer == CM_TIMER_ANSWER)
		abandon(id->stream, -ETIMEDOUT);
	else if ((ret = connect_id(cm, id, &offer)))
		fail(cm, id, ret);
}

void streams_init(struct streams *streams, struct cm *cm, int epoll)
{
	*streams = (struct streams){ { listen_id, connect_id, accept_id, reject_id, disconnect_id,
				       hang_up, expire },
				     cm,
				     epoll,
				     dup(epoll) };
	list_init(&streams->strangers);
	list_init(&streams->parting);
	cm->protocol = &streams->protocol;
}
