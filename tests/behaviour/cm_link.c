#include "cm_link.h"

#include <rdma/rdma_cma.h>

/* The IDs stay until the process ends, since a connection lasts only as long as they do. */
static struct rdma_cm_id *new_id(void)
{
	static struct rdma_event_channel *channels[2];
	static pid_t owner;
	static unsigned count;
	struct rdma_cm_id *id;

	if (owner != getpid())
		channels[0] = channels[1] = NULL;
	owner = getpid();

	struct rdma_event_channel **channel = &channels[count++ % 2];

	*channel = *channel ? *channel : rdma_create_event_channel();
	assert_int_equal(rdma_create_id(*channel, &id, NULL, RDMA_PS_TCP), 0);
	return id;
}

static struct rdma_cm_id *await_event(const struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	for (;;) {
		struct rdma_cm_event *event, copy;

		assert_true(becomes_readable(id->channel->fd, PATIENCE_MS));
		assert_int_equal(rdma_get_cm_event(id->channel, &event), 0);
		copy = *event;
		rdma_ack_cm_event(event);
		if (copy.event == RDMA_CM_EVENT_DISCONNECTED)
			continue;
		assert_int_equal(copy.event, type);
		return copy.id;
	}
}

static struct sockaddr_in address_at(const union ibv_gid *gid, uint16_t port)
{
	struct sockaddr_in address = { AF_INET, port };

	memcpy(&address.sin_addr, &gid->raw[12], sizeof(address.sin_addr));
	return address;
}

static struct rdma_conn_param terms_for(const struct ibv_qp *qp)
{
	return (struct rdma_conn_param){ .responder_resources = 16,
					 .initiator_depth = 16,
					 .qp_num = qp->qp_num };
}

struct ibv_ah_attr cm_join_group(union ibv_gid group)
{
	struct sockaddr_in own = { AF_INET, 0, { htobe32(INADDR_LOOPBACK) } };
	struct sockaddr_in address = address_at(&group, 0);
	struct rdma_cm_id *id;

	if (!on_subnet())
		return address_of(group);
	assert_int_equal(rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP), 0);
	assert_int_equal(rdma_bind_addr(id, (struct sockaddr *)&own), 0);
	assert_int_equal(rdma_join_multicast(id, (struct sockaddr *)&address, NULL), 0);
	return id->event->param.ud.ah_attr;
}

static struct rdma_cm_id *start_listener(void)
{
	struct rdma_cm_id *id = new_id();

	assert_int_equal(rdma_listen(id, 1), 0);
	return id;
}

static struct rdma_cm_id *call(struct ibv_qp *qp, const union ibv_gid *to, uint16_t port)
{
	union ibv_gid own = gid_of(qp->context);
	struct sockaddr_in source = address_at(&own, 0), destination = address_at(to, port);
	struct rdma_conn_param terms = terms_for(qp);
	struct rdma_cm_id *id = new_id();

	assert_int_equal(rdma_resolve_addr(id, (struct sockaddr *)&source,
					   (struct sockaddr *)&destination, 1000),
			 0);
	await_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_int_equal(rdma_resolve_route(id, 1000), 0);
	await_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	assert_int_equal(rdma_connect(id, &terms), 0);
	return id;
}

static void answer(struct rdma_cm_id *listener, struct ibv_qp *qp)
{
	struct rdma_cm_id *id = await_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_conn_param terms = terms_for(qp);

	assert_int_equal(rdma_accept(id, &terms), 0);
	await_event(id, RDMA_CM_EVENT_ESTABLISHED);
	assert_int_equal(rdma_destroy_id(listener), 0);
}

void cm_link_sides(struct side *side, struct link *link, const struct endpoint *peer)
{
	struct rdma_cm_id *listener = side->is_a ? start_listener() : NULL;
	uint16_t port = (uint16_t)exchange_number(side, listener ? rdma_get_src_port(listener) : 0);

	if (listener)
		answer(listener, link->qp);
	else
		await_event(call(link->qp, &peer->gid, port), RDMA_CM_EVENT_ESTABLISHED);
}

void cm_link_locally(struct ibv_qp *first, struct ibv_qp *second)
{
	union ibv_gid gid = gid_of(first->context);
	struct rdma_cm_id *listener = start_listener();
	struct rdma_cm_id *active = call(second, &gid, rdma_get_src_port(listener));

	answer(listener, first);
	await_event(active, RDMA_CM_EVENT_ESTABLISHED);
}
