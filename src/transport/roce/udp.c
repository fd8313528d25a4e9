#include "transport/roce/udp.h"

#include "hca/qpn.h"
#include "proto/crc.h"
#include "transport/roce/udp_dc.h"

#include "transport/roce/udp_congestion.h"
#include "transport/shm/local.h"

#include <sys/epoll.h>

void roce_udp_init(struct roce_udp *udp, struct hca *hca)
{
	udp_ports_init(&udp->ports, &hca->session);
	udp_windows_init(&udp->windows);
	hca->udp = udp;
}

static struct udp_ports *ports_of(const struct qp *qp)
{
	return &qp->object.hca->udp->ports;
}

/* ---- Sending ---- */

static void transmit(struct qp *qp, uint64_t now_ns, enum roce_occasion occasion)
{
	struct outbox outbox;

	outbox_open_connection(&outbox, qp, now_ns);
	outbox_close_connection(&outbox, occasion);
}

static void run(struct qp *qp)
{
	transmit(qp, os_now_ns(), ROCE_POSTED);
}

/* Completions make room for what waits in a ring. */
static void resume(struct qp *qp)
{
	if (unlikely(qp->ring))
		qp->ring->resume(qp);
}

static void expire(struct wire_end *end, uint64_t now_ns, bool by_poller)
{
	udp_debug_expire(&udp_end_of(end->qp)->debug_state, end->qp, now_ns);
	if (end->qp->type == QPT_DCI)
		udp_dc_transmit(end->qp);
	else if (qp_is_reliable(end->qp) && udp_has_one_peer(end->qp))
		transmit(end->qp, now_ns, by_poller ? ROCE_POLLED : ROCE_OTHER);
	resume(end->qp);
}

static int execute_unreliable(struct qp *qp, struct request *request, UNUSED bool will_sleep)
{
	struct outbox outbox;

	outbox_open_connection(&outbox, qp, 0);

	enum ibv_wc_status status =
		roce_send_unreliable(&outbox.turn, request, qp->attr.dest_qp_num);

	udp_batch_flush(&outbox.batch);
	return (int)status;
}

static int send_datagram(struct qp *qp, struct request *request, uint32_t qpn,
			 bool is_for_this_host)
{
	const struct address *address = &request->datagram.address;
	struct outbox outbox;

	if (!is_for_this_host && gid_is_ipv4(&address->sgid) != gid_is_ipv4(&address->dgid)) {
		explain("one of its GIDs is IPv4, and the other IPv6");
		qp_tell_drop(qp, "a datagram");
		return IBV_WC_SUCCESS;
	}
	outbox_open(&outbox, qp, address, qpn, is_for_this_host);

	enum ibv_wc_status status = roce_send_unreliable(&outbox.turn, request, qpn);

	udp_batch_flush(&outbox.batch);
	return (int)status;
}

static bool is_on_this_host(struct session *session, uint32_t qpn)
{
	struct fabric *fabric = session->fabric;

	return host_of_device(
		       fabric,
		       fabric->members[member_slot(fabric_qpn_owner(fabric, qpn))].devices.first) ==
	       session->host;
}

static int send_to_local_group(struct qp *qp, struct request *request)
{
	const struct multicast_group *group =
		fabric_find_group(qp->session->fabric, &request->datagram.address.dgid);
	int status = IBV_WC_SUCCESS;

	for (uint32_t i = 0; group && !status && i < min_u64(group->end, MAX_GROUP_QPS); i++) {
		uint32_t qpn = load_acquire(&group->qpns[i]);

		if (qp_multicasts_to(qp, qpn) && is_on_this_host(qp->session, qpn))
			status = send_datagram(qp, request, qpn, true);
	}
	return status;
}

static int execute_datagram(struct qp *qp, struct request *request, bool will_sleep)
{
	const union ibv_gid *dgid = &request->datagram.address.dgid;
	uint32_t qpn = request->datagram.qpn;
	bool is_group = gid_is_multicast(dgid) && qpn == QPN_MULTICAST;
	bool leaves = udp_leaves_host(qp, dgid);
	bool by_packet = qp->session->fabric->settings.path == PATH_WIRE;
	int result = local_datagram_check(qp, request);

	if (!result && (is_group || !leaves))
		result = !by_packet ? local_datagram.execute(qp, request, will_sleep)
			 : is_group ? send_to_local_group(qp, request)
				    : send_datagram(qp, request, qpn, true);
	return result || !leaves ? result : send_datagram(qp, request, qpn, false);
}

/* ---- Receiving ---- */

/* A queue pair stays locked through a run of packets for it, which then get one answer. */
struct intake {
	struct hca *hca;
	struct udp_reader reader;
	bool by_poller;
	unsigned activity;
	struct qp *qp;
	struct outbox outbox;
};

static void let_go(struct intake *intake)
{
	struct qp *qp = intake->qp;

	if (!qp)
		return;
	if (udp_has_one_peer(qp))
		outbox_close_connection(&intake->outbox,
					intake->by_poller ? ROCE_POLLED : ROCE_OTHER);
	resume(qp);
	lock_release(&qp->lock, LOCK_QP);
	intake->qp = NULL;
}

