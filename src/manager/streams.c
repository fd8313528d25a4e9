#include "manager/streams.h"

#include "manager/cm/mpa_terms.h"
#include "manager/namespaces.h"
#include "manager/streams_private.h"
#include "net/sockets.h"
#include "net/tcp.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

static struct streams *streams_of(struct cm *cm)
{
	return container_of(cm->protocol, struct streams, protocol);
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
	stream_part(id->stream);
	cm_enter(cm, id, CM_DISCONNECTED);

	struct cm_event *event = cm_event_queue(id, CM_EVENT_DISCONNECTED, 0);

	/* For the library, which first places what came before the end. */
	if (event)
		event->body.param.conn.qp_num = id->stream->terms.qpn;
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
	stream_supervise(stream);
	stream_expect(stream, EPOLLRDHUP, on_close);
	cm_enter(stream->streams->cm, stream->id, CM_ESTABLISHED);

	struct cm_event *event = cm_event_queue(stream->id, CM_EVENT_ESTABLISHED, 0);

	if (event) {
		event->body.param.conn.responder_resources = stream->terms.ird;
		event->body.param.conn.initiator_depth = stream->terms.ord;
	}
	return event;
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
	stream_destroy(stream);
}

static void hang_up(struct cm *cm, struct cm_id *id)
{
	if (id->state == CM_REQ_RECEIVED)
		stream_send_reply(id->stream, NULL, NULL, 0);
	if (id->state == CM_ESTABLISHED)
		stream_part(id->stream);
	if (id->stream)
		stream_destroy(id->stream);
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

static struct cm_id *find_listener(struct cm *cm, uint32_t host, const union ip_address *wanted)
{
	return cm_find_listener_at(cm, RDMA_PS_TCP, false, wanted,
				   &cm->fabric->hosts[host].network.self);
}

/* Between a cluster's hosts a stream is real TCP, and the data may yet go by shared memory. */
static void meet_caller(struct cm *cm, struct stream *stream, uint32_t member_id)
{
	list_for_each(struct cm_id, id, cm_bucket(cm, stream->peer.in.sin_port), bound_node) {
		struct stream *active = id->stream;
		union ibv_gid source = gid_from_ip(&id->source);

		if (id->state != CM_REQ_SENT || !active ||
		    id->source.in.sin_port != stream->peer.in.sin_port ||
		    !gid_equal(&source, &stream->terms.dgid) ||
		    id->destination.in.sin_port != stream->own.in.sin_port)
			continue;
		stream->other = active;
		active->other = stream;
		stream->terms.peer_qpn = active->terms.qpn;
		if (fabric_path_between(cm->fabric, member_id, id->channel->member_id) ==
		    QP_PATH_SHARED)
			stream->terms.path = active->terms.path = QP_PATH_SHARED;
		return;
	}
}

static void on_request(struct watcher *watcher)
{
	struct stream *stream = container_of(watcher, struct stream, watcher);
	struct cm *cm = stream->streams->cm;
	int ret = stream_read_frame(stream, false);

	if (ret == -EAGAIN)
		return;

	struct cm_id *listener = !ret && mpa_can_serve(&stream->start)
					 ? find_listener(cm, stream->host, &stream->own)
					 : NULL;
	struct cm_event *event =
		listener ? cm_announce(cm, listener, &stream->own, &stream->peer, stream->is_remote)
			 : NULL;

	if (!event) {
		if (!ret)
			stream_send_reply(stream, NULL, NULL, 0);
		stream_turn_away(stream);
		return;
	}

	struct cm_id *id = event->child;

	stream_meet(stream);
	stream_expect(stream, 0, NULL);
	if (stream->is_remote && fabric_is_cluster(cm->fabric))
		meet_caller(cm, stream, listener->channel->member_id);
	id->dgid = stream->terms.dgid;
	id->tos = listener->tos;
	id->ack_timeout = listener->ack_timeout;
	stream_adopt(stream, id);
	cm_start_timer(cm, id, CM_TIMER_ANSWER);
	mpa_describe_request(cm->fabric, &stream->start, &event->body.param.conn);
	put_private_data(event, &stream->start);
}

static void on_caller(struct watcher *watcher)
{
	const struct stream *listener = container_of(watcher, struct stream, watcher);
	struct streams *streams = listener->streams;
	union ip_address own, peer;
	int fd = tcp_accept(watcher->fd, &own, &peer);

	if (fd == -EMFILE || fd == -ENFILE)
		sockets_refuse_caller(watcher->fd, &streams->spare_fd);

	struct stream *stream =
		fd < 0 ? NULL : stream_create(streams, listener->host, fd, QP_PATH_REMOTE);

	if (!stream)
		return;
	stream->own = own;
	stream->peer = peer;
	stream->terms.dgid = gid_from_ip(&peer);
	stream_await_request(stream, on_request);
}

static int listen_id(struct cm *cm, struct cm_id *id)
{
	uint32_t host = cm_host(cm, id), ifindex = cm->fabric->hosts[host].network.ifindex;
	union ibv_gid gid = gid_from_ip(&id->source);
	uint16_t port = host_find_port(cm->fabric, host, &gid);

	if (!ifindex || (id->port && !(port && port_faces_network(cm->fabric, port))))
		return 0;

	int fd = namespaces_enter(host) ?: tcp_listen(ifindex, &id->source, id->own_family_only);
	struct stream *stream =
		fd < 0 ? NULL : stream_create(streams_of(cm), cm_host(cm, id), fd, QP_PATH_REMOTE);

	if (!stream)
		return fd < 0 ? fd : -ENOMEM;
	stream->id = id;
	id->stream = stream;

	int ret = stream_expect(stream, EPOLLIN, on_caller);

	if (ret)
		stream_destroy(stream);
	return ret;
}

static int accept_id(UNUSED struct cm *cm, struct cm_id *id, const struct rdma_ucm_accept *command)
{
	const struct rdma_ucm_conn_param *param = &command->conn_param;
	struct stream *stream = id->stream;

	if (!param->valid || id->state != CM_REQ_RECEIVED)
		return cm_refuse_state(id, "waiting to be accepted");
	if (!stream_send_reply(stream, param, param->private_data, param->private_data_len)) {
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
	stream_send_reply(id->stream, NULL, command->private_data, command->private_data_len);
	stream_destroy(id->stream);
	cm_enter(cm, id, CM_FAILED);
	return 0;
}

/* ---- The active side ---- */

static void on_reply(struct watcher *watcher)
{
	struct stream *stream = container_of(watcher, struct stream, watcher);
	struct cm *cm = stream->streams->cm;
	int ret = stream_read_frame(stream, true);

	if (ret == -EAGAIN)
		return;
	if (!ret && stream->start.rejects) {
		put_private_data(fail(cm, stream->id, -ECONNREFUSED), &stream->start);
		stream_destroy(stream);
	} else if (ret || !mpa_take_reply(cm->fabric, &stream->start, &stream->terms)) {
		abandon(stream, ret ?: -EPROTO);
	} else {
		put_private_data(establish(stream), &stream->start);
	}
}

static void on_connected(struct watcher *watcher)
{
	struct stream *stream = container_of(watcher, struct stream, watcher);
	int ret = -sockets_get(watcher->fd, SOL_SOCKET, SO_ERROR);

	if (!ret && !stream_send_frame(stream, stream->frame, stream->frame_bytes))
		ret = -ECONNRESET;
	stream->frame_bytes = 0;
	if (ret || (ret = stream_expect(stream, EPOLLIN, on_reply)))
		abandon(stream, ret);
}

/* Gives the active end of a stream whose other end has come to the listener. */
static int call_locally(struct cm *cm, struct cm_id *id, uint32_t qpn, struct stream **active)
{
	const struct cm_id *listener = find_listener(cm, cm_host(cm, id), &id->destination);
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

	struct stream *passive = stream_create(streams_of(cm), cm_host(cm, id), fds[1], path);

	*active = stream_create(streams_of(cm), cm_host(cm, id), fds[0], path);
	if (!passive)
		return 0;
	passive->own = id->destination;
	passive->peer = id->source;
	passive->terms.peer_qpn = qpn;
	passive->terms.dgid = fabric_port(cm->fabric, id->port)->gids[id->sgid_index].gid;
	passive->other = *active;
	if (*active)
		(*active)->other = passive;
	stream_await_request(passive, on_request);
	return 0;
}

static int connect_id(struct cm *cm, struct cm_id *id, const struct rdma_ucm_conn_param *param)
{
	struct stream *stream = NULL;

	id->offer = *param;

	uint32_t host = cm_host(cm, id);
	int ret = namespaces_enter(host);

	if (!ret)
		ret = id->is_remote ? tcp_connect(cm->fabric->hosts[host].network.ifindex,
						  &id->source, &id->destination)
				    : call_locally(cm, id, param->qp_num, &stream);
	if (ret == -ECONNREFUSED || ret == -ENETUNREACH || ret == -EHOSTUNREACH)
		return give_up(cm, id, ret) ? 0 : -ENOMEM;
	if (id->is_remote && ret >= 0)
		stream = stream_create(streams_of(cm), cm_host(cm, id), ret, QP_PATH_REMOTE);
	if (!stream)
		return ret < 0 ? ret : -ENOMEM;

	struct mpa_start request = mpa_make_request(cm->fabric, param, &stream->terms);

	stream_adopt(stream, id);
	stream->own = id->source;
	stream->peer = id->destination;
	stream->terms.qpn = param->qp_num;
	stream->frame_bytes = mpa_start_encode(&request, stream->frame);
	ret = stream_expect(stream, EPOLLOUT, on_connected);
	if (ret) {
		stream_destroy(stream);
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

/* TCP backs off further than RoCE does, and needs longer to get through loss. */
#define ACK_TIMEOUT 20

void streams_init(struct streams *streams, struct cm *cm, int epoll)
{
	*streams = (struct streams){ { ACK_TIMEOUT, -ECONNREFUSED, listen_id, connect_id, accept_id,
				       reject_id, disconnect_id, hang_up, expire },
				     cm,
				     epoll,
				     dup(epoll) };
	list_init(&streams->strangers);
	list_init(&streams->parting);
	cm->protocol = &streams->protocol;
}
