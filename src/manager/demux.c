#include "manager/demux.h"

#include "manager/namespaces.h"
#include "net/sockets.h"
#include "util/os.h"

#include <linux/errqueue.h>
#include <linux/filter.h>
#include <sys/epoll.h>

#define DETH_BYTES 8

static struct udp_inbox *inbox; /* for all hosts */

static struct network *network_of(const struct demux *demux)
{
	return &demux->fabric->hosts[demux->host].network;
}

static int open_socket(const struct demux *demux, enum udp_role role, struct udp_socket *result)
{
	return namespaces_enter(demux->host) ?: udp_open(demux->fabric, demux->host, role, result);
}

static void take(struct udp_reader *reader, const struct udp_arrival *arrival)
{
	struct demux *demux = container_of(reader, struct demux, reader);
	struct port *port = fabric_port(demux->fabric, host_first_port(demux->fabric, demux->host));
	const struct packet *packet = &arrival->packet;
	bool has_socket = demux->steering[packet->dest_qpn / QPN_BLOCK];

	if (packet->dest_qpn != GSI_QPN && has_socket)
		udp_forward(demux->fabric, &demux->places[0].socket, arrival);
	else if (packet->dest_qpn != GSI_QPN || !arrival->from_network ||
		 packet->opcode != (BTH_UD | BTH_SEND_ONLY))
		port->counters[COUNT_NO_QP]++;
	else if (packet->qkey != GSI_QKEY)
		port->qkey_violations++;
	else
		cm_receive(demux->cm, &arrival->tuple.address, packet->payload, packet->length);
}

static void receive(struct watcher *watcher)
{
	struct demux *demux = container_of(watcher, struct demux, receiver);

	udp_receive(inbox, demux->fabric, &demux->places[0].socket, &demux->reader);
}

/* ICMP quotes the datagram that did not arrive, which tells the CM at once. */
static void receive_error(struct watcher *watcher)
{
	struct demux *demux = container_of(watcher, struct demux, sender);
	uint8_t quoted[BTH_BYTES + DETH_BYTES + MAD_BYTES];
	union {
		struct cmsghdr header;
		char bytes[256];
	} control;
	struct iovec part = { quoted, sizeof(quoted) };
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	ssize_t length = recvmsg(watcher->fd, &message, MSG_ERRQUEUE);
	struct sock_extended_err error;

	sockets_get(watcher->fd, SOL_SOCKET, SO_ERROR);
	if (length != sizeof(quoted) || !CMSG_FIRSTHDR(&message))
		return;
	memcpy(&error, control.bytes + CMSG_LEN(0), sizeof(error));
	if (error.ee_errno != EMSGSIZE)
		cm_receive_error(demux->cm, quoted + BTH_BYTES + DETH_BYTES, MAD_BYTES,
				 -(int)error.ee_errno);
}

static int open_cm_socket(struct demux *demux)
{
	int ret = open_socket(demux, UDP_SENDER, &demux->cm_socket);

	if (ret)
		return ret;
	demux->sender = (struct watcher){ demux->cm_socket.fd, .ready = receive_error };
	sockets_set(demux->sender.fd, SOL_IP, IP_RECVERR, 1);
	sockets_set(demux->sender.fd, SOL_IPV6, IPV6_RECVERR, 1);
	return watcher_set(demux->epoll, &demux->sender, EPOLLERR);
}

/*
 * Where just one socket wants a group's packet, newer kernels steer it as if it were unicast. So
 * the manager's socket asks for every group too, and has the kernel drop its copy.
 */
static void keep_groups_unsteered(int fd)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, UDP_HEADER_BYTES + BTH_QPN_OFFSET),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, QPN_MULTICAST, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, 0),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
	};
	struct sock_fprog program = { ARRAY_SIZE(code), code };

	setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
	sockets_set(fd, SOL_IP, IP_MULTICAST_ALL, 1);
}

/* Each run of blocks with one place takes two instructions. */
static int load_program(struct demux *demux)
{
	static struct sock_filter code[BPF_MAXINSNS];
	unsigned short length = 0;

	code[length++] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, BTH_QPN_OFFSET);
	code[length++] = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK);
	for (uint32_t block = 1; block < QPN_BLOCKS; block++) {
		if (demux->steering[block] == demux->steering[block - 1])
			continue;
		if (length + 3 > BPF_MAXINSNS)
			return -ENOMEM;
		code[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K,
							      block * QPN_BLOCK, 1, 0);
		code[length++] =
			(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, demux->steering[block - 1]);
	}
	code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0);

	struct sock_fprog program = { length, code };

	return setsockopt(demux->places[0].socket.fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF,
			  &program, sizeof(program))
		       ? -errno
		       : 0;
}

static int add_place(struct demux *demux)
{
	int ret = open_socket(demux, UDP_RECEIVER, &demux->places[demux->count].socket);

	demux->count += !ret;
	return ret;
}

