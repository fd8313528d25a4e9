#include "shm/fabric.h"

#include <string.h>

static const uint8_t ipv4_prefix[12] = { [10] = 0xff, [11] = 0xff };

bool gid_is_empty(const union ibv_gid *gid)
{
	return !gid->global.subnet_prefix && !gid->global.interface_id;
}

bool gid_is_ipv4(const union ibv_gid *gid)
{
	return !memcmp(gid->raw, ipv4_prefix, sizeof(ipv4_prefix));
}

bool gid_is_multicast(const union ibv_gid *gid)
{
	return gid_is_ipv4(gid) ? gid->raw[12] >> 4 == 0xe : gid->raw[0] == 0xff;
}

union ibv_gid gid_from_ipv4(__be32 address)
{
	union ibv_gid gid;

	memcpy(gid.raw, ipv4_prefix, sizeof(ipv4_prefix));
	memcpy(gid.raw + sizeof(ipv4_prefix), &address, sizeof(address));
	return gid;
}

int port_find_gid(const struct port *port, const union ibv_gid *gid)
{
	if (gid_is_empty(gid))
		return -1;
	for (int i = 0; i < GID_TABLE_SIZE; i++)
		if (!memcmp(port->gids[i].gid.raw, gid->raw, sizeof(gid->raw)))
			return i;
	return -1;
}

struct multicast_group *fabric_find_group(struct fabric *fabric, const union ibv_gid *gid)
{
	uint32_t end = load_acquire(&fabric->group_end);

	for (uint32_t i = 0; i < end && i < MAX_GROUPS; i++) {
		struct multicast_group *group = &fabric->groups[i];

		if (load_acquire(&group->qp_count) &&
		    !memcmp(group->gid.raw, gid->raw, sizeof(gid->raw)))
			return group;
	}
	return NULL;
}

uint64_t fabric_usage(struct fabric *fabric, uint32_t device, enum resource kind)
{
	uint32_t end = atomic_load(&fabric->member_end);
	uint64_t total = 0;

	for (uint32_t slot = 0; slot < end && slot < MAX_MEMBERS; slot++)
		total += atomic_load(&fabric->members[slot].usage[device][kind]);
	return total;
}

const char *resource_name(enum resource kind)
{
	static const char *const names[RESOURCE_KINDS] = {
		[RESOURCE_PD] = "pd", [RESOURCE_AH] = "ah", [RESOURCE_MR] = "mr",
		[RESOURCE_MW] = "mw", [RESOURCE_CQ] = "cq", [RESOURCE_SRQ] = "srq",
		[RESOURCE_QP] = "qp",
	};

	return names[kind];
}

const char *qp_state_name(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return (unsigned)state < ARRAY_SIZE(names) ? names[state] : "an unknown state";
}
