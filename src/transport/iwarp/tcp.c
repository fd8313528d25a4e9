#include "transport/iwarp/tcp.h"

#include "hca/qp_modify.h"
#include "hca/qp_state.h"
#include "hca/qpn.h"
#include "mem/own.h"
#include "proto/crc.h"
#include "transport/iwarp/iwarp.h"
#include "transport/net_progress.h"
#include "transport/shm/connection.h"
#include "transport/shm/local.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* Small enough to be still in the cache when it is placed. */
#define INBOX_BYTES (256 * KIB)

struct tcp_end {
	struct wire_end wire;
	struct stream_sink sink;
	int fd;
	uint32_t events; /* that the network progress watches; 0 once the stream is shut */
	struct iwarp iwarp;
};

static void disconnect(struct qp *qp);

static const struct transport by_memory = { .disconnect = disconnect,
					    .execute = connection_execute,
					    .express = connection_express };

static struct tcp_end *end_of(const struct qp *qp)
{
	return container_of(qp->wire, struct tcp_end, wire);
}

/* NO-REASON: iwarp_end() explains. */
static ssize_t write_stream(struct stream_sink *sink, const struct iovec *parts, unsigned count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = count };
	long written = syscall(SYS_sendmsg, container_of(sink, struct tcp_end, sink)->fd, &message,
			       MSG_DONTWAIT | MSG_NOSIGNAL);

	return written >= 0 ? written : errno == EAGAIN ? 0 : -errno;
}

static void watch(struct tcp_end *end, uint32_t events)
{
	if (!net_progress_watch(end->wire.qp->object.hca, end->fd, end->wire.qp->index, end->events,
				events))
		end->events = events;
}

/* After a write has failed, the stream is read to its end, since a terminate may say why. */
static void transmit(struct tcp_end *end, uint64_t now_ns)
{
	const struct backlog *backlog = &end->iwarp.backlog;

	net_progress_set_deadline(&end->wire, iwarp_transmit(&end->iwarp, now_ns));
	if (backlog->error)
		shutdown(end->fd, SHUT_RDWR);
	if (end->events)
		watch(end, EPOLLIN | (backlog->bytes && !backlog->error ? EPOLLOUT : 0U));
}

static void run(struct qp *qp)
{
	transmit(end_of(qp), os_now_ns());
}

static void expire(struct wire_end *wire, uint64_t now_ns, UNUSED bool by_poller)
{
	transmit(container_of(wire, struct tcp_end, wire), now_ns);
}

static unsigned read_stream(struct tcp_end *end)
{
	struct iwarp *iwarp = &end->iwarp;
	uint32_t one_sided = iwarp->one_sided;
	uint8_t *inbox = end->wire.qp->object.hca->net->inbox;
	long length = syscall(SYS_recvfrom, end->fd, inbox, INBOX_BYTES, MSG_DONTWAIT, NULL, NULL);

	if (length < 0 && errno == EAGAIN && !(end->events & EPOLLOUT))
		return 0;
	if (end->wire.qp->transport == &by_memory) {
		if (length > 0)
			qp_fail(end->wire.qp,
				refuse(QP_ERROR_FATAL,
				       "a request of the peer's has failed at its own end"));
		else
			qp_enter_error(end->wire.qp);
		return NET_PROGRESS_BUSY;
	}
	if (length > 0)
		iwarp_receive(iwarp, inbox, (size_t)length);
	else if (!length || errno != EAGAIN)
		iwarp_end(iwarp, length ? errno : iwarp->backlog.error);
	transmit(end, os_now_ns());
	return NET_PROGRESS_BUSY | (iwarp->one_sided != one_sided ? NET_PROGRESS_ONE_SIDED : 0U);
}

static unsigned take_in(struct hca *hca, uint32_t index, UNUSED bool by_poller)
{
	struct qp *qp = qp_by_index(hca, index);
	unsigned activity = 0;

	if (!qp)
		return 0;
	scoped_lock(&qp->lock, LOCK_QP);
	if (qp->wire && end_of(qp)->events)
		activity = read_stream(end_of(qp));
	return activity;
}

