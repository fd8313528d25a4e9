#include "transport/roce/udp_end.h"

#include "hca/qpn.h"
#include <netinet/ip.h>

static void emit(struct packet_sink *sink, const struct packet *packet,
		 const struct scatter_list *payload)
{
	struct outbox *outbox = container_of(sink, struct outbox, sink);
	struct iovec pieces[MAX_SGE];
	uint32_t count = match_iovecs(payload, pieces);

	if (debugging(outbox->turn.qp->session))
		udp_debug_add(&udp_end_of(outbox->turn.qp)->debug_state, outbox->turn.qp,
			      &outbox->batch, packet, pieces, count);
	else
		udp_batch_add(&outbox->batch, packet, pieces, count);
}

static void release(struct packet_sink *sink)
{
	udp_batch_release(&container_of(sink, struct outbox, sink)->batch);
}

void outbox_open(struct outbox *outbox, struct qp *qp, const struct address *address,
		 uint32_t dest_qpn, bool is_for_this_host)
{
	struct udp_ports *ports = &qp->object.hca->udp->ports;
	struct address sent = *address;

	/* Only these have a window, and can slow down when a switch asks. */
	if (!is_for_this_host && qp_is_reliable(qp))
		sent.traffic_class = (uint8_t)(IPTOS_DSCP(sent.traffic_class) | IPTOS_ECN_ECT0);

	outbox->turn = (struct turn){ qp, &outbox->sink };
	outbox->sink = (struct packet_sink){ emit, release };
	udp_batch_init(&outbox->batch, qp->session->fabric,
		       is_for_this_host ? &ports->receiver
					: udp_ports_sender(ports, &sent, dest_qpn),
		       &sent, is_for_this_host);
}

void outbox_open_connection(struct outbox *outbox, struct qp *qp, uint64_t now_ns)
{
	outbox_open(outbox, qp, &qp->address, qp->attr.dest_qp_num,
		    udp_end_of(qp)->is_for_this_host);
	outbox->turn.now_ns = now_ns;
}

void outbox_close_connection(struct outbox *outbox, enum roce_occasion occasion)
{
	struct udp_end *end = udp_end_of(outbox->turn.qp);
	uint64_t deadline_ns = roce_transmit(&end->roce, &outbox->turn, occasion);

	udp_batch_flush(&outbox->batch);
	net_progress_set_deadline(&end->wire, deadline_ns);
}

struct window *udp_end_get_window(const struct qp *qp, const struct ibv_qp_attr *attr,
				  const struct address *address, bool is_for_this_host)
{
	return udp_windows_get(
		&qp->object.hca->udp->windows, &address->dgid,
		is_for_this_host ? fabric_qpn_owner(qp->session->fabric, attr->dest_qp_num) : 0,
		1U << mtu_shift(attr->path_mtu));
}

void udp_end_wake(struct qp *qp)
{
	net_progress_set_deadline(qp->wire, os_now_ns());
}

void udp_end_destroy(struct qp *qp)
{
	struct udp_end *end = udp_end_of(qp);

	udp_debug_expire(&end->debug_state, qp, NEVER);
	roce_fini(&end->roce); /* after which nobody wakes it */
	udp_windows_put(&qp->object.hca->udp->windows, end->roce.requester.share.window);
	net_progress_detach(&end->wire);
	free(end);
	qp->transport = qp->local_transport;
}
