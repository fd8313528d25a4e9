#include "transport/roce/udp_debug.h"

#include "abi/injection_match.h"
#include "hca/fault_context.h"
#include "ipc/capture_feed.h"
#include "transport/net_progress.h"

#define HOLD_NS NS_PER_MS

struct held_packet {
	uint64_t due_ns;
	const struct udp_socket *socket;
	struct address address;
	bool is_wrapped;
	struct packet packet;
	uint8_t payload[];
};

/* An acknowledgement is of none. */
static uint32_t operation_of(const struct packet *packet)
{
	unsigned traits = bth_traits(packet);

	if (traits & (BTH_IS_SEND | BTH_IS_WRITE))
		return traits & BTH_IS_SEND ? OPERATION_SEND : OPERATION_WRITE;
	if (traits & (BTH_HAS_ATOMIC_ETH | BTH_HAS_ORIGINAL) ||
	    bth_operation(packet) == BTH_ATOMIC_WRITE)
		return OPERATION_ATOMIC;
	return bth_operation(packet) == BTH_ACKNOWLEDGE ? OPERATIONS : OPERATION_READ;
}

static void add(struct session *session, struct udp_batch *batch, const struct packet *packet,
		const struct iovec *payload, uint32_t pieces)
{
	if (capture_is_on(session->fabric))
		capture_send_from(session,
				  &(struct capture_record){ CAPTURE_PACKET, batch->tuple,
							    .is_damaged = packet->is_damaged,
							    .packet = *packet },
				  payload, pieces);
	udp_batch_add(batch, packet, payload, pieces);
}

static void send_held(struct session *session, struct udp_debug *debug_state)
{
	struct held_packet *held = debug_state->held;
	struct udp_batch batch;

	udp_batch_init(&batch, session->fabric, held->socket, &held->address, held->is_wrapped);
	add(session, &batch, &held->packet, &(struct iovec){ held->payload, held->packet.length },
	    1);
	udp_batch_flush(&batch);
	free(held);
	debug_state->held = NULL;
}

static bool hold(struct udp_debug *debug_state, const struct udp_batch *batch,
		 const struct packet *packet, const struct iovec *payload, uint32_t pieces)
{
	struct held_packet *held = debug_state->held = malloc(sizeof(*held) + packet->length);

	if (!held)
		return false;
	*held = (struct held_packet){ os_now_ns() + HOLD_NS, batch->socket, batch->tuple.address,
				      batch->is_wrapped, *packet };
	for (uint8_t *at = held->payload; pieces--; payload++)
		at = mempcpy(at, payload->iov_base, payload->iov_len);
	return true;
}

static bool is_lost(const struct qp *qp, const struct packet *packet,
		    struct fault_context *fault_context)
{
	const struct injection_record *fault = NULL;

	if (fault_context_is_cut(qp->session, fault_context))
		explain("a fault has cut the link");
	else if ((fault = injection_strikes(qp->session->fabric, INJECT_DROP, fault_context)))
		injection_explain(&fault->terms);
	else
		return false;
	if (!qp_is_reliable(qp))
		tell(qp->session, "QP %#x loses the packet with PSN %#x", qp->qpn,
		     packet->psn & PSN_MASK);
	return true;
}

void udp_debug_add(struct udp_debug *debug_state, struct qp *qp, struct udp_batch *batch,
		   const struct packet *packet, const struct iovec *payload, uint32_t pieces)
{
	struct fault_context fault_context =
		fault_context_of(qp, &batch->tuple.address, packet->dest_qpn, operation_of(packet),
				 debug_state->draws);
	struct packet sent = *packet;

	if (!is_lost(qp, packet, &fault_context)) {
		sent.is_damaged =
			injection_strikes(qp->session->fabric, INJECT_CORRUPT, &fault_context);
		if (injection_strikes(qp->session->fabric, INJECT_DUPLICATE, &fault_context))
			add(qp->session, batch, &sent, payload, pieces);
		if (debug_state->held) {
			add(qp->session, batch, &sent, payload, pieces);
			udp_batch_flush(batch);
			send_held(qp->session, debug_state);
		} else if (injection_strikes(qp->session->fabric, INJECT_REORDER, &fault_context) &&
			   hold(debug_state, batch, &sent, payload, pieces)) {
			net_progress_set_deadline(qp->wire, debug_state->held->due_ns);
		} else {
			add(qp->session, batch, &sent, payload, pieces);
		}
	}
	debug_state->draws = fault_context_draws(&fault_context);
}

void udp_debug_expire(struct udp_debug *debug_state, struct qp *qp, uint64_t now_ns)
{
	if (debug_state->held && now_ns >= debug_state->held->due_ns)
		send_held(qp->session, debug_state);
	else if (debug_state->held)
		net_progress_set_deadline(qp->wire, debug_state->held->due_ns);
}

static bool is_from_elsewhere(struct session *session, const struct udp_arrival *arrival)
{
	return arrival->from_network &&
	       !fabric_find_port(session->fabric, &arrival->tuple.address.sgid);
}

bool udp_debug_admits(struct udp_debug *debug_state, const struct qp *qp,
		      const struct udp_arrival *arrival)
{
	struct fault_context fault_context =
		fault_context_of(qp, &(struct address){ .dgid = arrival->tuple.address.sgid }, 0,
				 operation_of(&arrival->packet), debug_state->draws);
	bool admits = is_from_elsewhere(qp->session, arrival)
			      ? !is_lost(qp, &arrival->packet, &fault_context)
			      : !fault_context_is_cut(qp->session, &fault_context);

	debug_state->draws = fault_context_draws(&fault_context);
	return admits;
}

void udp_debug_show(struct session *session, const struct udp_arrival *arrival)
{
	if (capture_is_on(session->fabric) && is_from_elsewhere(session, arrival))
		capture_send_from(
			session,
			&(struct capture_record){ CAPTURE_PACKET, arrival->tuple,
						  .packet = arrival->packet },
			&(struct iovec){ (void *)arrival->packet.payload, arrival->packet.length },
			1);
}
