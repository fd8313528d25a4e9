#include "link/udp_ports.h"

#include "base/os.h"
#include "shm/session.h"

#include <errno.h>
#include <pthread.h>

#define SENDERS 16 /* half for each family */

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct udp_socket receiver, senders[SENDERS]; /* open if the port is not 0 */
static _Atomic bool is_ready[SENDERS];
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
		receiver = udp_adopt(message_take_fd(&fds, 0));
	message_close_fds(&fds);
	claimed[block / 64] |= 1ULL << block % 64;
	return 0;
}

const struct udp_socket *udp_ports_receiver(void)
{
	return &receiver;
}

const struct udp_socket *udp_ports_sender(const struct address *address, uint32_t dest_qpn)
{
	bool is_ipv4 = gid_is_ipv4(&address->sgid);
	uint32_t place = (dest_qpn / QPN_BLOCK * 2 + is_ipv4) % SENDERS;
	struct message_fds fds;

	if (unlikely(!load_acquire(&is_ready[place]))) {
		pthread_mutex_lock(&mutex);
		if (!is_ready[place] && !session_ask(CONTROL_UDP_SENDER, is_ipv4, 0, &fds))
			udp_dedicate(fds.fd[0], address, &senders[place]);
		is_ready[place] = true;
		pthread_mutex_unlock(&mutex);
	}
	return senders[place].port ? &senders[place] : &receiver;
}

void udp_ports_forget(void)
{
	for (unsigned i = 0; i < SENDERS; i++) {
		if (senders[i].port)
			os_close(&senders[i].fd);
		senders[i].port = 0;
		is_ready[i] = false;
	}
	if (receiver.port)
		os_close(&receiver.fd);
	receiver.port = 0;
	memset(claimed, 0, sizeof(claimed));
	pthread_mutex_init(&mutex, NULL);
}
