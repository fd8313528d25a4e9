#include "hca/xrc.h"

#include "hca/qp_flush.h"
#include "hca/qp_setup.h"

#define NEEDED_ATTRS (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)

static int ask_manager(const struct context *context, const struct ibv_xrcd_init_attr *attr,
		       uint32_t *id)
{
	struct control_message message = { CONTROL_XRCD_OPEN,
					   .xrcd = { context->device, attr->oflags } };
	struct message_fds file = { attr->fd != -1, { attr->fd } };

	if (!link_has_qp_type(fabric_link(context->session->fabric), IBV_QPT_XRC_RECV))
		return refuse(-EOPNOTSUPP, "%s has no XRC",
			      fabric_link(context->session->fabric)->name);
	if (attr->comp_mask != NEEDED_ATTRS || (attr->fd == -1 && !(attr->oflags & O_CREAT)))
		return refuse(-EINVAL, "needs both comp_mask bits, and a file or O_CREAT");
	if (file.count && fcntl(attr->fd, F_GETFD) < 0)
		return refuse(-EBADF, "descriptor %d is not open", attr->fd);

	int ret = session_call(context->session, &message, &file, NULL);

	*id = message.domain;
	if (ret == -EEXIST || ret == -ENOENT)
		return refuse(ret == -EEXIST ? -EINVAL : -EAGAIN, "the file %s",
			      ret == -EEXIST ? "has a domain, and O_EXCL is set"
					     : "has no domain, and O_CREAT is not set");
	return ret;
}

int xrcd_init(struct xrcd *xrcd, struct context *context, const struct ibv_xrcd_init_attr *attr)
{
	int ret = object_init(&xrcd->object, context, RESOURCE_XRCD);

	if (!ret && (ret = ask_manager(context, attr, &xrcd->id)))
		object_fini(&xrcd->object);
	return ret;
}

void xrcd_fini(struct xrcd *xrcd)
{
	session_call(&xrcd->object.hca->session,
		     CONTROL_REQUEST(CONTROL_XRCD_CLOSE, .domain = xrcd->id), NULL, NULL);
	object_fini(&xrcd->object);
}

int xrc_create_srq_qp(struct srq *srq, struct xrcd *xrcd)
{
	struct qp_spec spec = { QPT_XRC_SRQ, &qp_sends_nothing, srq->pd, srq->cq, srq->cq, srq };
	struct context *internal = context_internal(srq->object.hca, srq->object.context->device);
	int ret = internal ? qp_create_hidden(internal, &spec, &srq->srq_qp)
			   : refuse_memory("an SRQ");

	if (ret)
		return ret;

	struct qp_record *record = srq->srq_qp->record;

	record->xrc_domain = xrcd->id;
	store_relaxed(&record->access, REMOTE_ACCESS);
	store_relaxed(&record->max_dest_rd_atomic, 1);
	qp_close(srq->srq_qp, IBV_QPS_RTS);
	srq->cq->wire_users += session_expects_packets(&srq->object.hca->session);
	object_count_users(&srq->object, -1); /* the queue pair is a part of it */
	srq->xrcd = &xrcd->object;
	object_count_users(srq->xrcd, 1);
	return 0;
}

void xrc_destroy_srq_qp(struct srq *srq)
{
	srq->cq->wire_users -= session_expects_packets(&srq->object.hca->session);
	object_count_users(srq->xrcd, -1);
	object_count_users(&srq->object, 1);
	qp_destroy_hidden(srq->srq_qp);
	srq->srq_qp = NULL;
}
