#include "transport/roce/udp_debug.h"

#include "hca/fault_context.h"
#include "ipc/capture_feed.h"
#include "transport/net_progress.h"

#include <stdlib.h>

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

static void add(struct udp_batch *batch, const struct packet *packet, const struct iovec *payload,
		uint32_t pieces)
{
	if (tap_is_on(session.fabric))
		tap_send(session.fabric,
			 &(struct tap_record){ TAP_PACKET, batch->flow,
					       .is_damaged = packet->is_damaged,
					       .packet = *packet },
			 payload, pieces);
	udp_batch_add(batch, packet, payload, pieces);
}

static void send_held(struct udp_probe *probe)
{
	struct held_packet *held = probe->held;
	struct udp_batch batch;

	udp_batch_init(&batch, session.fabric, held->socket, &held->address, held->is_wrapped);
	add(&batch, &held->packet, &(struct iovec){ held->payload, held->packet.length }, 1);
	udp_batch_flush(&batch);
	free(held);
	probe->held = NULL;
}

static bool hold(struct udp_probe *probe, const struct udp_batch *batch,
		 const struct packet *packet, const struct iovec *payload, uint32_t pieces)
{
	struct held_packet *held = probe->held = malloc(sizeof(*held) + packet->length);

	if (!held)
		return false;
	*held = (struct held_packet){ os_now_ns() + HOLD_NS, batch->socket, batch->flow.address,
				      batch->is_wrapped, *packet };
	for (uint8_t *at = held->payload; pieces--; payload++)
		at = mempcpy(at, payload->iov_base, payload->iov_len);
	return true;
}

static bool is_lost(const struct qp *qp, const struct packet *packet, struct encounter *encounter)
{
	const struct injection_record *fault = NULL;

	if (encounter_is_cut(encounter))
		explain("a fault has cut the link");
	else if ((fault = injection_strikes(session.fabric, INJECT_DROP, encounter)))
		injection_explain(&fault->terms);
	else
		return false;
	if (!qp_is_reliable(qp))
		tell("QP %#x loses the packet with PSN %#x", qp->ibv.qp_num,
		     packet->psn & PSN_MASK);
	return true;
}

void udp_probe_add(struct udp_probe *probe, struct qp *qp, struct udp_batch *batch,
		   const struct packet *packet, const struct iovec *payload, uint32_t pieces)
{
	struct encounter encounter = encounter_of(qp, &batch->flow.address, packet->dest_qpn,
						  operation_of(packet), probe->draws);
	struct packet sent = *packet;

	if (!is_lost(qp, packet, &encounter)) {
		sent.is_damaged = injection_strikes(session.fabric, INJECT_CORRUPT, &encounter);
		if (injection_strikes(session.fabric, INJECT_DUPLICATE, &encounter))
			add(batch, &sent, payload, pieces);
		if (probe->held) {
			add(batch, &sent, payload, pieces);
			udp_batch_flush(batch);
			send_held(probe);
		} else if (injection_strikes(session.fabric, INJECT_REORDER, &encounter) &&
			   hold(probe, batch, &sent, payload, pieces)) {
			pump_set_deadline(qp->wire, probe->held->due_ns);
		} else {
			add(batch, &sent, payload, pieces);
		}
	}
	probe->draws = encounter_draws(&encounter);
}

void udp_probe_expire(struct udp_probe *probe, struct qp *qp, uint64_t now_ns)
{
	if (probe->held && now_ns >= probe->held->due_ns)
		send_held(probe);
	else if (probe->held)
		pump_set_deadline(qp->wire, probe->held->due_ns);
}

static bool is_from_elsewhere(const struct udp_arrival *arrival)
{
	return arrival->from_network &&
	       !fabric_find_port(session.fabric, &arrival->flow.address.sgid);
}

bool udp_probe_admits(struct udp_probe *probe, const struct qp *qp,
		      const struct udp_arrival *arrival)
{
	struct encounter encounter =
		encounter_of(qp, &(struct address){ .dgid = arrival->flow.address.sgid }, 0,
			     operation_of(&arrival->packet), probe->draws);
	bool admits = is_from_elsewhere(arrival) ? !is_lost(qp, &arrival->packet, &encounter)
						 : !encounter_is_cut(&encounter);

	probe->draws = encounter_draws(&encounter);
	return admits;
}

void udp_probe_show(const struct udp_arrival *arrival)
{
	if (tap_is_on(session.fabric) && is_from_elsewhere(arrival))
		tap_send(session.fabric,
			 &(struct tap_record){ TAP_PACKET, arrival->flow,
					       .packet = arrival->packet },
			 &(struct iovec){ (void *)arrival->packet.payload, arrival->packet.length },
			 1);
}
