/*
 * Multicast groups. As in Linux, a sender joins as a full member too, which keeps the group alive;
 * the queue pair is attached only to those that the interface listens to.
 */
#include "tools/cli/report.h"
#include "tools/nic/ipoib.h"
#include "tools/nic/session.h"
#include "util/os.h"

#define RETRY_NS (400 * NS_PER_MS)
#define IDLE_NS (60 * NS_PER_S)

static union ibv_gid broadcast_mgid(void)
{
	return ipoib_group(gid_from_ipv4(INADDR_BROADCAST), nic.record->pkey);
}

static bool group_is_broadcast(const struct hop *hop)
{
	union ibv_gid mgid = broadcast_mgid();

	return gid_equal(&hop->key, &mgid);
}

/* The broadcast group is usually there, with terms of the subnet's choosing. The rest copy them. */
static void join(struct hop *hop)
{
	bool is_broadcast = group_is_broadcast(hop);
	uint8_t mad[MAD_BYTES];

	if (!(is_broadcast ? ipoib.has_port : nic.record->has_carrier))
		return;
	sa_ask_membership(mad, METHOD_SET, &hop->key, &ipoib.address.gid);
	if (is_broadcast ? hop->tries_other_way || ipoib.has_chosen_qkey : !hop->tries_other_way)
		sa_allow_creation(mad, nic.record->qkey, nic.record->pkey,
				  is_broadcast ? NULL : ipoib.broadcast);
	administrator_ask(hop, mad);
}

struct hop *group_get(union ibv_gid ip)
{
	union ibv_gid mgid = ipoib_group(ip, nic.record->pkey);
	struct hop *hop = hop_find(&mgid);

	if (!hop && (hop = hop_create(&mgid)))
		hop->address = (struct link_address){ QPN_MULTICAST, mgid };
	if (hop && !hop->ah && !hop->asked_ns)
		join(hop);
	return hop;
}

static void follow_setting(struct hop *hop)
{
	if (hop->is_wanted && !hop->is_attached && hop->ah)
		hop->is_attached = !ibv_attach_mcast(nic.underlay, &hop->key, hop->lid);
	else if (!hop->is_wanted && hop->is_attached)
		hop->is_attached = ibv_detach_mcast(nic.underlay, &hop->key, hop->lid);
}

void group_take_answer(struct hop *hop, const uint8_t *record)
{
	if (!record) {
		hop->tries_other_way = !hop->tries_other_way;
		if (hop->tries_other_way)
			join(hop);
		else if (!hop->tries++ && group_is_broadcast(hop))
			report("%s: the subnet refuses its broadcast group, with P_Key %#x and "
			       "Q_Key %#x",
			       nic.record->name, nic.record->pkey, nic.record->qkey);
		return;
	}
	if (group_is_broadcast(hop)) {
		memcpy(ipoib.broadcast, record, sizeof(ipoib.broadcast));
		ipoib_take_terms();
	}
	hop_set_way(hop, &(struct ibv_ah_attr){ .grh = { .dgid = hop->key, .hop_limit = 1 },
						.dlid = (uint16_t)field_get(record, MEMBER_MLID),
						.sl = (uint8_t)field_get(record, MEMBER_SL),
						.is_global = 1 });
	follow_setting(hop);
	if (group_is_broadcast(hop) && hop->ah)
		ipoib_come_up();
}

/* A port is a member once, however many interfaces have joined. */
static bool shares_port(void)
{
	fabric_for_each_interface(other, nic_session.fabric)
		if (other != nic.record && other->port == nic.place.id &&
		    other->pkey == nic.record->pkey)
			return true;
	return false;
}

void group_leave(struct hop *hop)
{
	uint8_t mad[MAD_BYTES];

	hop->is_wanted = false;
	follow_setting(hop);
	if (hop->ah && !shares_port()) {
		sa_ask_membership(mad, METHOD_DELETE, &hop->key, &ipoib.address.gid);
		administrator_ask(NULL, mad);
	}
	hop_destroy(hop);
}

void group_tick(struct hop *hop, uint64_t now_ns)
{
	if (!hop->is_wanted && hop->used_ns + IDLE_NS < now_ns)
		group_leave(hop);
	else if (!hop->ah && hop->asked_ns + RETRY_NS < now_ns)
		join(hop);
}

static void want(union ibv_gid ip)
{
	enum { INTERFACE_LOCAL = 1 };
	struct hop *hop =
		gid_is_ipv4(&ip) || ip.raw[1] % 16 > INTERFACE_LOCAL ? group_get(ip) : NULL;

	if (hop)
		hop->is_wanted = true;
}

void groups_follow_kernel(void)
{
	list_for_each(struct hop, hop, &ipoib.hops, node)
		hop->is_wanted = false;
	want(gid_from_ipv4(INADDR_BROADCAST));
	for (unsigned i = 0; i < INTERFACE_ADDRESSES; i++)
		if (!gid_is_empty(&nic.record->addresses[i].ip))
			want(neighbour_asked_at(&nic.record->addresses[i].ip));
	kernel_list_groups(&nic.kernel, nic.record, want);
	list_for_each(struct hop, hop, &ipoib.hops, node) {
		if (hop->is_attached && !hop->is_wanted)
			group_leave(hop);
		else if (hop_is_group(hop))
			follow_setting(hop);
	}
}
