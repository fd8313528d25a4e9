/* What an ID's route comes to, as a path record and as queue-pair attributes. */
#include "manager/cm/cm_private.h"

#define SELECTOR_EXACTLY 2

struct ib_uverbs_ah_attr cm_ah_attr(const struct cm_id *id, const union ibv_gid *dgid)
{
	struct ib_uverbs_ah_attr attr = {
		.grh = { .sgid_index = id->sgid_index,
			 .hop_limit = CM_HOP_LIMIT,
			 .traffic_class = id->tos },
		.dlid = id->path.dlid,
		.sl = id->path.sl,
		.src_path_bits = id->path.path_bits,
		.is_global = !id->path.port,
		.port_num = port_id_number(id->port),
	};

	memcpy(attr.grh.dgid, dgid->raw, sizeof(attr.grh.dgid));
	return attr;
}

void cm_describe_route(struct cm *cm, const struct cm_id *id,
		       struct rdma_ucm_query_route_resp *route)
{
	route->src_addr = id->source.in6;
	route->dst_addr = id->destination.in6;
	if (!id->port)
		return;

	const struct port *port = fabric_port(cm->fabric, id->port);
	struct ib_user_path_rec *path = &route->ib_route[0];

	route->ibdev_index = port_id_device(id->port);
	route->node_guid = cm->fabric->devices[route->ibdev_index].guid;
	route->port_num = port_id_number(id->port);
	route->num_paths = id->state >= CM_ROUTE_RESOLVED && !fabric_link(cm->fabric)->has_streams;
	*path = (struct ib_user_path_rec){ .reversible = 1,
					   .mtu = id->mtu ? id->mtu : port->mtu,
					   .pkey = htobe16(id->pkey ? id->pkey : DEFAULT_PKEY),
					   .hop_limit = CM_HOP_LIMIT,
					   .traffic_class = id->tos,
					   .numb_path = 1,
					   .mtu_selector = SELECTOR_EXACTLY,
					   .rate_selector = SELECTOR_EXACTLY,
					   .rate = IBV_RATE_100_GBPS,
					   .packet_life_time_selector = SELECTOR_EXACTLY,
					   .packet_life_time = CM_PACKET_LIFETIME };
	if (id->path.port) {
		path->dlid = htobe16(id->path.dlid);
		path->slid = htobe16(id->path.slid);
		path->pkey = htobe16(id->path.pkey);
		path->sl = id->path.sl;
		path->rate = id->path.rate;
		path->hop_limit = 0;
	}
	memcpy(path->sgid, port->gids[id->sgid_index].gid.raw, sizeof(path->sgid));
	memcpy(path->dgid, id->dgid.raw, sizeof(path->dgid));
}

static void describe_init(const struct cm_id *id, struct ib_uverbs_qp_attr *attr)
{
	attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			     (id->is_datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	attr->qkey = CM_UDP_QKEY;
	if (id->is_datagram || id->state < CM_REQ_SENT)
		return;
	attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (id->responder_resources)
		attr->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
}

int cm_qp_attr(struct cm *cm, const struct cm_id *id, uint32_t qp_state,
	       struct ib_uverbs_qp_attr *attr)
{
	bool knows_peer =
		!id->is_datagram && id->state >= CM_REQ_RECEIVED && id->state <= CM_ESTABLISHED;
	int index = 0;

	if (!id->port)
		return cm_refuse_state(id, "bound to a device");
	if (qp_state > IBV_QPS_ERR)
		return refuse(-EINVAL, "qp_state is %u, which is none", qp_state);
	attr->qp_state = qp_state;
	attr->port_num = port_id_number(id->port);
	if (id->path.port)
		index = cm_subnet_pkey_index(cm, &id->path);
	else if (id->pkey)
		index = cm_subnet_pkey_index(
			cm, &(struct cm_path){ fabric_subnet_port(cm->fabric, id->port),
					       .pkey = id->pkey });
	if (index < 0)
		return refuse(-EINVAL, "the port is not in the partition of ID %u", id->number);
	attr->pkey_index = (uint16_t)index;
	if (fabric_link(cm->fabric)->has_streams) {
		/* The connection does the rest, and takes the queue pair to RTS. */
		attr->qp_attr_mask =
			IBV_QP_PORT |
			(qp_state == IBV_QPS_RTS ? 0 : IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);
		attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
		return sizeof(*attr);
	}
	/* Linux gives the first state's attributes for any state, while there is no connection. */
	if (qp_state == IBV_QPS_INIT || id->is_datagram || id->state < CM_REQ_SENT) {
		describe_init(id, attr);
	} else if (knows_peer && qp_state == IBV_QPS_RTR) {
		attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER;
		attr->ah_attr = cm_ah_attr(id, &id->dgid);
		attr->path_mtu = id->mtu;
		attr->dest_qp_num = id->remote_qpn;
		attr->rq_psn = id->psn; /* a REQ or a REP says where its receiver is to start */
		attr->max_dest_rd_atomic = id->responder_resources;
	} else if (knows_peer && qp_state == IBV_QPS_RTS) {
		attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
				     IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
		attr->sq_psn = id->remote_psn;
		attr->timeout = id->ack_timeout;
		attr->retry_cnt = id->retry_count;
		attr->rnr_retry = id->rnr_retry_count;
		attr->max_rd_atomic = id->initiator_depth;
	} else {
		return knows_peer ? refuse(-EINVAL, "qp_state is %s, and must be INIT, RTR or RTS",
					   qp_state_name(qp_state))
				  : cm_refuse_state(id, "answered, or waiting to be accepted");
	}
	if (id->qp_type == IBV_QPT_UC)
		attr->qp_attr_mask &= ~(uint32_t)(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER |
						  IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
						  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
	return sizeof(*attr);
}
