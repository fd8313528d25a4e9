/* The CM's identifiers, and what its parts call in each other. */
#pragma once

#include "abi/figures.h"
#include "manager/cm/cm.h"
#include "proto/cm_mad.h"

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
	CM_DREQ_SENT,
	CM_DISCONNECTED,
	CM_FAILED, /* rejected or timed out; for a UD lookup, answered too */
};

#define CM_UDP_QKEY 0x01234567
#define CM_HOP_LIMIT 64
#define CM_PACKET_LIFETIME 16

/* What Linux asks for: 16 tries of 4.3 seconds. */
#define CM_RESPONSE_TIMEOUT 20
#define CM_MAX_RETRIES 15

/* librdmacm indexes a table of this size with them. */
#define CM_MAX_IDS 65536

struct stream;

/* A way through a subnet, from one of its ports. Elsewhere it is all zeros. */
struct cm_path {
	uint32_t port;
	uint16_t slid, dlid, pkey;
	uint8_t sl, rate, path_bits;
};

struct cm_id {
	uint32_t number;
	uint64_t uid;		    /* the library's; 0 on the passive side until it accepts */
	struct cm_channel *channel; /* NULL once the program has destroyed it */
	struct list channel_node, bound_node, requested_node, timer_node, joins;
	struct list events; /* that are unread */
	enum cm_state state;
	uint16_t port_space;
	bool is_datagram;
	uint8_t qp_type;
	bool is_unannounced; /* its connect request has not been read yet */
	uint32_t events_reported, events_queued;
	uint64_t expires_ns;
	uint64_t requested_ns; /* when a passive one was made */

	union ip_address source, destination;
	uint16_t port; /* its port ID, or 0 while it has no device */
	uint8_t sgid_index, mtu;
	bool is_remote, is_half_open, had_second_try;
	union ibv_gid dgid;

	uint8_t tos, ack_timeout;
	bool reuses_address, own_family_only;

	struct device_range devices;

	/* For a subnet. */
	uint32_t namespace;
	uint16_t pkey; /* of the IPoIB interface that has its address, or 0 */
	struct cm_path path;
	uint32_t question_ms, questions_left; /* while the administrator is asked for the path */

	/* For iWARP. */
	struct stream *stream;
	struct rdma_ucm_conn_param offer;

	/* For InfiniBand's protocol. */
	uint32_t local_id, remote_id;
	uint64_t transaction;
	struct cm_message last_sent;
	uint8_t tries;
	uint8_t extensions;	/* how often CM_TIMER_ANSWER begins again before it gives up */
	uint64_t given_time_ns; /* when the first MRA came, or 0 */
	uint32_t qpn, psn, remote_psn, remote_qpn;
	uint8_t responder_resources, initiator_depth, retry_count, rnr_retry_count;
};

struct cm_join {
	struct list node;
	struct cm_id *id;
	uint32_t number, events_reported;
	uint64_t uid;
	union ibv_gid gid;
	uint32_t question, questions_left; /* to a subnet's administrator */
	bool is_member;
};

static inline uint32_t cm_host(const struct cm *cm, const struct cm_id *id)
{
	return host_of_device(cm->fabric, id->devices.first);
}

static inline void cm_count_drop(struct cm *cm, uint32_t host)
{
	fabric_port(cm->fabric, host_first_port(cm->fabric, host))->counters[COUNT_CM_DROP]++;
}

/* cm.c */
struct cm_id *cm_id_create(struct cm *cm, struct cm_channel *channel, uint16_t port_space,
			   bool is_datagram);
void cm_id_destroy(struct cm *cm, struct cm_id *id);
void cm_id_free(struct cm *cm, struct cm_id *id);
uint32_t cm_random(struct cm *cm);

/* Queues the event that says that it has been joined, or with an error that it is not. */
struct cm_event *cm_report_join(struct cm_join *join, int error);

/* cm_event.c */
struct cm_event {
	struct list node, id_node; /* on the channel's list, and on its ID's */
	struct cm_id *id;
	struct cm_id *child; /* of a connect request, whose `id` is the listener */
	struct cm_join *join;
	struct rdma_ucm_event_resp body;
};

/* Queues an event for the caller to fill in further. NULL if there is none to be had. */
struct cm_event *cm_event_queue(struct cm_id *id, enum cm_event_type type, int status);
void cm_event_set_data(struct cm_event *event, bool is_datagram, const uint8_t *data,
		       uint8_t length);
int cm_event_get(struct cm_channel *channel, struct rdma_ucm_event_resp *body);

/* Drops the ID's unread events: those of `join` alone, if that is given. */
void cm_event_purge(struct cm *cm, struct cm_id *id, const struct cm_join *join);
void cm_event_migrate(struct cm_id *id, struct cm_channel *to);

/* cm_address.c */

/* Has the IDs that are bound to a port number, among others. */
struct list *cm_bucket(struct cm *cm, in_port_t port);
int cm_bind(struct cm *cm, struct cm_id *id, const union ip_address *address, bool is_local);
int cm_listen(struct cm *cm, struct cm_id *id);
int cm_resolve_address(struct cm *cm, struct cm_id *id, const union ip_address *source,
		       const union ip_address *destination, uint32_t hints);