static bool take_hold(struct intake *intake, struct qp *qp)
{
	if (qp == intake->qp)
		return true;
	let_go(intake);
	lock_acquire(&qp->lock, LOCK_QP);
	if (!qp->wire) {
		lock_release(&qp->lock, LOCK_QP);
		return false;
	}
	if (udp_has_one_peer(qp))
		outbox_open_connection(&intake->outbox, qp, os_now_ns());
	intake->qp = qp;
	return true;
}

static bool is_addressed_to(const struct qp *qp, const struct udp_arrival *arrival)
{
	const struct address *address = &arrival->tuple.address;

	if (qp->type == QPT_DCI)
		return true; /* which has moved on, if it is a late answer */
	if (udp_has_one_peer(qp))
		return gid_equal(&address->sgid, &qp->address.dgid) &&
		       gid_equal(&address->dgid, &qp->address.sgid);
	if (gid_is_multicast(&address->dgid))
		return qp->type == IBV_QPT_UD &&
		       (!arrival->from_network || arrival->packet.dest_qpn == QPN_MULTICAST);
	return port_find_gid(qp_port(qp), &address->dgid) >= 0;
}

static void accept_packet(struct intake *intake, struct qp *qp, const struct udp_arrival *arrival)
{
	const struct packet *packet = &arrival->packet;
	unsigned traits = bth_traits(packet);

	if (unlikely(udp_is_marked(arrival)))
		udp_congestion_notify(qp, arrival);
	if (likely(udp_has_one_peer(qp)))
		roce_receive(&udp_end_of(qp)->roce, &intake->outbox.turn, packet);
	else if (qp->type == IBV_QPT_UD)
		roce_receive_datagram(qp, packet, &arrival->tuple.address);
	else
		udp_dc_receive(qp, arrival);
	if (traits & BTH_ENDS && !(traits & (BTH_IS_SEND | BTH_IS_RESPONSE | BTH_HAS_IMMEDIATE)))
		intake->activity |= NET_PROGRESS_ONE_SIDED;
}

static void deliver(struct intake *intake, struct qp *qp, const struct udp_arrival *arrival)
{
	const struct packet *packet = &arrival->packet;

	if (!qp || !take_hold(intake, qp) ||
	    !word_receives(load_relaxed(&qp->record->state_word)) ||
	    (packet->opcode != BTH_CNP &&
	     (packet->opcode & BTH_SERVICE_MASK) != roce_service(qp->type)) ||
	    (arrival->from_network && !udp_faces_network(qp))) {
		udp_count(intake->hca->session.fabric, arrival->host, COUNT_NO_QP);
		explain("that queue pair is missing, not in RTR or later, or of another type");
		tell_in_passing("a packet for QP %#x is dropped", packet->dest_qpn);
	} else if (!is_addressed_to(qp, arrival)) {
		qp_count(qp, COUNT_BAD_SOURCE);
		explain("it goes from %s to %s, which is not this queue pair's path",
			gid_to_text(&arrival->tuple.address.sgid).text,
			gid_to_text(&arrival->tuple.address.dgid).text);
		qp_tell_drop(qp, "a packet");
	} else if (packet->opcode == BTH_CNP) {
		udp_congestion_react(qp);
	} else if (!debugging(qp->session) ||
		   udp_debug_admits(&udp_end_of(qp)->debug_state, qp, arrival)) {
		accept_packet(intake, qp, arrival);
	}
}

/* Each process that has joined the group gets a copy, for its own queue pairs. */
static void deliver_to_group(struct intake *intake, const struct udp_arrival *arrival)
{
	const struct multicast_group *group =
		fabric_find_group(intake->hca->session.fabric, &arrival->tuple.address.dgid);

	for (uint32_t i = 0; group && i < min_u64(group->end, MAX_GROUP_QPS); i++) {
		struct qp *qp = qpn_find_own(intake->hca, load_acquire(&group->qpns[i]));

		if (qp)
			deliver(intake, qp, arrival);
	}
}

static void take(struct udp_reader *reader, const struct udp_arrival *arrival)
{
	struct intake *intake = container_of(reader, struct intake, reader);
	struct hca *hca = intake->hca;
	uint32_t qpn = arrival->packet.dest_qpn;

	if (qpn != QPN_MULTICAST && fabric_qpn_owner(hca->session.fabric, qpn) != hca->session.id) {
		udp_forward(hca->session.fabric, &hca->udp->ports.receiver, arrival);
		return;
	}
	if (debugging(&hca->session))
		udp_debug_show(&hca->session, arrival);
	if (qpn == QPN_MULTICAST)
		deliver_to_group(intake, arrival);
	else
		deliver(intake, qpn_find_own(hca, qpn), arrival);
}

static unsigned take_in(struct hca *hca, UNUSED uint32_t id, bool by_poller)
{
	struct intake intake;

	intake.hca = hca;
	intake.reader.take = take;
	intake.by_poller = by_poller;
	intake.activity = NET_PROGRESS_BUSY;
	intake.qp = NULL;
	if (!udp_receive(hca->net->inbox, hca->session.fabric, &hca->udp->ports.receiver,
			 &intake.reader))
		return 0;
	let_go(&intake);

	_Atomic uint32_t *reads = &hca->session.arena.header->packet_reads;

	store_relaxed(reads, load_relaxed(reads) + 1);
	return intake.activity;
}

