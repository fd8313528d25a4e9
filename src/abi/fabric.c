#include "abi/fabric.h"

int port_find_gid(const struct port *port, const union ibv_gid *gid)
{
	if (gid_is_empty(gid))
		return -1;
	for (int i = 0; i < GID_TABLE_SIZE; i++)
		if (gid_equal(&port->gids[i].gid, gid))
			return i;
	return -1;
}

enum qp_path fabric_path_between(const struct fabric *fabric, uint32_t first_id, uint32_t second_id)
{
	const struct member *first = &fabric->members[member_slot(first_id)];
	const struct member *second = &fabric->members[member_slot(second_id)];

	if (fabric->settings.path == PATH_WIRE)
		return QP_PATH_ASKED;
	if (!second_id || first_id == second_id || (first->has_proc_mem && second->has_proc_mem) ||
	    (first->has_process_vm && second->has_process_vm))
		return QP_PATH_SHARED;
	return QP_PATH_LAST_WAY;
}

struct gid_entry fabric_gid(const struct fabric *fabric, const struct port *port, uint32_t index)
{
	struct gid_entry entry = port->gids[index];

	if (fabric_link(fabric)->gid_is_mac) {
		entry.gid = (union ibv_gid){ 0 };
		memcpy(entry.gid.raw, port->mac, sizeof(port->mac));
	}
	return entry;
}

struct multicast_group *fabric_find_group(struct fabric *fabric, const union ibv_gid *gid)
{
	uint32_t end = load_acquire(&fabric->group_end);

	for (uint32_t i = 0; i < end && i < MAX_GROUPS; i++) {
		struct multicast_group *group = &fabric->groups[i];

		if (load_acquire(&group->qp_count) && gid_equal(&group->gid, gid))
			return group;
	}
	return NULL;
}

uint64_t fabric_usage(struct fabric *fabric, uint32_t device, enum resource kind)
{
	uint32_t end = atomic_load(&fabric->member_end);
	uint64_t total = 0;

	for (uint32_t slot = 0; slot < end && slot < MAX_MEMBERS; slot++)
		if (device_range_has(fabric->members[slot].devices, device))
			total += atomic_load(
				&fabric->members[slot].usage[device % MAX_DEVICES][kind]);
	return total;
}

const char *resource_name(enum resource kind)
{
	static const char *const names[RESOURCE_KINDS] = {
		[RESOURCE_PD] = "pd",
		[RESOURCE_AH] = "ah",
		[RESOURCE_MR] = "mr",
		[RESOURCE_MW] = "mw",
		[RESOURCE_CQ] = "cq",
		[RESOURCE_SRQ] = "srq",
		[RESOURCE_QP] = "qp",
		[RESOURCE_XRCD] = "xrcd",
		[RESOURCE_TD] = "td",
		[RESOURCE_DM] = "dm_size",
		[RESOURCE_RULE] = "flow",
		[RESOURCE_RSS_TABLE] = "rwq_ind_table",
		[RESOURCE_COUNTERS] = "counters",
		[RESOURCE_HAIRPIN] = "hairpin",
	};

	return names[kind];
}

const char *qp_type_name(unsigned type)
{
	static const char *const names[] = { [IBV_QPT_RC] = "RC",
					     [IBV_QPT_UC] = "UC",
					     [IBV_QPT_UD] = "UD",
					     [IBV_QPT_RAW_PACKET] = "RAW_PACKET",
					     [IBV_QPT_XRC_SEND] = "XRC_SEND",
					     [IBV_QPT_XRC_RECV] = "XRC_RECV",
					     [QPT_DCT] = "DCT",
					     [QPT_DCI] = "DCI" };

	return type < ARRAY_SIZE(names) && names[type] ? names[type] : "unknown";
}

const char *qp_state_name(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return (unsigned)state < ARRAY_SIZE(names) ? names[state] : "an unknown state";
}
