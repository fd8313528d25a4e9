/* What the files share that join queue pairs to the sockets. Callers hold the queue pair's lock. */
#pragma once

#include "transport/net_progress.h"
#include "transport/roce/roce.h"
#include "transport/roce/udp_debug.h"
#include "transport/roce/udp_ports.h"
#include "transport/roce/udp_windows.h"

/* An adapter's. */
struct roce_udp {
	struct udp_ports ports;
	struct udp_windows windows;
	bool is_started;
};

struct udp_end {
	struct wire_end wire;
	bool is_for_this_host;
	struct roce roce;
	uint64_t notified_ns; /* when it last sent a congestion notification */
	struct udp_debug debug_state;
	struct dc_header dc;	 /* of a DCI's request */
	struct list *initiators; /* a DCT's; NULL until the first */
};

static inline struct udp_end *udp_end_of(const struct qp *qp)
{
	return container_of(qp->wire, struct udp_end, wire);
}

static inline bool udp_has_one_peer(const struct qp *qp)
{
	return qp->type != IBV_QPT_UD && roce_service(qp->type) != BTH_DC;
}

static inline bool udp_faces_network(const struct qp *qp)
{
	return port_faces_network(qp->session->fabric, qp->record->port);
}

/* For a queue pair with no one peer: whether a message for that GID goes out of the interface. */
static inline bool udp_leaves_host(const struct qp *qp, const union ibv_gid *dgid)
{
	return udp_faces_network(qp) && session_expects_packets(qp->session) &&
	       !host_find_port(qp->session->fabric, qp->session->host, dgid);
}

/* A run of the engine, and the packets that it has given. */
struct outbox {
	struct turn turn;
	struct packet_sink sink;
	struct udp_batch batch;
};

void outbox_open(struct outbox *outbox, struct qp *qp, const struct address *address,
		 uint32_t dest_qpn, bool is_for_this_host);

/* For the peer that the queue pair's attributes name. Closing sends what is due, and sets the
 * timer. */
void outbox_open_connection(struct outbox *outbox, struct qp *qp, uint64_t now_ns);
void outbox_close_connection(struct outbox *outbox, enum roce_occasion occasion);

/* Returns NULL without memory. */
struct window *udp_end_get_window(const struct qp *qp, const struct ibv_qp_attr *attr,
				  const struct address *address, bool is_for_this_host);

/* A transport's `wake`. */
void udp_end_wake(struct qp *qp);

/* For a queue pair in RESET, which goes back to its local transport. */
void udp_end_destroy(struct qp *qp);
