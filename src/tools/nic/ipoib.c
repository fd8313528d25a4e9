/* `softhca ipoib`: IP over InfiniBand in datagram mode (RFC 4391). */
#include "tools/nic/ipoib.h"

#include "abi/subnet.h"
#include "tools/cli/report.h"
#include "tools/nic/commands.h"
#include "tools/nic/serve.h"
#include "tools/nic/session.h"
#include "util/os.h"

#include <linux/if_ether.h>
#include <netinet/icmp6.h>

#define MLD_V2_REPORT 143

struct ipoib ipoib;

/* ---- Packets ---- */

static union ibv_gid destination_of(const struct frame_fields *fields)
{
	union ibv_gid ip = gid_from_ipv4(0);

	if (fields->parts & HAS_IPV4)
		memcpy(ip.raw + GID_IPV4_OFFSET, fields->dst_ip, 4);
	else
		memcpy(ip.raw, fields->dst_ip, sizeof(ip));
	return ip;
}

/* Turns a destination into its next hop's address, and returns whether that is a group's. */
static bool find_next(union ibv_gid *ip)
{
	union ibv_gid broadcast = gid_from_ipv4(INADDR_BROADCAST);

	if (gid_is_multicast(ip) || gid_equal(ip, &broadcast))
		return true;

	const struct kernel_route *route = kernel_route(&nic.kernel, ip);

	if (route && route->is_broadcast)
		*ip = broadcast;
	else if (route && !gid_is_empty(&route->gateway))
		*ip = route->gateway;
	return route && route->is_broadcast;
}

static bool tells_of_groups(const struct nic_packet *packet)
{
	uint8_t protocol = packet->frame.key.layers[OUTER].protocol;
	uint8_t type =
		packet->frame.at.ports < packet->length ? packet->bytes[packet->frame.at.ports] : 0;

	return protocol == IPPROTO_IGMP ||
	       (protocol == IPPROTO_ICMPV6 &&
		(type == MLD_LISTENER_REPORT || type == MLD_LISTENER_REDUCTION ||
		 type == MLD_V2_REPORT));
}

static bool post_if_known(struct sender *sender, struct nic_packet *packet, union ibv_gid ip)
{
	pthread_rwlock_rdlock(&nic.lock);
	if (find_next(&ip))
		ip = ipoib_group(ip, nic.record->pkey);

	struct hop *hop = hop_find(&ip);
	bool is_known = hop && hop->ah;

	if (is_known)
		hop_post(hop, sender, packet);
	pthread_rwlock_unlock(&nic.lock);
	return is_known;
}

/* An address or a route may be newer than what the main thread has heard of. */
static void catch_up(void)
{
	if (kernel_has_news(&nic.kernel))
		nic_follow_kernel();
}

static void send_packet(struct sender *sender, struct nic_packet *packet)
{
	union ibv_gid ip = destination_of(&packet->frame.key.layers[OUTER]);

	if (!tells_of_groups(packet) && post_if_known(sender, packet, ip))
		return;
	pthread_rwlock_wrlock(&nic.lock);
	catch_up();
	if (tells_of_groups(packet))
		groups_follow_kernel();
	hop_send_copy(find_next(&ip) ? group_get(ip) : neighbour_get(&ip), packet);
	pthread_rwlock_unlock(&nic.lock);
}

static bool consume(const struct nic_packet *packet, const struct ibv_wc *wc,
		    _Atomic uint64_t *counters)
{
	const struct frame_fields *fields = &packet->frame.key.layers[OUTER];
	struct neighbour_message message;
	enum neighbour_verdict verdict = neighbour_decode(FRAME_IPOIB, &packet->frame,
							  packet->bytes, packet->length, &message);

	if (verdict == NEIGHBOUR_FOUND) {
		pthread_rwlock_wrlock(&nic.lock);
		catch_up();
		neighbour_take_message(&message, wc->slid);
		pthread_rwlock_unlock(&nic.lock);
	} else if (verdict == NEIGHBOUR_MALFORMED || !(fields->parts & HAS_IP)) {
		counters[CHANNEL_MALFORMED]++;
	}
	return verdict != NEIGHBOUR_NONE || !(fields->parts & HAS_IP);
}

/* ---- The port and the kernel ---- */

static uint32_t subnet_port_index(void)
{
	return fabric_subnet_port(nic_session.fabric, nic.place.id);
}

/* A UD queue pair can change its partition only while it is drained. */
static void set_keys(uint16_t pkey_index)
{
	struct ibv_qp_attr attr = { IBV_QPS_SQD, .qkey = nic.record->qkey,
				    .pkey_index = pkey_index };

	ibv_modify_qp(nic.underlay, &attr, IBV_QP_STATE);
	ibv_modify_qp(nic.underlay, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_QKEY);
	attr.qp_state = IBV_QPS_RTS;
	ibv_modify_qp(nic.underlay, &attr, IBV_QP_STATE);
	for (uint32_t i = 0; i < nic.record->channel_count; i++)
		ibv_modify_qp(nic.channels[i].sender.qp, &attr, 0);
	hops_renew_keys();
}

void ipoib_take_terms(void)
{
	uint32_t mtu = field_get(ipoib.broadcast, MEMBER_MTU);

	nic.record->qkey = field_get(ipoib.broadcast, MEMBER_QKEY);
	set_keys(ipoib.pkey_index);
	nic.max_packet = 1U << mtu_shift((uint32_t)min_u64(
				 mtu ? mtu : IBV_MTU_256,
				 fabric_port(nic_session.fabric, nic.place.id)->mtu));
	nic_clamp_mtu();
}

