/*
 * Connection management as the kernel's rdma_cm offers it to librdmacm, for all of a fabric.
 * It does no I/O and reads no clock: commands and the time come in, and events go out.
 */
#pragma once

#include "ipc/control.h"
#include "manager/ib/management.h"

/* In this order: the kernel header then leaves the address types to libc. */
#include <netinet/in.h>

#include <rdma/rdma_user_cm.h>

#define CM_BUCKETS 1024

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
	CM_EVENT_ADDRINFO_RESOLVED,
	CM_EVENT_ADDRINFO_ERROR,
	CM_EVENT_USER,
	CM_EVENT_INTERNAL,
};

/* Commands of Linux 6.18, which older headers lack. */
enum { CM_CMD_RESOLVE_IB_SERVICE = RDMA_USER_CM_CMD_JOIN_MCAST + 1, CM_CMD_WRITE_EVENT };

struct cm_written_event {
	uint32_t id, reserved, event, status;
	uint64_t argument;
};

#define CM_CHANNEL_ADDRESSES 16

/* One open rdma_cm descriptor. */
struct cm_channel {
	struct list node, ids, events;
	uint32_t address_count; /* of its network namespace, when it was opened */
	union ibv_gid addresses[CM_CHANNEL_ADDRESSES];
	uint32_t member_id, namespace;
	uint64_t draws; /* for faults */
	struct device_range devices;
	/* Told of each event that is queued (+1), or taken back before the program read it (-1). */
	void (*count_event)(struct cm_channel *channel, int change);
};

#define CM_RETRY_TIMERS 5

/* Each retry timer is twice as long as the one before. */
enum cm_timer {
	CM_TIMER_ANSWER,
	CM_TIMER_TIMEWAIT,
	CM_TIMER_RETRY,
	CM_TIMERS = CM_TIMER_RETRY + CM_RETRY_TIMERS
};

struct cm;
struct cm_id;

/* How connections are made: by InfiniBand's datagrams, or by MPA on a stream. */
struct cm_protocol {
	uint8_t ack_timeout; /* until the program sets one */
	int rejection;	     /* the status of a request that the peer's program rejects */

	int (*listen)(struct cm *cm, struct cm_id *id); /* may be NULL */
	int (*connect)(struct cm *cm, struct cm_id *id, const struct rdma_ucm_conn_param *param);
	int (*accept)(struct cm *cm, struct cm_id *id, const struct rdma_ucm_accept *command);
	int (*reject)(struct cm *cm, struct cm_id *id, const struct rdma_ucm_reject *command);
	void (*disconnect)(struct cm *cm, struct cm_id *id); /* for one that is established */
	/* Tells the peer that the ID is going. One for another host stays while it has a timer. */
	void (*hang_up)(struct cm *cm, struct cm_id *id);
	void (*expire)(struct cm *cm, struct cm_id *id, enum cm_timer timer);
};

/* The way to other hosts. */
struct cm_network {
	/* Finds our address on the way to `destination`. Returns 0 or a negative errno. */
	int (*route)(struct cm_network *network, uint32_t host, const union ip_address *destination,
		     union ip_address *source);
	void (*send)(struct cm_network *network, const struct address *address, const uint8_t *mad);
};

struct cm {
	struct fabric *fabric;
	const struct cm_protocol *protocol;
	struct cm_network *network; /* NULL without an interface */
	/* On RoCE, for a datagram to a port of a virtual machine's. */
	void (*give_to_guest)(struct cm *cm, uint16_t port, const struct address *address,
			      const uint8_t *mad);

	struct table ids, joins;
	struct list bound[CM_BUCKETS];	   /* by port number */
	struct list requested[CM_BUCKETS]; /* passive IDs, by the peer's communication ID */
	struct list timers[CM_TIMERS];	   /* each in order of expiry, as its duration is fixed */
	struct list channels, local_mads;
	uint32_t half_open;
	uint64_t now_ns, random;

	/* For cm_subnet.c. */
	struct management *management; /* NULL without a subnet */
	struct mad_agent asker, listener;
	struct cm_last_listener {
		in_port_t number;
		uint32_t port;
	} last_listeners[CM_BUCKETS];
};

