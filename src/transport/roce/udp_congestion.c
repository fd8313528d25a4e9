#include "transport/roce/udp_congestion.h"

/* As a ConnectX has them. */
#define CNP_DSCP 48
#define CNP_INTERVAL_NS (50 * NS_PER_US)

static void slow_down(struct qp *qp, uint64_t now_ns)
{
	window_note_congestion(udp_end_of(qp)->roce.requester.share.window, now_ns);
}

void udp_congestion_notify(struct qp *qp, const struct udp_arrival *arrival)
{
	static const uint8_t reserved[16];
	const struct packet *packet = &arrival->packet;
	const struct address *from = &arrival->tuple.address;
	struct udp_end *end = udp_end_of(qp);
	uint64_t now_ns = os_now_ns();

	qp_count(qp, COUNT_MARKED);
	if (bth_operation(packet) == BTH_ACKNOWLEDGE || gid_is_multicast(&from->dgid) ||
	    now_ns < end->notified_ns + CNP_INTERVAL_NS)
		return;
	end->notified_ns = now_ns;

	/* It is our own window that holds a read's responses back. */
	if (bth_traits(packet) & BTH_IS_RESPONSE)
		slow_down(qp, now_ns);
	if (qp->type == QPT_DCI)
		return;

	uint32_t qpn = udp_has_one_peer(qp) ? qp->attr.dest_qp_num : packet->source_qpn;
	struct address back = { from->dgid, from->sgid, .traffic_class = CNP_DSCP << 2 };
	struct udp_batch batch;

	udp_batch_init(&batch, qp->session->fabric,
		       udp_ports_sender(&qp->object.hca->udp->ports, &back, qpn), &back, false);
	udp_batch_add(
		&batch,
		&(struct packet){ BTH_CNP, .pkey = DEFAULT_PKEY, qpn, .length = sizeof(reserved) },
		&(struct iovec){ (void *)reserved, sizeof(reserved) }, 1);
	udp_batch_flush(&batch);
	qp_count(qp, COUNT_CNP_SENT);
}

void udp_congestion_react(struct qp *qp)
{
	qp_count(qp, qp_is_reliable(qp) ? COUNT_CNP : COUNT_CNP_IGNORED);
	if (qp_is_reliable(qp))
		slow_down(qp, os_now_ns());
}
