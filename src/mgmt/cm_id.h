/* The CM's identifiers, and what its parts call in each other. */
#pragma once

#include "mgmt/cm.h"

/* enum rdma_cm_event_type, whose header cannot be included beside the kernel's. */
enum cm_event_type {
	CM_EVENT_ADDR_RESOLVED,
	CM_EVENT_ADDR_ERROR,
	CM_EVENT_ROUTE_RESOLVED,
	CM_EVENT_ROUTE_ERROR,
	CM_EVENT_CONNECT_REQUEST,
	CM_EVENT_CONNECT_RESPONSE,
	CM_EVENT_CONNECT_ERROR,
	CM_EVENT_UNREACHABLE,
	CM_EVENT_REJECTED,
	CM_EVENT_ESTABLISHED,
	CM_EVENT_DISCONNECTED,
	CM_EVENT_DEVICE_REMOVAL,
	CM_EVENT_MULTICAST_JOIN,
	CM_EVENT_MULTICAST_ERROR,
	CM_EVENT_ADDR_CHANGE,
	CM_EVENT_TIMEWAIT_EXIT,
};

/* From CM_REQ_SENT on, these are the states of IBTA 12.9.5. */
enum cm_state {
	CM_IDLE,
	CM_BOUND,
	CM_LISTENING,
	CM_ADDR_RESOLVED,
	CM_ROUTE_RESOLVED,
	CM_REQ_SENT,
	CM_REQ_RECEIVED,
	CM_REP_SENT,
	CM_REP_RECEIVED,
	CM_ESTABLISHED,
	CM_DISCONNECTED,
	CM_FAILED, /* rejected or timed out; for a UD lookup, answered too */
};

#define CM_UDP_QKEY 0x01234567
#define CM_HOP_LIMIT 64
#define CM_PACKET_LIFETIME 16

union cm_address {
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

struct cm_id {
	uint32_t number;
	uint64_t uid; /* the library's; 0 on the passive side until it accepts */
	struct cm_channel *channel;
	struct list channel_node, bound_node, timer_node, joins;
	enum cm_state state;
	uint16_t port_space;
	bool is_datagram;
	bool is_unannounced; /* its connect request has not been read yet */
	uint32_t events_reported, events_queued;
	uint64_t expires_ns;

	union cm_address source, destination;
	uint16_t port; /* its port ID, or 0 while it has no device */
	uint8_t sgid_index;
	union ibv_gid dgid;

	uint8_t tos, ack_timeout;
	bool reuses_address, own_family_only;

	struct cm_id *peer;
	uint32_t psn, remote_psn, remote_qpn;
	uint8_t responder_resources, initiator_depth, retry_count, rnr_retry_count;
};

struct cm_join {
	struct list node;
	struct cm_id *id;
	uint32_t number, events_reported;
	union ibv_gid gid;
};

/* cm.c */
struct cm_id *cm_id_create(struct cm *cm, struct cm_channel *channel, uint16_t port_space,
			   bool is_datagram);
void cm_id_destroy(struct cm *cm, struct cm_id *id);
uint32_t cm_random(struct cm *cm);

/* cm_event.c */
struct cm_event {
	struct list node;
	struct cm_id *id;
	struct cm_id *child; /* of a connect request, whose `id` is the listener */
	struct cm_join *join;
	struct rdma_ucm_event_resp body;
};

/* Queues an event for the caller to fill in further. NULL if there is none to be had. */
struct cm_event *cm_event_queue(struct cm_id *id, enum cm_event_type type, int status);
int cm_event_get(struct cm_channel *channel, struct rdma_ucm_event_resp *body);

/* Drops the ID's unread events: those of `join` alone, if that is given. */
void cm_event_purge(struct cm *cm, struct cm_id *id, const struct cm_join *join);
void cm_event_migrate(struct cm_id *id, struct cm_channel *to);

/* cm_address.c */
int cm_bind(struct cm *cm, struct cm_id *id, const union cm_address *address, bool is_local);
int cm_listen(struct cm *cm, struct cm_id *id);
int cm_resolve_address(struct cm *cm, struct cm_id *id, const union cm_address *source,
		       const union cm_address *destination, uint32_t hints);
struct cm_id *cm_find_listener(struct cm *cm, const struct cm_id *active);

/* Gives a new passive ID the addresses and the port at the other end of `active`. */
void cm_mirror_addresses(struct cm *cm, struct cm_id *passive, const struct cm_id *active);
bool cm_multicast_gid(const union cm_address *address, union ibv_gid *gid);

/* cm_connection.c */
int cm_connect(struct cm *cm, struct cm_id *id, const struct rdma_ucm_conn_param *param);
int cm_accept(struct cm *cm, struct cm_id *id, const struct rdma_ucm_accept *command);
int cm_reject(struct cm_id *id, const struct rdma_ucm_reject *command);
int cm_disconnect(struct cm *cm, struct cm_id *id);
int cm_notify(struct cm_id *id, uint32_t event);

/* Tells the peer that the ID is going. */
void cm_hang_up(struct cm *cm, struct cm_id *id);

/* cm_path.c */
struct ib_uverbs_ah_attr cm_ah_attr(const struct cm_id *id, const union ibv_gid *dgid);
void cm_describe_route(struct cm *cm, const struct cm_id *id,
		       struct rdma_ucm_query_route_resp *route);
int cm_qp_attr(struct cm *cm, const struct cm_id *id, uint32_t qp_state,
	       struct ib_uverbs_qp_attr *attr);
