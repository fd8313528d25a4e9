/* The protocol between a fabric's manager and its clients: one reply for each request. */
#pragma once

#include "abi/fabric.h"
#include "proto/icrc.h"
#include "util/message.h"

/* Names the fabric's directory to the library. `softhca run` and `softhca env` set it. */
#define FABRIC_DIRECTORY_VARIABLE "SOFTHCA_DIR"
#define CONTROL_SOCKET_NAME "control"
#define FABRIC_TREE_NAME "tree"

/* A node has a directory like the fabric's within it, named by this and its number plus one. */
#define NODE_DIRECTORY_PREFIX "node-"

#define CONTROL_DATA_BYTES 1024

/* How long anyone waits to be let in, and the command for an answer. */
#define CONTROL_PATIENCE_S 10

enum control_op {
	CONTROL_HELLO,	   /* data: control_version(). Gives the fabric segment. */
	CONTROL_DOWN,	   /* Ends the fabric. Gives the findings of --check that no run has had. */
	CONTROL_HOLD,	   /* Takes a pidfd, which keeps the fabric up as any connection does. */
	CONTROL_KEEP,	   /* Keeps the fabric up until CONTROL_DOWN. */
	CONTROL_JOIN,	   /* a: its PID if process_vm works, else 0; b: its run; data: whether its
			    * /proc/PID/mem opens. Takes enum member_fd. Gives its ID.
			    */
	CONTROL_MEMBER,	   /* a: member ID. Gives its descriptors, and a struct process. */
	CONTROL_IS_PARKED, /* a: visitor number. Gives 1 if the thread is off its CPU. */
	CONTROL_FILE_SHARE, /* a: extent ID. Takes a descriptor. */
	CONTROL_RECALL,	  /* a: the extent ID of a file, or 0. Has its borrowers give back what has
			     ended. */
	CONTROL_FILE_GET, /* a: member ID, b: extent ID. Gives a descriptor. */
	CONTROL_MEMORY_LEND,  /* Takes its /proc/PID/mem, until a recall finds its grant ended. */
	CONTROL_MEMORY_GET,   /* a: member ID. Gives its /proc/PID/mem, if it grants that. */
	CONTROL_GROUP_ATTACH, /* a: QP number, data: GID. */
	CONTROL_GROUP_DETACH, /* The same. */
	CONTROL_COUNTERS,     /* a: as for CONTROL_VIEW. Brings the counter files up to date. */
	CONTROL_CM_OPEN,  /* a: the caller's network namespace, data: its addresses as GIDs. Gives a
			     channel's ID, 1, and its descriptor. */
	CONTROL_CM_CLOSE, /* a: channel ID. */
	CONTROL_CM_COMMAND,  /* a: channel ID, b: enum cm_hint, data: an rdma_user_cm.h command. */
	CONTROL_CM_LISTENER, /* a: where to go on from. Gives the next, and a control_listener. */
	CONTROL_CM_STREAM,   /* a: channel ID, b: CM ID. Gives its stream once, and stream_terms. */
	CONTROL_UDP_RECEIVER, /* a: QP number, whose block is steered to the socket that it gives.
			       */
	CONTROL_UDP_SENDER,   /* a: whether for IPv4. Gives a new, unbound socket. */
	CONTROL_XRCD_OPEN,  /* a: device, b: open flags. May take a file. Gives the domain's ID. */
	CONTROL_XRCD_CLOSE, /* a: domain ID. */
	CONTROL_NETLINK,    /* data: an RDMA netlink request. Gives a file of the replies. */
	CONTROL_VIEW,	    /* a: a node plus one, or 0. Gives a device_range, and enum view_fd. */
	CONTROL_RUN,	 /* Gives a run's ID. The run lasts as the connection and its holds do. */
	CONTROL_INJECT,	 /* data: a struct injection, for the run if any. Gives the count of shots.
			  */
	CONTROL_TRIGGER, /* a: the place of an act, data: the party whose request has struck it. */
	CONTROL_CAPTURE, /* Takes a capture's socket, for as long as the connection. Gives its
			    place. */
	CONTROL_CAPTURE_GET, /* a: that place. Gives the socket. */
	CONTROL_MAD_OPEN,    /* a: port ID, b: whether it is issm. Gives an ID and a descriptor. */
	CONTROL_MAD_ADD,     /* a: that ID, data: an ib_user_mad_reg_req2. Gives the agent's ID. */
	CONTROL_MAD_REMOVE,  /* a: that ID, b: the agent's. */
	CONTROL_INTERFACE,   /* Gives the index of an interface's record, which lasts as the
				connection does. */
	CONTROL_PARTITION,   /* a: port ID, b: a P_Key, which the built-in subnet manager gives the
				port. */
	CONTROL_CONNECT,     /* Takes a socket, which becomes a connection. It has no reply. */
	CONTROL_TREE,	     /* a: as for CONTROL_VIEW. Gives the directory of its sysfs tree. */
	CONTROL_OUTSIDERS,   /* Gives how many hold the fabric from other PID namespaces. */
	CONTROL_RETIRE, /* a: the caller's limit on descriptors, data: control_version(). If the
			   manager makes way, it gives its pidfd, and its struct fabric_settings. */
	CONTROL_OPS
};