/* ---- Choosing the path ---- */

static void disconnect(struct qp *qp)
{
	qp->local_transport->disconnect(qp);
	/* An acknowledgement that was being held back goes now. */
	if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_RESET)
		transmit(qp, os_now_ns(), ROCE_OTHER);
	if (qp->state == IBV_QPS_RESET)
		udp_end_destroy(qp);
}

/* A queue pair is reset before it is destroyed, which gives it back to the local transport. */
static const struct transport transports[] = {
	[IBV_QPT_RC] = { .disconnect = disconnect, .run = run, .wake = udp_end_wake },
	[IBV_QPT_UC] = { .disconnect = disconnect, .execute = execute_unreliable },
	[IBV_QPT_UD] = { .disconnect = disconnect, .execute = execute_datagram },
};

static enum qp_path path_for(const struct qp *qp, const struct ibv_qp_attr *attr,
			     const struct address *address)
{
	const struct fabric *fabric = qp->session->fabric;
	bool goes_out = udp_faces_network(qp) && session_expects_packets(qp->session);

	if (fabric_link(fabric)->has_subnet)
		return QP_PATH_SHARED;
	if (!udp_has_one_peer(qp))
		return fabric->settings.path == PATH_WIRE ? QP_PATH_ASKED
		       : goes_out			  ? QP_PATH_REMOTE
							  : QP_PATH_SHARED;

	uint16_t far_port = fabric_find_port(fabric, &address->dgid);

	if (!far_port)
		return goes_out ? QP_PATH_REMOTE : QP_PATH_SHARED;

	enum qp_path path = fabric_path_between(
		fabric, qp->session->id, fabric_qpn_owner(qp->session->fabric, attr->dest_qp_num));

	return path == QP_PATH_SHARED || host_of_port(fabric, far_port) == qp->session->host
		       ? path
		       : QP_PATH_REMOTE;
}

static int start(struct hca *hca, uint32_t qpn)
{
	struct roce_udp *udp = hca->udp;
	int ret = udp_ports_claim(&udp->ports, qpn);

	if (ret || udp->is_started || (ret = net_progress_start(hca, take_in)))
		return ret;
	crc_accelerate();
	if (!hca->net->inbox && !(hca->net->inbox = udp_inbox_create()))
		return -ENOMEM;
	ret = net_progress_watch(hca, udp->ports.receiver.fd, 0, 0, EPOLLIN);
	udp->is_started = !ret;
	return ret;
}

int roce_udp_choose(struct qp *qp, const struct ibv_qp_attr *attr, const struct address *address)
{
	enum qp_path path = path_for(qp, attr, address);

	if (path == QP_PATH_SHARED)
		return 0;
	if (path == QP_PATH_REMOTE && udp_has_one_peer(qp) &&
	    gid_is_ipv4(&address->sgid) != gid_is_ipv4(&address->dgid))
		return refuse(-EINVAL,
			      "the source GID is %s and the destination %s, of another family",
			      gid_to_text(&address->sgid).text, gid_to_text(&address->dgid).text);

	struct udp_end *end = calloc(1, sizeof(*end));
	int ret = end ? start(qp->object.hca, qp->qpn) : -ENOMEM;
	struct window *window =
		ret ? NULL : udp_end_get_window(qp, attr, address, path != QP_PATH_REMOTE);

	if (!window) {
		ret = ret ?: -ENOMEM;
		free(end);
		return refuse(ret, "QP %#x cannot get a UDP socket: %s", qp->qpn, strerror(-ret));
	}
	if (qp->type == IBV_QPT_UD)
		udp_report_hop_limit(&ports_of(qp)->receiver);
	else if (path == QP_PATH_REMOTE && udp_has_one_peer(qp))
		outbox_open(&(struct outbox){ 0 }, qp, address, attr->dest_qp_num,
			    false); /* so that sending needs no manager */
	roce_init(&end->roce, qp, window);
	qp->record->sgid = address->sgid;
	qp->record->dgid = address->dgid;
	end->wire.expire = expire;
	end->is_for_this_host = path != QP_PATH_REMOTE;
	net_progress_attach(&end->wire, qp, path, true);
	qp->transport = roce_service(qp->type) == BTH_DC
				? &udp_dc
				: &transports[qp_is_reliable(qp) ? IBV_QPT_RC : qp->type];
	return 0;
}

bool roce_udp_carries(const struct qp *qp, const struct address *address)
{
	if (qp->type == QPT_DCI)
		return qp->transport->run;
	return qp->wire && !fabric_link(qp->session->fabric)->has_streams &&
	       (qp->type != IBV_QPT_UD || qp->session->fabric->settings.path == PATH_WIRE ||
		(!gid_is_multicast(&address->dgid) &&
		 !fabric_find_port(qp->session->fabric, &address->dgid)));
}
