/* The protocol between a fabric's manager and its clients: one reply for each request. */
#pragma once

#include "abi/guest.h"
#include "abi/hosts.h"
#include "proto/icrc.h"

#define CONTROL_DATA_BYTES 1024

/*
 * Each names the fields of struct control_message that it has, and after "Gives" those of its
 * reply.
 */
enum control_op {
	CONTROL_HELLO,	   /* `data` is control_version(). Gives `pid`, and the fabric's segment. */
	CONTROL_DOWN,	   /* Ends the fabric. Gives the `count` of findings that no run has had. */
	CONTROL_HOLD,	   /* Takes a pidfd, which keeps the fabric up as any connection does. */
	CONTROL_KEEP,	   /* Keeps the fabric up until CONTROL_DOWN. */
	CONTROL_JOIN,	   /* `join`, `has_proc_mem`. Takes enum member_fd. Gives `member_id`. */
	CONTROL_MEMBER,	   /* `member_id`. Gives its descriptors, and `process`. */
	CONTROL_IS_PARKED, /* `visitor`. Gives `is_parked`. */
	CONTROL_FILE_SHARE, /* `extent_id`. Takes a descriptor. */
	CONTROL_RECALL,	  /* A file's `extent_id`, or 0. Has the borrowers give back what has ended.
			   */
	CONTROL_FILE_GET, /* `file`. Gives a descriptor. */
	CONTROL_MEMORY_LEND,  /* Takes its /proc/PID/mem, until a recall finds its grant ended. */
	CONTROL_MEMORY_GET,   /* `member_id`. Gives its /proc/PID/mem, if it grants that. */
	CONTROL_GROUP_ATTACH, /* `qpn`, `gid`. */
	CONTROL_GROUP_DETACH, /* The same. */
	CONTROL_COUNTERS,     /* `node`. Brings the counter files up to date. */
	/* `namespace`, and its addresses as GIDs in `data`. Gives `opened`, and a descriptor. */
	CONTROL_CM_OPEN,
	CONTROL_CM_CLOSE,      /* `cm.channel`. */
	CONTROL_CM_COMMAND,    /* `cm` with `hints`, and a command of rdma_user_cm.h in `data`. */
	CONTROL_CM_LISTENER,   /* The `place` to go on from. Gives the next, and `listener`. */
	CONTROL_CM_UNANSWERED, /* The same. Gives in `data` the words for a request of its own. */
	CONTROL_CM_STREAM,     /* `cm` with `id`. Gives its stream once, and `stream`. */
	CONTROL_UDP_RECEIVER,  /* `qpn`, whose block is steered to the socket that it gives. */
	CONTROL_UDP_SENDER,    /* `is_ipv4`. Gives a new, unbound socket. */
	CONTROL_XRCD_OPEN,     /* `xrcd`. May take a file. Gives `domain`. */
	CONTROL_XRCD_CLOSE,    /* `domain`. */
	CONTROL_NETLINK,       /* `data` is an RDMA netlink request. Gives a file of the replies. */
	CONTROL_VIEW,	       /* `node`. Gives `devices`, and enum view_fd. */
	CONTROL_RUN,	       /* Gives `run`, which lasts as the connection and its holds do. */
	CONTROL_INJECT, /* `injection`, for the run if any. Gives the `count` of one-shot faults. */
	CONTROL_TRIGGER, /* The `place` of an act, and the `party` whose request has struck it. */
	/* Takes a capture's socket, for as long as the connection. Gives its `place`. */
	CONTROL_CAPTURE,
	CONTROL_CAPTURE_GET, /* That `place`. Gives the socket. */
	/* `count` is an enum journal_use, which lasts as the connection does. Gives the journal. */
	CONTROL_JOURNAL,
	CONTROL_MAD_OPEN, /* `mad_open`. Gives `mad.file`, and a descriptor. */
	CONTROL_MAD_ADD, /* `mad.file`, and an ib_user_mad_reg_req2 in `data`. Gives `mad.agent`. */
	CONTROL_MAD_REMOVE, /* `mad`. */
	/* Gives the `place` of an interface's record, which lasts as the connection does. */
	CONTROL_INTERFACE,
	CONTROL_PARTITION, /* `partition`, which the built-in subnet manager gives the port. */
	CONTROL_CONNECT,   /* Takes a socket, which becomes a connection. It has no reply. */
	CONTROL_TREE,	   /* `tree`. Gives the directory of that sysfs tree. */
	CONTROL_MOUNT,	   /* `tree`, whose counter files the manager then keeps up to date. */
	/* A cluster's `node`. Takes enum host_fd, and brings the host up. */
	CONTROL_HOST,
	CONTROL_TOTALS,	   /* A cluster's `node`, or 0 for the run. Gives `totals`. */
	CONTROL_OUTSIDERS, /* Gives the `count` of holders from other PID namespaces. */
	/*
	 * Takes a device for a guest, for as long as the connection: `place` is its number plus
	 * one, or 0 for any. Gives that `place`, and a socket for struct guest_mad.
	 */
	CONTROL_GUEST,
	CONTROL_GUEST_PORT,    /* `guest_port`. */
	CONTROL_GUEST_MAD,     /* `mad_bytes` for its port's own agents. Gives their answer. */
	CONTROL_GUEST_TRAFFIC, /* Gives its port's `traffic`. */
	/*
	 * `descriptor_limit`; `data` is control_version(). A manager that makes way gives its
	 * pidfd, and `settings`.
	 */
	CONTROL_RETIRE,
	CONTROL_OPS
};