/* Announces the addresses that are new since the last call, or else all. */
static void announce(bool all)
{
	static struct interface known;

	for (unsigned i = 0; nic.record->has_carrier && i < INTERFACE_ADDRESSES; i++) {
		const union ibv_gid *ip = &nic.record->addresses[i].ip;

		if (!gid_is_empty(ip) && (all || !interface_has_address(&known, ip)))
			neighbours_announce(ip);
	}
	memcpy(known.addresses, nic.record->addresses, sizeof(known.addresses));
}

void ipoib_come_up(void)
{
	kernel_set_carrier(&nic.kernel, nic.record, true);
	groups_follow_kernel();
	announce(true);
}

/* Whatever has changed, any path or membership may be void. */
static void follow_port(void)
{
	const struct port *port = fabric_port(nic_session.fabric, nic.place.id);
	int index =
		subnet_find_partition(nic_session.subnet, subnet_port_index(), nic.record->pkey);

	ipoib.has_port = port->state == IBV_PORT_ACTIVE && index >= 0;
	ipoib.pkey_index = (uint16_t)index;
	ipoib.address = (struct link_address){ nic.underlay->qp_num, port->gids[0].gid };
	kernel_set_carrier(&nic.kernel, nic.record, false);
	kernel_change(&nic.kernel, nic.record,
		      (struct link_change){ .alias = ipoib_address_text(&ipoib.address).text });
	list_for_each(struct hop, hop, &ipoib.hops, node)
		hop_forget_way(hop);
	groups_follow_kernel();
}

/* RFC 4391, 8. The kernel drops the address each time that the interface goes down. */
static void follow_kernel(void)
{
	static uint32_t up_in; /* a namespace, or 0 */
	union ibv_gid link_local = { { 0xfe, 0x80 } };

	if (nic.kernel.is_up && up_in != nic.record->namespace) {
		link_local.global.interface_id = fabric_port(nic_session.fabric, nic.place.id)
							 ->gids[0]
							 .gid.global.interface_id;
		link_local.raw[8] |= 2;
		kernel_add_link_local(&nic.kernel, nic.record, &link_local);
	}
	up_in = nic.kernel.is_up ? nic.record->namespace : 0;
	groups_follow_kernel();
	announce(false);
}

static void tick(void)
{
	uint64_t now_ns = os_now_ns();

	groups_follow_kernel();
	list_for_each(struct hop, hop, &ipoib.hops, node)
		(hop_is_group(hop) ? group_tick : neighbour_tick)(hop, now_ns);
}

static bool is_settled(void)
{
	return !ipoib.has_port || nic.record->has_carrier;
}

/* ---- The command ---- */

/* A child is named after its port's interface in this namespace, as in Linux. */
static void choose_name(const struct options *options, uint16_t pkey, char name[16])
{
	const char *parent = "ib0";

	fabric_for_each_interface(other, nic_session.fabric)
		if (other->port == nic.place.id &&
		    other->namespace == (uint32_t)os_namespace("net") && !strchr(other->name, '.'))
			parent = other->name;
	if (options->interface[0] || !options->pkey)
		snprintf(name, 16, "%s", options->interface[0] ? options->interface : "ib%d");
	else
		snprintf(name, 16, "%.10s.%04x", parent, pkey);
}

int command_ipoib(const struct options *options)
{
	static const struct link_ops ops = {
		send_packet, consume,	follow_port, follow_kernel, administrator_take_answers,
		tick,	     is_settled
	};
	char name[16];
	int status = place_open_argument(&nic.place, options);

	if (status)
		return status;

	uint16_t first = subnet_pkey(nic_session.subnet, subnet_port_index(), 0);
	uint16_t pkey = (uint16_t)(options->pkey ? options->pkey
				   : first	 ? first
						 : DEFAULT_PKEY) |
			PKEY_FULL_MEMBER;

	choose_name(options, pkey, name);
	nic.max_packet = 1U << mtu_shift(IBV_MTU_4096);
	if (!nic_open(FRAME_IPOIB, &ops, name, options->channels) || !hops_open() ||
	    !administrator_open())
		return EXIT_FAILURE;
	if (session_call(&nic_session,
			 CONTROL_REQUEST(CONTROL_PARTITION, .partition = { nic.place.id, pkey }),
			 NULL, NULL) == -ENOSPC)
		return fail(EXIT_FAILURE, "%s is in %d partitions already", nic.place.name,
			    PKEY_TABLE_SIZE);
	nic.record->pkey = pkey;
	ipoib.has_chosen_qkey = options->given & OPTION_BIT(OPTION_QKEY);
	nic.record->qkey = ipoib.has_chosen_qkey ? options->qkey : IPOIB_QKEY;
	kernel_change(&nic.kernel, nic.record,
		      (struct link_change){ nic.max_packet - IPOIB_HEADER_BYTES });
	kernel_change(&nic.kernel, nic.record, (struct link_change){ .stops_own_addresses = true });
	status = nic_run();
	pthread_rwlock_wrlock(&nic.lock); /* for good */
	list_for_each(struct hop, hop, &ipoib.hops, node)
		if (hop_is_group(hop))
			group_leave(hop);
	return status;
}
