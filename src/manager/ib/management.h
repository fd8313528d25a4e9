/*
 * The management of an InfiniBand subnet: the agents of every node, and the datagrams between them
 * and programs. It does no I/O and reads no clock.
 */
#pragma once

#include "abi/trace.h"
#include "proto/mad.h"
#include "util/list.h"
#include "util/table.h"

/* What a datagram is sent to, or came from. One that was received serves to answer it. */
struct mad_address {
	uint32_t port;	/* our end port */
	uint32_t entry; /* on a switch, the port by which it came in */
	uint32_t qpn, qkey;
	uint16_t pkey_index;
	uint8_t gid_index;
	struct address way; /* without its `sgid` */
};

/* What Linux's MAD layer does for each of its clients. */
struct mad_agent {
	uint32_t port; /* 0 for one that is at every port */
	uint8_t class, class_version;
	uint32_t oui;
	uint64_t methods[2]; /* of the requests that it takes */
	bool has_rmpp;	     /* it sends and receives whole messages, and not segments */

	/* `error` is ETIMEDOUT, with the header of a request that got no response, or 0. */
	void (*receive)(struct mad_agent *agent, const struct mad_address *address,
			const uint8_t *mad, size_t length, int error);

	uint32_t number, tid;
	struct list transfers;
};

/* The longest message that RMPP takes. */
#define MAX_MESSAGE_MAD_BYTES (256 * MIB)

struct mad_patience {
	uint32_t timeout_ms; /* 0 if no response is expected */
	uint32_t retries;
};

struct management {
	struct fabric *fabric;
	struct subnet *subnet;
	uint64_t now_ns;

	/*
	 * After a port of an adapter in use has changed. `changes` has a bit for each port_change.
	 */
	void (*port_changed)(struct management *management, uint32_t port, uint32_t changes);

	/* For what comes to a port of a virtual machine's, and that no agent of the node answers.
	 */
	void (*give_to_guest)(struct management *management, const struct mad_address *address,
			      const uint8_t *mad);

	struct list arrivals, traps;
	struct table agents;
	uint32_t tid, transfer_count;
	uint64_t transfers_due_ns;
	uint32_t restarting; /* a port whose link starts again once the response has left */

	/* Until a program takes over, the subnet manages itself. */
	uint32_t builtin_port;
	struct mad_agent administrator;
	struct list groups;
};

/* Tells members and the adapter's owner of a change. `changes` may be 0. */
void management_publish(struct management *management, uint32_t port, uint32_t changes);

/* Sends one datagram as it is. */
void mad_transmit(struct management *management, const struct mad_address *address,
		  const uint8_t mad[MAD_BYTES]);

/* A datagram that has reached an end port, and waits in `arrivals`. */
struct mad_arrival {
	struct list node;
	struct mad_address address;
	uint8_t mad[MAD_BYTES];
};