/* The last is missing where /proc is, and only the manager gets it. */
enum member_fd { MEMBER_FD_ARENA, MEMBER_FD_DOORBELL, MEMBER_FD_PROC };

enum view_fd { VIEW_FD_SUBNET, VIEW_FD_DOORBELL };

/* What only the calling process can tell about a CM command. */
enum cm_hint {
	CM_SOURCE_IS_LOCAL = 1,
	CM_DESTINATION_IS_LOCAL = 2,
	CM_KEEP_UNREAD_EVENTS = 4, /* refuse with EBUSY rather than take one back */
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
 * In a request `code` is an enum control_op, and in a reply 0 or a negative errno, whose reason
 * is then in `data`. Only the used
 * part of `data` is sent. This header, CONTROL_HELLO and CONTROL_DOWN stay the same in every
 * version, so that one version can tell another, and end it.
 */
struct control_message {
	int32_t code;
	uint32_t a, b;
	uint32_t length;
	uint8_t data[CONTROL_DATA_BYTES];
};

#define CONTROL_HEADER_BYTES offsetof(struct control_message, data)

/* The release, and a mark of the shared layouts. Both sides must have the same. */
const char *control_version(void);

/* False if the directory is missing, or if another user has made one in its place. */
bool control_owns_directory(const char *directory);

/* Whether it is there, and not this user's. */
bool control_is_anothers(const char *directory);

/*
 * Connects to the manager in `directory`. Returns a socket or a negative errno: -ENOENT or
 * -ECONNREFUSED if this user has none there, -ETIMEDOUT if it lets nobody in.
 */
int control_connect(const char *directory);

/* Fills in the socket's address, through `directory_fd` if the path is too long for one. */
struct sockaddr_un;
void control_address(struct sockaddr_un *address, const char *directory, int directory_fd);

void control_set_data(struct control_message *message, const void *data, size_t length);
int control_send(int socket, const struct control_message *message, const struct message_fds *fds);

/* Returns 0, or a negative errno: -ECONNRESET at the end, -EPROTO for a malformed message. */
int control_receive(int socket, struct control_message *message, struct message_fds *fds);

/*
 * Replaces the request in `message` with the reply, and returns its code or the socket's error.
 * Either set of descriptors may be NULL. A reply whose descriptors did not fit gives -EMFILE, and
 * keeps its numbers. After -ETIMEDOUT the socket is of no more use.
 */
int control_call(int socket, struct control_message *message, const struct message_fds *give,
		 struct message_fds *take);

/*
 * Greets the manager and maps the fabric segment. On -EPROTONOSUPPORT, `reply` has the manager's
 * version as a string; on success `reply->a` is its PID.
 */
int control_hello(int socket, struct control_message *reply, struct fabric **fabric);
