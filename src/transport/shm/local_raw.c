/* Raw packet queue pairs, whose frames go through the switch. */
#include "ipc/capture_feed.h"
#include "transport/shm/dispatch.h"
#include "transport/shm/local.h"

static COLD void lose(struct dispatch *dispatch, const struct qp_record *record)
{
	struct port *port = fabric_port(dispatch->pipeline.session->fabric, record->port);

	if (dispatch->malformed)
		dispatch_lose(dispatch, &port->counters[COUNT_MALFORMED], dispatch->malformed);
	else
		dispatch_lose(dispatch, &port->counters[COUNT_NO_QP],
			      port->state == IBV_PORT_ACTIVE
				      ? "no rule of another queue pair takes it, at the ports that "
					"it reaches"
				      : "its port is down");
}

static ALWAYS_INLINE void transmit(struct dispatch *dispatch, struct qp_record *record)
{
	struct pipeline *pipeline = &dispatch->pipeline;

	dispatch_begin(dispatch);
	traffic_count_out(&record->traffic, pipeline->length);
	if (likely(!dispatch->malformed))
		pipeline_transmit(pipeline, record->port);
	if (unlikely(!pipeline->pick_count && !pipeline->is_trapped))
		lose(dispatch, record);
}

static int execute(struct qp *qp, struct request *request, bool will_sleep)
{
	if (unlikely(!qp->routes) && !(qp->routes = dispatch_create(qp->object.hca)))
		return refuse(IBV_WC_LOC_QP_OP_ERR, "there is no memory for a frame");

	struct dispatch *dispatch = qp->routes;
	int result;

	do {
		if (likely(!dispatch->is_under_way)) {
			if ((result = dispatch_load(dispatch, qp, request, MAX_FRAME_BYTES,
						    !debugging(qp->session))))
				break;
			if (capture_is_on(qp->session->fabric) && !dispatch->tail.length)
				capture_send_from(qp->session,
						  &(struct capture_record){ CAPTURE_FRAME },
						  &(struct iovec){ dispatch->bytes,
								   dispatch->pipeline.length },
						  1);
			transmit(dispatch, qp->record);
		}
		result = dispatch_deliver(dispatch, qp, will_sleep);
	} while (!result && dispatch_has_more(request));
	return result;
}

/* A frame that has to wait stays under way, and `execute` goes on with it. */
static __attribute__((flatten)) bool express(struct qp *qp, struct request_head head,
					     const struct ibv_sge *buffer,
					     struct remote_address remote)
{
	struct dispatch *dispatch = qp->routes;

	(void)remote;
	if (unlikely(!dispatch || head.opcode != IBV_WR_SEND ||
		     !dispatch_load_plain(dispatch, qp, head, *buffer)))
		return false;
	transmit(dispatch, qp->record);
	return !dispatch_deliver(dispatch, qp, false);
}

static int create(struct qp *qp)
{
	qp->routes = NULL; /* until it sends */
	return 0;
}

static void disconnect(struct qp *qp)
{
	dispatch_destroy(qp->routes);
	qp->routes = NULL;
}

static void prune(struct qp *qp)
{
	dispatch_prune(qp->routes);
}

const struct transport local_raw = { create,  disconnect, disconnect,
				     execute, express,	  .prune = prune };