/* A command as librdmacm writes it, but for the one pointer that the library has followed. */
struct cm_command {
	struct rdma_ucm_cmd_hdr header;
	union {
		struct rdma_ucm_create_id create_id;
		struct rdma_ucm_destroy_id destroy_id; /* also to leave a group */
		struct rdma_ucm_bind_ip bind_ip;
		struct rdma_ucm_resolve_ip resolve_ip;
		struct rdma_ucm_resolve_route resolve_route;
		struct rdma_ucm_query query;
		struct rdma_ucm_connect connect;
		struct rdma_ucm_listen listen;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_reject reject;
		struct rdma_ucm_disconnect disconnect;
		struct rdma_ucm_init_qp_attr init_qp_attr;
		struct rdma_ucm_get_event get_event;
		struct rdma_ucm_set_option set_option; /* `optval` is the value itself */
		struct rdma_ucm_notify notify;
		struct rdma_ucm_join_ip_mcast join;
		struct rdma_ucm_migrate_id migrate_id;
		struct cm_written_event write_event; /* a service's resolution begins alike */
	};
};

union cm_response {
	struct rdma_ucm_create_id_resp created;
	struct rdma_ucm_destroy_id_resp destroyed;
	struct rdma_ucm_migrate_resp migrated;
	struct rdma_ucm_query_route_resp route;
	struct ib_uverbs_qp_attr qp_attr;
	struct rdma_ucm_event_resp event;
};

/* An event, with the answers to what librdmacm asks after one that leads to a connection. */
struct cm_detailed_event {
	struct rdma_ucm_event_resp event;
	struct rdma_ucm_query_route_resp route;
	struct ib_uverbs_qp_attr qp_attrs[3]; /* for INIT, RTR and RTS */
	uint32_t qp_attr_count;
};

/* Returns false for an event that leads to none. */
bool cm_detail_event(struct cm *cm, const struct rdma_ucm_event_resp *event,
		     struct cm_detailed_event *details);

void cm_init(struct cm *cm, struct fabric *fabric, uint64_t seed);
void cm_channel_init(struct cm *cm, struct cm_channel *channel,
		     void (*count_event)(struct cm_channel *, int));

/* Destroys the channel's IDs, which their peers see as a disconnect or a reject. */
void cm_channel_fini(struct cm *cm, struct cm_channel *channel);

/*
 * `hints` has enum cm_hint. Returns the length of the response, or a negative errno: -EAGAIN if
 * there is no event to get.
 */
int cm_execute(struct cm *cm, struct cm_channel *channel, const struct cm_command *command,
	       uint32_t hints, union cm_response *response);

/* Describes the first listener at or after `*number`, steps past it, and returns its channel. */
struct cm_channel *cm_next_listener(struct cm *cm, uint32_t *number,
				    struct control_listener *listener);

/*
 * Steps likewise past a request that has had no answer for HANG_MS, and makes its description the
 * thread's reason. It is one of that member's, or one that has come to it from another fabric.
 */
bool cm_next_unanswered(struct cm *cm, uint32_t member_id, uint32_t *number);

/* Takes a datagram that has come to QP1 from another host. */
void cm_receive(struct cm *cm, const struct address *address, const uint8_t *mad, size_t length);

/* On RoCE, takes one that a virtual machine sends from an address of its own. */
void cm_receive_from_guest(struct cm *cm, const struct address *address, const uint8_t *mad);

/* The network has given back a datagram of ours, with a negative errno. */
void cm_receive_error(struct cm *cm, const uint8_t *mad, size_t length, int error);

/* Tells the IDs on a device that it has been removed. */
void cm_report_removal(struct cm *cm, uint32_t device);

/* Whether another host has yet to confirm a disconnect. */
bool cm_is_parting(struct cm *cm);

/* Sets the time, acts on what has expired, and returns the next deadline or UINT64_MAX. */
uint64_t cm_advance(struct cm *cm, uint64_t now_ns);
