/* Connections to a fabric's manager, and its directory. */
#pragma once

#include "abi/control_message.h"
#include "util/message.h"

/* Names the fabric's directory to the library. `softhca run` and `softhca env` set it. */
#define FABRIC_DIRECTORY_VARIABLE "SOFTHCA_DIR"
#define CONTROL_SOCKET_NAME "control"

/* A node has a directory like the fabric's within it, named by this and its number plus one. */
#define NODE_DIRECTORY_PREFIX "node-"

/*
 * Launchers such as MPICH's copy the environment to other hosts. So each host of a cluster has its
 * node's directory mounted on this one, and there this link has the node's name.
 */
#define OWN_NODE_DIRECTORY "here"
#define OWN_NODE_LINK "name"

/* How long anyone waits to be let in, and the command for an answer. */
#define CONTROL_PATIENCE_S 10

/* Making a connection takes many of these, each soon after the last. Both sides wait briefly. */
static inline bool control_is_connecting(int32_t op)
{
	return op == CONTROL_CM_COMMAND || op == CONTROL_CM_STREAM;
}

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
 * version as a string; on success `reply->pid` is its PID.
 */
int control_hello(int socket, struct control_message *reply, struct fabric **fabric);
