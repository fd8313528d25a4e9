/*
 * InfiniBand's connection protocol (IBTA chapter 12), and its look-up of UD services. Two IDs of
 * this fabric exchange the same datagrams as those of two hosts do, through a queue that loses
 * none. This is what cm_arrival.c needs of cm_connection.c.
 */
#pragma once

#include "manager/cm/cm_private.h"

enum transport { TRANSPORT_RC, TRANSPORT_UC, TRANSPORT_EXTENDED = 3, EXTENDED_XRC = 1 };

struct queued_mad {
	struct list node;
	struct address address;
	uint8_t bytes[MAD_BYTES];
};

/* Where a message came from, and so where its answer goes. */
struct origin {
	struct address way_back;
	bool is_remote;
	struct cm_path path;
};

static inline bool cm_is_connecting(const struct cm_id *id)
{
	return id->state >= CM_REQ_SENT && id->state <= CM_REP_RECEIVED;
}

/* Only a port of this fabric is known not to. */
static inline bool cm_has_link(const struct cm *cm, const union ibv_gid *gid)
{
	uint16_t port = fabric_find_port(cm->fabric, gid);

	return !port || fabric_port(cm->fabric, port)->state == IBV_PORT_ACTIVE;
}

/* To a guest, or else to another host. */
void cm_send_on_ethernet(struct cm *cm, const struct address *address, const uint8_t *mad);
void cm_transmit(struct cm *cm, const struct origin *to, const struct cm_message *message);

/* Sends the ID's last message. */
void cm_repeat(struct cm *cm, const struct cm_id *id);

/*
 * Enters a last state. Time-wait keeps a late copy of the request from making a second connection.
 */
void cm_finish(struct cm *cm, struct cm_id *id, enum cm_state state);
void cm_end_connection(struct cm *cm, struct cm_id *id, int status);

/* Finds only an ID that has sent or taken a request. */
struct cm_id *cm_find_by_local_id(struct cm *cm, uint32_t local_id);
