#include "transport/roce/udp_ports.h"

#include "util/lock.h"
#include "util/owned.h"

void udp_ports_init(struct udp_ports *ports, struct session *session)
{
	ports->session = session;
	pthread_mutex_init(&ports->mutex, NULL);
}

int udp_ports_claim(struct udp_ports *ports, uint32_t qpn)
{
	uint32_t block = qpn / QPN_BLOCK;
	struct message_fds fds;

	if (bit_is_set(ports->claimed, block))
		return 0;

	int ret = session_call(ports->session, CONTROL_REQUEST(CONTROL_UDP_RECEIVER, .qpn = qpn),
			       NULL, &fds);

	if (ret)
		return ret;
	if (!ports->receiver.port)
		ports->receiver =
			udp_adopt(owned_hide(message_take_fd(&fds, 0)), ports->session->host);
	message_close_fds(&fds);
	bit_set(ports->claimed, block);
	return 0;
}

/* 0 is any port. */
static uint16_t port_for(uint32_t flow_label)
{
	return flow_label ? roce_source_port(flow_label) : 0;
}

static uint32_t key_for(const struct address *address)
{
	return 1U << 16 | port_for(address->flow_label);
}

/* A place's parity is its family. Once all for labels are taken, further labels share them. */
static uint32_t place_for(struct udp_ports *ports, const struct address *address, uint32_t dest_qpn)
{
	uint32_t is_ipv4 = gid_is_ipv4(&address->sgid), wanted = key_for(address);

	if (!address->flow_label)
		return (dest_qpn / QPN_BLOCK * 2 + is_ipv4) % PLAIN_SENDERS;
	for (uint32_t place = PLAIN_SENDERS + is_ipv4; place < SENDERS; place += 2) {
		uint32_t key = load_acquire(&ports->keys[place]);

		if (!key || key == wanted)
			return place;
	}
	return PLAIN_SENDERS + (wanted * 2 + is_ipv4) % LABELLED_SENDERS;
}

static COLD uint32_t open_sender(struct udp_ports *ports, const struct address *address,
				 uint32_t dest_qpn)
{
	struct message_fds fds;

	scoped_mutex(&ports->mutex);

	uint32_t place = place_for(ports, address, dest_qpn);

	if (!ports->keys[place]) {
		if (!session_call(ports->session,
				  CONTROL_REQUEST(CONTROL_UDP_SENDER, .is_ipv4 = place % 2), NULL,
				  &fds))
			udp_dedicate(owned_hide(fds.fd[0]), ports->session->host, address,
				     port_for(address->flow_label), &ports->senders[place]);
		ports->keys[place] = key_for(address);
	}
	return place;
}

const struct udp_socket *udp_ports_sender(struct udp_ports *ports, const struct address *address,
					  uint32_t dest_qpn)
{
	uint32_t place = place_for(ports, address, dest_qpn);

	if (unlikely(!load_acquire(&ports->keys[place])))
		place = open_sender(ports, address, dest_qpn);
	return ports->senders[place].port ? &ports->senders[place] : &ports->receiver;
}