int demux_open(struct demux *demux)
{
	struct network *network = network_of(demux);
	struct udp_socket *own = &demux->places[0].socket;

	if (demux->count)
		return 0;
	if (!inbox && !(inbox = udp_inbox_create()))
		return -ENOMEM;
	network->udp_port = network->ifindex ? ROCE_UDP_PORT : 0;

	int ret = open_socket(demux, UDP_FIRST_RECEIVER, own);

	if (ret)
		return ret;
	network->udp_port = own->port;
	udp_report_hop_limit(own);
	keep_groups_unsteered(own->fd);
	demux->count = 1;
	demux->reader.take = take;
	demux->receiver = (struct watcher){ own->fd, .ready = receive };
	/*
	 * The kernel takes a program only once two sockets share the port, and until it has one
	 * deals packets out by their hash. So both come now, before anything is expected.
	 */
	ret = add_place(demux);
	if (!ret)
		ret = load_program(demux);
	if (!ret)
		ret = watcher_set(demux->epoll, &demux->receiver, EPOLLIN);
	if (ret)
		demux_close(demux);
	return ret || !network->ifindex ? ret : open_cm_socket(demux);
}

void demux_close(struct demux *demux)
{
	while (demux->count)
		os_close(&demux->places[--demux->count].socket.fd);
}

/* Returns 0 if the member has none. */
static uint32_t place_of(const struct demux *demux, uint32_t member_id)
{
	for (uint32_t place = 1; place < demux->count; place++)
		if (demux->places[place].member_id == member_id)
			return place;
	return 0;
}

/* Returns the member's place, which it is given if it has none. */
static int take_place(struct demux *demux, uint32_t member_id)
{
	int ret = demux_open(demux);
	uint32_t place = place_of(demux, member_id);

	if (ret || place)
		return ret ?: (int)place;
	place = place_of(demux, 0);
	if (!place) {
		place = demux->count;
		if ((ret = add_place(demux)))
			return ret;
	}
	demux->places[place].member_id = member_id;
	return (int)place;
}

int demux_steer(struct demux *demux, uint32_t member_id, uint32_t qpn)
{
	int place = take_place(demux, member_id);

	if (place < 0)
		return place;
	demux->steering[qpn / QPN_BLOCK] = (uint16_t)place;

	int ret = load_program(demux);

	if (ret)
		demux->steering[qpn / QPN_BLOCK] = 0;
	return ret ?: demux->places[place].socket.fd;
}

static bool is_in_group(struct fabric *fabric, const struct multicast_group *group,
			uint32_t member_id)
{
	for (uint32_t i = 0; group && i < min_u64(group->end, MAX_GROUP_QPS); i++)
		if (group->qpns[i] && fabric_qpn_owner(fabric, group->qpns[i]) == member_id)
			return true;
	return false;
}

int demux_follow_group(struct demux *demux, uint32_t member_id, const union ibv_gid *gid)
{
	struct fabric *fabric = demux->fabric;
	int place = network_of(demux)->ifindex && !fabric_link(fabric)->has_subnet
			    ? take_place(demux, member_id)
			    : 0;

	if (place <= 0)
		return place;

	int ret =
		udp_set_membership(&demux->places[place].socket, network_of(demux), gid,
				   is_in_group(fabric, fabric_find_group(fabric, gid), member_id));

	/* The others say that it is so already, or that the interface has no such family. */
	return ret == -ENOBUFS || ret == -ENOMEM ? -ENOMEM : 0;
}

void demux_release(struct demux *demux, uint32_t member_id)
{
	struct fabric *fabric = demux->fabric;
	uint32_t place = place_of(demux, member_id);
	const struct udp_socket *socket = &demux->places[place].socket;

	if (!place)
		return;
	for (uint32_t block = 0; block < QPN_BLOCKS; block++)
		if (demux->steering[block] == place)
			demux->steering[block] = 0;
	load_program(demux);
	for (uint32_t i = 0; i < fabric->group_end && i < MAX_GROUPS; i++)
		if (is_in_group(fabric, &fabric->groups[i], member_id))
			udp_set_membership(socket, network_of(demux), &fabric->groups[i].gid,
					   false);
	while (recv(socket->fd, NULL, 0, MSG_DONTWAIT) >= 0)
		continue;
	demux->places[place].member_id = 0;
}

void demux_send_mad(struct demux *demux, const struct address *address, const uint8_t *mad)
{
	struct packet packet = { .opcode = BTH_UD | BTH_SEND_ONLY,
				 .pkey = DEFAULT_PKEY,
				 .dest_qpn = GSI_QPN,
				 .psn = demux->psn++,
				 .qkey = GSI_QKEY,
				 .source_qpn = GSI_QPN,
				 .length = MAD_BYTES };
	struct udp_batch batch;

	sockets_get(demux->cm_socket.fd, SOL_SOCKET,
		    SO_ERROR); /* or an earlier one's would fail it */
	udp_batch_init(&batch, demux->fabric, &demux->cm_socket, address, false);
	udp_batch_add(&batch, &packet, &(struct iovec){ (void *)mad, MAD_BYTES }, 1);
	udp_batch_flush(&batch);
}
