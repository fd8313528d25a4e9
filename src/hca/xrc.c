/* XRC domains, and the XRC SRQs' queue pairs of their SRQs. */
#include "hca/xrc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#define NEEDED_ATTRS (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)

static int ask_manager(const struct context *context, const struct ibv_xrcd_init_attr *attr,
		       uint32_t *id)
{
	struct control_message message = { CONTROL_XRCD_OPEN, context->device,
					   (uint32_t)attr->oflags };
	struct message_fds file = { attr->fd != -1, { attr->fd } };

	if (fabric_is_iwarp(session.fabric))
		return refuse(-EOPNOTSUPP, "iWARP has no XRC");
	if (attr->comp_mask != NEEDED_ATTRS || (attr->fd == -1 && !(attr->oflags & O_CREAT)))
		return refuse(-EINVAL, "needs both comp_mask bits, and a file or O_CREAT");
	if (file.count && fcntl(attr->fd, F_GETFD) < 0)
		return refuse(-EBADF, "descriptor %d is not open", attr->fd);

	int ret = session_call(&message, &file, NULL);

	*id = message.a;
	if (ret == -EEXIST || ret == -ENOENT)
		return refuse(ret == -EEXIST ? -EINVAL : -EAGAIN, "the file %s",
			      ret == -EEXIST ? "has a domain, and O_EXCL is set"
					     : "has no domain, and O_CREAT is not set");
	return ret;
}

int xrcd_open(struct context *context, const struct ibv_xrcd_init_attr *attr, struct xrcd **result)
{
	struct xrcd *xrcd =
		object_create(context, RESOURCE_XRCD, sizeof(*xrcd), offsetof(struct xrcd, object));

	if (!xrcd)
		return refuse_as(-errno);

	int ret = ask_manager(context, attr, &xrcd->id);

	if (ret) {
		object_fini(&xrcd->object);
		free(xrcd);
		return ret;
	}
	xrcd->ibv.context = &context->verbs.context;
	*result = xrcd;
	return 0;
}

int xrcd_close(struct xrcd *xrcd)
{
	int ret = object_check_unused(&xrcd->object);

	if (ret)
		return ret;
	if (!object_is_inherited(&xrcd->object))
		session_ask(CONTROL_XRCD_CLOSE, xrcd->id, 0, NULL);
	object_fini(&xrcd->object);
	object_free(xrcd, &xrcd->object);
	return 0;
}

/* Polling the SRQ's CQ then takes in the packets of the domain's queue pairs. */
static bool may_get_packets(void)
{
	return session.fabric->network.ifindex || session.fabric->settings.path == PATH_WIRE;
}

int xrc_create_srq_qp(struct srq *srq, struct xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex attr = { NULL,      &srq->cq->ibv,	       &srq->cq->ibv,
					    &srq->ibv, .qp_type = QPT_XRC_SRQ, .pd = srq->ibv.pd };
	struct context *internal = context_internal(srq->object.context->device);
	int ret = internal ? qp_create(internal, &attr, &qp_sends_nothing, &srq->srq_qp)
			   : refuse_memory("an SRQ");

	if (ret)
		return ret;

	struct qp_record *record = srq->srq_qp->record;

	record->xrc_domain = xrcd->id;
	store_relaxed(&record->access, REMOTE_ACCESS);
	store_relaxed(&record->max_dest_rd_atomic, 1);
	qp_close(srq->srq_qp, IBV_QPS_RTS);
	srq->cq->wire_users += may_get_packets();
	srq->xrcd = &xrcd->object;
	object_count_users(srq->xrcd, 1);
	return 0;
}

void xrc_destroy_srq_qp(struct srq *srq)
{
	srq->cq->wire_users -= may_get_packets();
	object_count_users(srq->xrcd, -1);
	qp_destroy(srq->srq_qp);
	qp_free(srq->srq_qp, false);
	srq->srq_qp = NULL;
}
