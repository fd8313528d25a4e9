/* ARP and neighbour discovery, which the kernel cannot do for a TUN device. */
#include "abi/hosts.h"
#include "tools/nic/ipoib.h"
#include "tools/nic/session.h"
#include "util/os.h"

#define TRIES 3
#define RETRY_NS (900 * NS_PER_MS)
/* After this long, one that is in use is asked for again, and one that is not is forgotten. */
#define STALE_NS (30 * NS_PER_S)

static const union ibv_gid all_nodes = { { 0xff, 2, [15] = 1 } };

static void send_message(struct hop *hop, struct neighbour_message message,
			 const struct link_address *peer)
{
	uint8_t bytes[NEIGHBOUR_MESSAGE_BYTES];
	struct nic_packet packet = { .bytes = bytes };

	message.address = ipoib.address;
	packet.length = neighbour_encode(FRAME_IPOIB, &message, peer, bytes);
	hop_send_copy(hop, &packet);
}

void neighbours_announce(const union ibv_gid *ip)
{
	if (gid_is_ipv4(ip))
		send_message(group_get(neighbour_asked_at(ip)),
			     (struct neighbour_message){ true, *ip, *ip }, NULL);
	else
		send_message(group_get(all_nodes),
			     (struct neighbour_message){ false, *ip, all_nodes }, NULL);
}

/* Ours that is nearest to it, or else any of its family. */
static union ibv_gid source_for(const union ibv_gid *ip)
{
	const struct interface_address *near = interface_address_near(nic.record, ip);

	for (unsigned i = 0; !near && i < INTERFACE_ADDRESSES; i++) {
		const struct interface_address *address = &nic.record->addresses[i];

		if (!gid_is_empty(&address->ip) && gid_is_ipv4(&address->ip) == gid_is_ipv4(ip))
			near = address;
	}
	return near ? near->ip : gid_is_ipv4(ip) ? gid_from_ipv4(0) : (union ibv_gid){ 0 };
}

static void solicit(struct hop *hop)
{
	hop->asked_ns = os_now_ns();
	hop->tries++;
	send_message(group_get(neighbour_asked_at(&hop->key)),
		     (struct neighbour_message){ true, source_for(&hop->key), hop->key }, NULL);
}

static void ask_for_path(struct hop *hop)
{
	uint8_t mad[MAD_BYTES];

	hop->tries++;
	sa_ask_path(mad, &ipoib.address.gid, &hop->address.gid, nic.record->pkey, 0);
	administrator_ask(hop, mad);
}

struct hop *neighbour_get(const union ibv_gid *ip)
{
	struct hop *hop = hop_find(ip);

	if (!hop)
		hop = hop_create(ip);
	if (hop && !hop->ah && !hop->tries)
		(hop->address.qpn ? ask_for_path : solicit)(hop);
	return hop;
}

/* For the CM. With no GID, it only forgets the address. */
static void publish_guest(const union ibv_gid *ip, const union ibv_gid *gid)
{
	static unsigned next;
	struct interface_guest *guests = nic.record->guests;
	const union ibv_gid *known = interface_find_guest(nic.record, ip);
	bool is_guest = gid && fabric_find_guest(nic_session.fabric, gid);
	struct interface_guest *place = known ? container_of(known, struct interface_guest, gid)
					: is_guest ? &guests[next++ % INTERFACE_GUESTS]
						   : NULL;

	if (!place)
		return;
	place->gid = is_guest ? *gid : (union ibv_gid){ 0 };
	atomic_thread_fence(memory_order_release);
	place->ip = is_guest ? *ip : (union ibv_gid){ 0 };
}

static void update(struct hop *hop, const struct link_address *address, uint16_t slid)
{
	bool is_new = !gid_equal(&hop->address.gid, &address->gid) || (hop->ah && hop->lid != slid);

	hop->address = *address;
	publish_guest(&hop->key, &address->gid);
	hop->heard_ns = os_now_ns();
	if (is_new)
		hop_forget_way(hop);
	if (hop->ah)
		hop->tries = 0;
	else if (!hop->tries)
		ask_for_path(hop);
}

static bool is_unspecified(const union ibv_gid *ip)
{
	union ibv_gid none = gid_from_ipv4(0);

	return gid_is_empty(ip) || gid_equal(ip, &none);
}

void neighbour_take_message(const struct neighbour_message *message, uint16_t slid)
{
	const union ibv_gid *sender = &message->sender;
	bool asks_us = message->asks && interface_has_address(nic.record, &message->target);

	if (gid_is_multicast(sender) || interface_has_address(nic.record, sender))
		return;
	/* It is testing whether the address is free. */
	if (is_unspecified(sender)) {
		if (asks_us)
			neighbours_announce(&message->target);
		return;
	}

	struct hop *hop = hop_find(sender);

	if (!hop && asks_us && message->address.qpn)
		hop = hop_create(sender);
	if (hop && message->address.qpn)
		update(hop, &message->address, slid);
	if (hop && asks_us)
		send_message(hop, (struct neighbour_message){ false, message->target, *sender },
			     &hop->address);
}

void neighbour_take_path(struct hop *hop, const uint8_t *record)
{
	if (!record)
		return;
	hop->tries = 0;
	hop_set_way(hop, &(struct ibv_ah_attr){ .dlid = (uint16_t)field_get(record, PATH_DLID),
						.sl = (uint8_t)field_get(record, PATH_SL) });
}

void neighbour_tick(struct hop *hop, uint64_t now_ns)
{
	bool is_stale = hop->heard_ns + STALE_NS < now_ns;

	if (hop->tries && hop->asked_ns + RETRY_NS > now_ns)
		return;
	if (hop->tries >= TRIES || (is_stale && hop->used_ns + STALE_NS < now_ns)) {
		publish_guest(&hop->key, NULL);
		hop_bounce(hop);
		hop_destroy(hop);
	} else if (!hop->ah && hop->address.qpn) {
		ask_for_path(hop);
	} else if (is_stale || !hop->ah) {
		solicit(hop);
	}
}
