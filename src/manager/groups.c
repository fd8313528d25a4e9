#include "manager/groups.h"

static struct multicast_group *create_group(struct fabric *fabric, const union ibv_gid *gid)
{
	for (uint32_t i = 0; i < fabric->settings.limits.groups && i < MAX_GROUPS; i++) {
		struct multicast_group *group = &fabric->groups[i];

		if (load_relaxed(&group->qp_count))
			continue;
		group->gid = *gid;
		mark_raise(&fabric->group_end, i + 1);
		return group;
	}
	return NULL;
}

static _Atomic uint32_t *find_place(struct multicast_group *group, uint32_t qpn)
{
	for (uint32_t i = 0; group && i < MAX_GROUP_QPS; i++)
		if (load_relaxed(&group->qpns[i]) == qpn)
			return &group->qpns[i];
	return NULL;
}

int groups_attach(struct fabric *fabric, const union ibv_gid *gid, uint32_t qpn)
{
	struct multicast_group *group = fabric_find_group(fabric, gid);

	if (find_place(group, qpn))
		return 0;
	if (!group)
		group = create_group(fabric, gid);

	_Atomic uint32_t *place = find_place(group, 0);

	if (!place || group->qp_count >= fabric->settings.limits.group_qps)
		return -ENOMEM;
	store_release(place, qpn);
	mark_raise(&group->end, (uint32_t)(place - group->qpns) + 1);
	group->qp_count++;
	return 0;
}

static void vacate(struct multicast_group *group, _Atomic uint32_t *place)
{
	store_release(place, 0);
	group->qp_count--;
}

int groups_detach(struct fabric *fabric, const union ibv_gid *gid, uint32_t qpn)
{
	struct multicast_group *group = fabric_find_group(fabric, gid);
	_Atomic uint32_t *place = qpn ? find_place(group, qpn) : NULL;

	if (!place)
		return -EINVAL;
	vacate(group, place);
	return 0;
}

void groups_detach_member(struct fabric *fabric, uint32_t member_id)
{
	for (uint32_t i = 0; i < fabric->group_end && i < MAX_GROUPS; i++) {
		struct multicast_group *group = &fabric->groups[i];

		for (uint32_t j = 0; group->qp_count && j < MAX_GROUP_QPS; j++) {
			uint32_t qpn = load_relaxed(&group->qpns[j]);

			if (qpn && fabric_qpn_owner(fabric, qpn) == member_id)
				vacate(group, &group->qpns[j]);
		}
	}
}
