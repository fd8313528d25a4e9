/* `rdma resource`: the objects of every member, from their records. */
#include "manager/cm/cm_private.h"
#include "manager/nldev.h"

#include <rdma/rdma_netlink.h>

#define put32(call, name, value) \
	netlink_put_as(&(call)->reply, RDMA_NLDEV_ATTR_##name, uint32_t, value)
#define put64(call, name, value) \
	netlink_put_as(&(call)->reply, RDMA_NLDEV_ATTR_##name, uint64_t, value)
#define put8(call, name, value) \
	netlink_put_as(&(call)->reply, RDMA_NLDEV_ATTR_##name, uint8_t, value)

struct walk;

struct kind {
	const char *name;
	uint16_t command, table, entry, number;
	void (*walk)(struct walk *walk);
	enum key_kind key_kind;
};

struct walk {
	struct nldev_call *call;
	const struct kind *kind;
	bool only_counts, wants_one;
	uint32_t wanted;
	uint64_t count;
	size_t table, entry;
};

/* Returns whether the object is to be described, which end_entry() must then finish. */
static bool begin_entry(struct walk *walk, const struct member_entry *owner, uint32_t number,
			uint16_t port)
{
	struct nldev_call *call = walk->call;
	uint32_t port_number = port ? port_id_number(port) : 0;

	if ((walk->wants_one && number != walk->wanted) ||
	    (call->port && port_number != call->port))
		return false;
	walk->count++;
	if (walk->only_counts)
		return false;
	nldev_begin(call);
	if (!walk->wants_one) {
		walk->table = netlink_open(&call->reply, walk->kind->table);
		walk->entry = netlink_open(&call->reply, walk->kind->entry);
	}
	netlink_put_as(&call->reply, walk->kind->number, uint32_t, number);
	if (port)
		put32(call, PORT_INDEX, port_number);
	put32(call, RES_PID, owner ? owner->pid : 0);
	return true;
}

static void end_entry(struct walk *walk)
{
	if (!walk->wants_one) {
		netlink_close(&walk->call->reply, walk->entry);
		netlink_close(&walk->call->reply, walk->table);
	}
	nldev_send(walk->call);
}

static void describe_qp(struct nldev_call *call, const struct qp_record *qp)
{
	uint64_t state_word = qp->state_word, progress = qp->progress;

	put8(call, RES_TYPE, qp->type);
	put8(call, RES_STATE, word_error(state_word) ? IBV_QPS_ERR : word_state(state_word));
	put32(call, RES_SQ_PSN, qp->first_send_psn);
	put32(call, RES_PDN, qp->pd);
	if (qp->type == IBV_QPT_UD || qp->type == IBV_QPT_RAW_PACKET)
		return;
	put32(call, RES_RQPN, qp->dest_qpn);
	put32(call, RES_RQ_PSN,
	      qp_progress_is_of(progress, word_incarnation(state_word)) ? qp_progress_psn(progress)
									: qp->first_psn);
	put8(call, RES_PATH_MIG_STATE, IBV_MIG_MIGRATED);
}

static void walk_qps(struct walk *walk)
{
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++) {
		struct member_entry *owner = walk->call->members->entries[slot];

		for (uint32_t i = 0; owner && i < owner->arena.header->qp_end && i < ARENA_MAX_QPS;
		     i++) {
			const struct qp_record *qp = arena_qp(&owner->arena, i);

			if (qp && qp->qpn && qp->type != QPT_XRC_SRQ &&
			    qp->device == walk->call->device &&
			    begin_entry(walk, owner, qp->qpn, qp->port)) {
				describe_qp(walk->call, qp);
				end_entry(walk);
			}
		}
	}
}

static void describe_key(struct nldev_call *call, const struct key_record *record, uint32_t key)
{
	if (record->kind == KEY_REGION || record->kind == KEY_SRQ)
		put32(call, RES_PDN, record->pd);
	if (record->kind == KEY_DOMAIN || record->kind == KEY_CQ)
		put64(call, RES_USECNT, record->users);
	if (record->kind == KEY_CQ)
		put32(call, RES_CQE, record->length);
	if (record->kind == KEY_SRQ)
		put8(call, RES_TYPE, record->length);
	if (record->kind != KEY_REGION)
		return;
	put32(call, RES_RKEY, key);
	put32(call, RES_LKEY, key);
	put64(call, RES_IOVA, record->iova);
	put64(call, RES_MRLEN, record->length);
}

static void walk_keys(struct walk *walk)
{
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++) {
		struct member_entry *owner = walk->call->members->entries[slot];

		for (uint32_t i = 0;
		     owner && i < owner->arena.header->key_end && i < ARENA_MAX_KEYS; i++) {
			const struct key_record *record = arena_key(&owner->arena, i);
			uint64_t state = record ? record->state : 0;

			if (key_is_open(state) && record->kind == walk->kind->key_kind &&
			    record->device == walk->call->device &&
			    begin_entry(walk, owner, (uint32_t)state, 0)) {
				describe_key(walk->call, record, (uint32_t)state);
				end_entry(walk);
			}
		}
	}
}

/* As Linux numbers them. */
static uint8_t state_number(enum cm_state state)
{
	static const uint8_t numbers[] = {
		[CM_BOUND] = 7, [CM_LISTENING] = 8, [CM_ADDR_RESOLVED] = 2, [CM_ROUTE_RESOLVED] = 4
	};

	return state < CM_REQ_SENT ? numbers[state] : state < CM_DISCONNECTED ? 5 : 6;
}

static void put_address(struct nldev_call *call, uint16_t type, const union ip_address *address)
{
	struct sockaddr_storage whole = { 0 };

	memcpy(&whole, address, sizeof(*address));
	if (address->any.sa_family)
		netlink_put(&call->reply, type, &whole, sizeof(whole));
}

static void walk_ids(struct walk *walk)
{
	struct nldev_call *call = walk->call;

	table_for_each(struct cm_id, id, &call->cm->ids) {
		bool is_here = id->port ? port_id_device(id->port) == call->device
					: id->state == CM_LISTENING &&
						  device_range_has(id->devices, call->device);

		if (!id->channel || !is_here ||
		    !begin_entry(walk, members_find(call->members, id->channel->member_id),
				 id->number, id->port))
			continue;
		put8(call, RES_STATE, state_number(id->state));
		put32(call, RES_PS, id->port_space);
		if (id->qpn) {
			put32(call, RES_LQPN, id->qpn);
			put8(call, RES_TYPE, id->qp_type);
		}
		put_address(call, RDMA_NLDEV_ATTR_RES_SRC_ADDR, &id->source);
		put_address(call, RDMA_NLDEV_ATTR_RES_DST_ADDR, &id->destination);
		end_entry(walk);
	}
}

#define KIND(name, upper, number, walk, key_kind)                                                \
	{                                                                                        \
		name, RDMA_NLDEV_CMD_RES_##upper##_GET, RDMA_NLDEV_ATTR_RES_##upper,             \
			RDMA_NLDEV_ATTR_RES_##upper##_ENTRY, RDMA_NLDEV_ATTR_RES_##number, walk, \
			key_kind                                                                 \
	}

static const struct kind kinds[] = {
	KIND("pd", PD, PDN, walk_keys, KEY_DOMAIN), KIND("cq", CQ, CQN, walk_keys, KEY_CQ),
	KIND("qp", QP, LQPN, walk_qps, 0),	    KIND("cm_id", CM_ID, CM_IDN, walk_ids, 0),
	KIND("mr", MR, MRN, walk_keys, KEY_REGION), KIND("ctx", CTX, CTXN, walk_keys, KEY_CONTEXT),
	KIND("srq", SRQ, SRQN, walk_keys, KEY_SRQ),
};

int nldev_sum_resources(struct nldev_call *call)
{
	nldev_begin(call);

	size_t table = netlink_open(&call->reply, RDMA_NLDEV_ATTR_RES_SUMMARY);

	for (const struct kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
		size_t entry = netlink_open(&call->reply, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY);
		struct walk walk = { call, kind, true };

		kind->walk(&walk);
		netlink_put_text(&call->reply, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, kind->name);
		put64(call, RES_SUMMARY_ENTRY_CURR, walk.count);
		netlink_close(&call->reply, entry);
	}
	netlink_close(&call->reply, table);
	nldev_send(call);
	return 0;
}

int nldev_list_resources(struct nldev_call *call)
{
	for (const struct kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
		struct walk walk = { call, kind };

		if (kind->command != RDMA_NL_GET_OP(call->header.nlmsg_type))
			continue;
		walk.wants_one =
			netlink_find(call->request, call->length, kind->number, &walk.wanted);
		kind->walk(&walk);
		return walk.wants_one && !walk.count ? -ENOENT : 0;
	}
	return -EOPNOTSUPP;
}
