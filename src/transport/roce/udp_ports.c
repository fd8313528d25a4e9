#include "transport/roce/udp_ports.h"

#include "ipc/session.h"
#include "util/os.h"
#include "util/owned.h"

#include <errno.h>
#include <pthread.h>

#define PLAIN_SENDERS 16 /* half for each family */
#define LABELLED_SENDERS 64
#define SENDERS (PLAIN_SENDERS + LABELLED_SENDERS)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct udp_socket receiver, senders[SENDERS]; /* open if the port is not 0 */
static _Atomic uint32_t keys[SENDERS]; /* 0 until it has been asked for; see key_for() */
static uint64_t claimed[QPN_BLOCKS / 64];

int udp_ports_claim(uint32_t qpn)
{
	uint32_t block = qpn / QPN_BLOCK;
	struct message_fds fds;

	if (claimed[block / 64] & 1ULL << block % 64)
		return 0;

	int ret = session_ask(CONTROL_UDP_RECEIVER, qpn, 0, &fds);

	if (ret)
		return ret;
	if (!receiver.port)
		receiver = udp_adopt(owned_hide(message_take_fd(&fds, 0)));
	message_close_fds(&fds);
	claimed[block / 64] |= 1ULL << block % 64;
	return 0;
}

const struct udp_socket *udp_ports_receiver(void)
{
	return &receiver;
}

/* Linux's rule, by which the two ends of a flow get the same. 0 is any port. */
static uint16_t port_for(uint32_t flow_label)
{
	return flow_label ? (uint16_t)(0xc000 | (flow_label ^ flow_label >> 14)) : 0;
}

static uint32_t key_for(const struct address *address)
{
	return 1U << 16 | port_for(address->flow_label);
}

/* A place's parity is its family. Once all for labels are taken, further labels share them. */
static uint32_t place_for(const struct address *address, uint32_t dest_qpn)
{
	uint32_t is_ipv4 = gid_is_ipv4(&address->sgid), wanted = key_for(address);

	if (!address->flow_label)
		return (dest_qpn / QPN_BLOCK * 2 + is_ipv4) % PLAIN_SENDERS;
	for (uint32_t place = PLAIN_SENDERS + is_ipv4; place < SENDERS; place += 2) {
		uint32_t key = load_acquire(&keys[place]);

		if (!key || key == wanted)
			return place;
	}
	return PLAIN_SENDERS + (wanted * 2 + is_ipv4) % LABELLED_SENDERS;
}

static COLD uint32_t open_sender(const struct address *address, uint32_t dest_qpn)
{
	struct message_fds fds;

	pthread_mutex_lock(&mutex);

	uint32_t place = place_for(address, dest_qpn);

	if (!keys[place]) {
		if (!session_ask(CONTROL_UDP_SENDER, place % 2, 0, &fds))
			udp_dedicate(owned_hide(fds.fd[0]), address, port_for(address->flow_label),
				     &senders[place]);
		keys[place] = key_for(address);
	}
	pthread_mutex_unlock(&mutex);
	return place;
}

const struct udp_socket *udp_ports_sender(const struct address *address, uint32_t dest_qpn)
{
	uint32_t place = place_for(address, dest_qpn);

	if (unlikely(!load_acquire(&keys[place])))
		place = open_sender(address, dest_qpn);
	return senders[place].port ? &senders[place] : &receiver;
}

void udp_ports_forget(void)
{
	for (unsigned i = 0; i < SENDERS; i++) {
		if (senders[i].port)
			os_close(&senders[i].fd);
		senders[i].port = 0;
		keys[i] = 0;
	}
	if (receiver.port)
		os_close(&receiver.fd);
	receiver.port = 0;
	memset(claimed, 0, sizeof(claimed));
	pthread_mutex_init(&mutex, NULL);
}
