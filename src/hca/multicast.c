#include "hca/multicast.h"

struct attachment {
	struct list node;
	union ibv_gid gid;
};

static struct attachment *find(struct qp *qp, const union ibv_gid *gid)
{
	list_for_each(struct attachment, attachment, &qp->groups, node)
		if (gid_equal(&attachment->gid, gid))
			return attachment;
	return NULL;
}

static int tell_manager(enum control_op op, const struct qp *qp, const union ibv_gid *gid)
{
	struct control_message message = { .code = (int32_t)op, .qpn = qp->qpn };

	control_put(&message, gid, *gid);
	return session_call(qp->session, &message, NULL, NULL);
}

int multicast_attach(struct qp *qp, const union ibv_gid *gid)
{
	int ret = object_check(&qp->object);

	if (ret)
		return ret;
	if (qp->type != IBV_QPT_UD)
		return refuse(-EINVAL, "QP %#x is not UD", qp->qpn);
	if (!gid_is_multicast(gid))
		return refuse(-EINVAL, "the GID is not a multicast address");
	if (find(qp, gid))
		return 0;

	struct attachment *attachment = malloc(sizeof(*attachment));

	ret = attachment ? tell_manager(CONTROL_GROUP_ATTACH, qp, gid) : refuse_memory("a group");
	if (ret) {
		free(attachment);
		return refuse(ret, "no room for the group, or in it");
	}
	attachment->gid = *gid;
	list_append(&qp->groups, &attachment->node);
	return 0;
}

static void detach(struct qp *qp, struct attachment *attachment)
{
	tell_manager(CONTROL_GROUP_DETACH, qp, &attachment->gid);
	list_remove(&attachment->node);
	free(attachment);
}

int multicast_detach(struct qp *qp, const union ibv_gid *gid)
{
	if (object_is_inherited(&qp->object))
		return 0;

	struct attachment *attachment = find(qp, gid);

	if (!attachment)
		return refuse(-EINVAL, "QP %#x is not in the group", qp->qpn);
	detach(qp, attachment);
	return 0;
}

void multicast_detach_all(struct qp *qp)
{
	list_for_each(struct attachment, attachment, &qp->groups, node)
		detach(qp, attachment);
}
