/* The server's side of the vfio-user protocol, for one PCI function. Needs the adapter lock. */
#pragma once

#include "pci/function.h"
#include "util/message.h"

#define MAX_ACCESS_BYTES 4096

/* All numbers are little-endian. */
struct vfio_header {
	uint16_t id, command;
	uint32_t size; /* with the header */
	uint32_t flags, error;
};

struct vfio_message {
	struct vfio_header header;
	uint64_t body[MAX_ACCESS_BYTES / sizeof(uint64_t) + 2];
};

struct server {
	struct function function;
	bool has_version;
	int vectors[FUNCTION_VECTORS]; /* an eventfd for each, or -1 */
	uint64_t pending;	       /* interrupts of those that have none yet */
};

/* Takes zeroed memory. Returns 0 or a negative errno. */
int server_init(struct server *server, struct hca *hca, uint32_t device);

/*
 * Turns a request, whose size is within the structure, into its reply. Returns whether that is to
 * be sent. The caller closes the descriptors that it does not take.
 */
bool server_handle(struct server *server, struct vfio_message *message, struct message_fds *fds);

/* After a client has gone: it resets the function, and lets go of all that the client gave. */
void server_forget_client(struct server *server);