/* With a port ID, only a listener that can take a request there. */
struct cm_id *cm_find_listener(struct cm *cm, uint16_t port_space, bool is_datagram,
			       const union ip_address *wanted, uint16_t port);

/* The same, on the host that has the GID to which a request has come. */
struct cm_id *cm_find_listener_at(struct cm *cm, uint16_t port_space, bool is_datagram,
				  const union ip_address *wanted, const union ibv_gid *gid);

/* Gives a new passive ID its addresses, and the port that has its own. */
void cm_set_addresses(struct cm *cm, struct cm_id *id, const union ip_address *own,
		      const union ip_address *peer);
bool cm_multicast_gid(const union ip_address *address, union ibv_gid *gid);

/* cm_state.c */

/* Gives -EINVAL, for a command that needs the ID to be as `wanted` says. */
int cm_refuse_state(const struct cm_id *id, const char *wanted);

/* Gives -EINVAL if there is more private data than a kind of message has room for. */
int cm_check_private(uint8_t length, enum cm_attribute attribute);

/* Stops the ID's timer too. */
void cm_enter(struct cm *cm, struct cm_id *id, enum cm_state state);
void cm_start_timer(struct cm *cm, struct cm_id *id, enum cm_timer timer);

/*
 * For a request that found no listener: starts the timer for one more try, or returns false.
 * A card takes milliseconds to make a queue pair, so on hardware a request comes after a listen
 * that was about to be called. Programs count on that, and this gives them the time only when
 * needed.
 */
bool cm_try_again(struct cm *cm, struct cm_id *id);

/* It no longer counts as half open. */
void cm_settle(struct cm *cm, struct cm_id *id);

/* Queues a connect request, whose `child` is a new passive ID. NULL if there is no room. */
struct cm_event *cm_announce(struct cm *cm, struct cm_id *listener, const union ip_address *own,
			     const union ip_address *peer, bool is_remote);
int cm_notify(struct cm *cm, struct cm_id *id, uint32_t event);

/* cm_connection.c */
extern const struct cm_protocol cm_infiniband;

uint64_t cm_service_id(const struct cm_id *id, const union ip_address *address);

/* cm_arrival.c */

/* Takes a datagram from the subnet. `path` is the way back. */
void cm_receive_by_path(struct cm *cm, const struct cm_path *path, const struct address *address,
			const uint8_t *mad, size_t length);

/* Delivers the datagrams between IDs of this fabric, and their answers. */
void cm_deliver_local(struct cm *cm);

/* cm_path.c */
struct ib_uverbs_ah_attr cm_ah_attr(const struct cm_id *id, const union ibv_gid *dgid);
void cm_describe_route(struct cm *cm, const struct cm_id *id,
		       struct rdma_ucm_query_route_resp *route);
int cm_qp_attr(struct cm *cm, const struct cm_id *id, uint32_t qp_state,
	       struct ib_uverbs_qp_attr *attr);

/* cm_faults.c */
/* For an ID that is about to connect. If a fault ends that, it has been told. */
bool cm_meets_fault(struct cm *cm, struct cm_id *id);

/* cm_ipoib.c */

bool cm_ipoib_is_host(const struct cm *cm, uint32_t namespace);
/* The namespace's interface that has the address, or NULL. */
const struct interface *cm_ipoib_own(const struct cm *cm, uint32_t namespace,
				     const union ip_address *address);
/* False if the address, on that port, is only another namespace's. */
bool cm_ipoib_admits(const struct cm *cm, uint32_t namespace, uint16_t port,
		     const union ip_address *address);
/* As cm_subnet_resolve(). Returns -ENOENT if no interface leads to the target. */
int cm_ipoib_resolve(const struct cm *cm, struct cm_id *id, const union ip_address *target,
		     union ip_address *source);

/* cm_subnet.c */

/* Returns the ID's own port that an address means, or 0, and sets its `pkey`. */
uint16_t cm_subnet_locate(const struct cm *cm, struct cm_id *id, const union ip_address *address,
			  bool is_local);
void cm_subnet_note_listener(struct cm *cm, const struct cm_id *id);

/*
 * Sets the ID's `dgid`, and gives the source for one that has none. Returns 0 or a negative errno.
 */
int cm_subnet_resolve(struct cm *cm, struct cm_id *id, const union ip_address *target,
		      bool is_local, union ip_address *source);
int cm_subnet_resolve_route(struct cm *cm, struct cm_id *id, uint32_t timeout_ms);
union ibv_gid cm_subnet_group(const struct cm *cm, const struct cm_id *id, union ibv_gid address);
void cm_subnet_join(struct cm *cm, struct cm_join *join);
void cm_subnet_leave(struct cm *cm, const struct cm_join *join);
void cm_subnet_send(struct cm *cm, const struct cm_path *path, const uint8_t *mad);
int cm_subnet_pkey_index(const struct cm *cm, const struct cm_path *path);
uint16_t cm_subnet_adapter_port(const struct cm *cm, const struct cm_path *path);