/* The last is missing where /proc is, and only the manager gets it. */
enum member_fd { MEMBER_FD_ARENA, MEMBER_FD_DOORBELL, MEMBER_FD_PROC };

enum view_fd { VIEW_FD_SUBNET, VIEW_FD_DOORBELL };

/* Its network namespace, and an eventfd that tells of each change of the faults. */
enum host_fd { HOST_FD_NAMESPACE, HOST_FD_DOORBELL, HOST_FDS };

/* What only the calling process can tell about a CM command. */
enum cm_hint {
	CM_SOURCE_IS_LOCAL = 1,
	CM_DESTINATION_IS_LOCAL = 2,
};

/* As on RoCE, an iWARP connection ends after so many ACK timeouts. */
#define STREAM_TIMEOUTS 8

/* What the two ends of an iWARP connection have agreed. */
struct stream_terms {
	struct udp_tuple ends; /* as TCP has them, from this one */
	union ibv_gid dgid;
	uint32_t qpn, peer_qpn; /* the peer's is known only on this host */
	uint32_t max_ulpdu;
	uint8_t path; /* enum qp_path */
	uint8_t port_number, ird, ord, ack_timeout;
	uint8_t ready; /* one enum mpa_ready, or 0 */
	bool is_initiator, has_crc;
};

struct control_listener {
	int32_t pid;
	uint16_t port, is_datagram;
	char address[48];
};

/*
 * In a request `code` is an enum control_op, and in a reply 0 or a negative errno, whose reason is
 * then in `data`. Only `length` bytes of the second union are sent. The header, CONTROL_HELLO and
 * CONTROL_DOWN stay the same in every version, so that one version can tell another, and end it.
 */
struct control_message {
	int32_t code;
	union {
		uint32_t words[2];
		uint32_t pid, count, place, run, member_id, visitor, is_parked, extent_id, qpn;
		uint32_t is_ipv4, namespace, domain, descriptor_limit;
		uint32_t node; /* its number, or a cluster's host's, plus one; 0 for the whole
				  fabric */
		struct {
			uint32_t node, model;
		} tree;
		struct {
			uint32_t pid, run; /* the PID is 0 unless process_vm_writev works */
		} join;
		struct {
			uint32_t member_id, extent_id;
		} file;
		struct {
			uint32_t channel,
				is_open; /* which it is even if its descriptor did not fit */
		} opened;
		struct {
			uint32_t channel;
			union {
				uint32_t hints, id; /* enum cm_hint */
			};
		} cm;
		struct {
			uint32_t device;
			int32_t flags;
		} xrcd;
		struct {
			uint32_t port, is_issm;
		} mad_open;
		struct {
			uint32_t file, agent;
		} mad;
		struct {
			uint32_t port, pkey;
		} partition;
	};
	uint32_t length;
	union {
		uint8_t data[CONTROL_DATA_BYTES], has_proc_mem;
		union ibv_gid gid;
		struct process process;
		struct party party;
		struct injection injection;
		struct device_range devices;
		struct fabric_settings settings;
		struct stream_terms stream;
		struct control_listener listener;
		struct totals totals;
		struct traffic traffic;
		struct guest_port guest_port;
		uint8_t mad_bytes[MAD_BYTES];
	};
};

#define CONTROL_HEADER_BYTES offsetof(struct control_message, data)

_Static_assert(CONTROL_HEADER_BYTES == 16 &&
		       sizeof(struct control_message) == 16 + CONTROL_DATA_BYTES,
	       "every version has this header");

/* The `length` of a message that has this field of the second union. */
#define CONTROL_LENGTH(field) sizeof(((struct control_message *)0)->field)

#define control_put(message, field, value) \
	((message)->field = (value), (message)->length = CONTROL_LENGTH(field))

/* For a request whose reply gives nothing but descriptors. */
#define CONTROL_REQUEST(...) (&(struct control_message){ __VA_ARGS__ })