static bool has_unread(const struct qp *qp)
{
	int bytes = 0;

	return qp->wire && end_of(qp)->events && !ioctl(end_of(qp)->fd, FIONREAD, &bytes) && bytes;
}

void iwarp_tcp_drain(struct hca *hca, uint32_t qpn)
{
	scoped_lock(&hca->intake_lock, LOCK_INTAKE);

	struct qp *qp = qpn_find_own(hca, qpn);

	if (qp) {
		scoped_lock(&qp->lock, LOCK_QP);
		own_distrust();
		while (has_unread(qp))
			read_stream(end_of(qp));
	}
}

/*
 * Shutting the reading side tells the manager, which ends the stream. What was written still goes.
 */
static void disconnect(struct qp *qp)
{
	struct tcp_end *end = end_of(qp);

	local_connected.disconnect(qp);
	/* Where the data goes by shared memory, one byte stands for a Terminate. */
	if (end->events && qp->transport == &by_memory && qp->sq.has_failed)
		write_stream(&end->sink, &(struct iovec){ "", 1 }, 1);
	if (end->events)
		shutdown(end->fd, SHUT_RD);
	watch(end, 0);
	if (qp->state != IBV_QPS_RESET)
		return;
	net_progress_detach(&end->wire);
	iwarp_fini(&end->iwarp);
	os_close(&end->fd);
	free(end);
	qp->transport = &local_connected;
}

static const struct transport by_stream = { .disconnect = disconnect, .run = run };

static int attach(struct qp *qp, int fd, const struct stream_terms *terms)
{
	bool shares_memory = terms->path == QP_PATH_SHARED;

	if (qp->state != IBV_QPS_INIT && qp->state != IBV_QPS_RTR)
		return refuse(-EINVAL, "QP %#x cannot be connected in state %s", qp->qpn,
			      qp_state_name(qp->state));

	struct tcp_end *end = calloc(1, sizeof(*end));
	int ret = end ? net_progress_watch(qp->object.hca, fd, qp->index, 0, EPOLLIN)
		      : refuse_as(-ENOMEM);

	if (ret) {
		free(end);
		return refuse_system(ret, "watch the stream");
	}
	end->wire.expire = expire;
	end->sink.write = write_stream;
	end->fd = fd;
	end->events = EPOLLIN;
	end->iwarp.terms = *terms;
	net_progress_attach(&end->wire, qp, terms->path, !shares_memory);
	qp->transport = shares_memory ? &by_memory : &by_stream;
	qp_establish(qp,
		     &(struct ibv_qp_attr){ .port_num = terms->port_number,
					    .dest_qp_num = shares_memory ? terms->peer_qpn : 0,
					    .max_rd_atomic = terms->ord,
					    .max_dest_rd_atomic = terms->ird },
		     &terms->dgid);
	if (!shares_memory) {
		crc_accelerate();
		iwarp_init(&end->iwarp, qp, &end->sink, terms, os_now_ns());
		run(qp);
	}
	return 0;
}

int iwarp_tcp_attach(struct hca *hca, int fd, const struct stream_terms *terms)
{
	struct qp *qp = qpn_find_own(hca, terms->qpn);
	int ret = qp ? net_progress_start(hca, take_in)
		     : refuse(-EINVAL, "the connection is for QP %#x, which does not exist",
			      terms->qpn);

	if (!ret && !hca->net->inbox && !(hca->net->inbox = malloc(INBOX_BYTES)))
		ret = refuse_memory("a stream");
	if (!ret) {
		scoped_lock(&qp->lock, LOCK_QP);
		ret = attach(qp, fd, terms);
	}
	if (ret) {
		shutdown(fd, SHUT_RDWR);
		os_close(&fd);
	}
	return ret;
}

const struct stream_terms *iwarp_tcp_terms(const struct qp *qp)
{
	return qp->wire && fabric_link(qp->session->fabric)->has_streams ? &end_of(qp)->iwarp.terms
									 : NULL;
}
