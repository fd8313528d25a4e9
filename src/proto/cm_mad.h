/* The communication manager's datagrams (IBTA 12.6), and the IP addresses in them (annex 11). */
#pragma once

#include "proto/mad.h"
#include "util/gid.h"

enum cm_attribute {
	CM_REQ = 0x10,
	CM_MRA,
	CM_REJ,
	CM_REP,
	CM_RTU,
	CM_DREQ,
	CM_DREP,
	CM_SIDR_REQ,
	CM_SIDR_REP,
};

/* IBTA 12.6.7.2 and 12.11.2. */
enum cm_reason {
	REJ_NO_RESOURCES = 3,
	REJ_TIMEOUT = 4,
	REJ_INVALID_ID = 6,
	REJ_INVALID_SERVICE = 8,
	REJ_INVALID_TRANSPORT = 9,
	REJ_INVALID_GID = 12,
	REJ_INVALID_MTU = 26,
	REJ_CONSUMER = 28,
	REJ_VENDOR_OPTION = 35,
	SIDR_UNSUPPORTED = 1,
	SIDR_REJECTED = 2,
};

/* What an MRA or a REJ answers. */
enum cm_subject { CM_ABOUT_REQ, CM_ABOUT_REP, CM_ABOUT_OTHER };

#define CM_MAX_PRIVATE_BYTES 224

/* Every kind's fields. `local_id` is the sender's, and a lookup's request ID is the asker's. */
struct cm_message {
	uint32_t attribute;
	uint64_t transaction, service_id, guid;
	uint32_t local_id, remote_id;
	uint32_t qpn, psn, qkey, pkey;
	uint32_t responder_resources, initiator_depth, retry_count, rnr_retry_count;
	uint32_t xrc_qpn; /* in a REP, in place of `qpn` */
	uint32_t transport, extended_transport, flow_control, srq, mtu, ack_timeout;
	uint32_t response_timeout, max_retries; /* of the CM's own messages */
	uint32_t lids, sl, is_in_subnet, traffic_class, hop_limit, rate;
	uint32_t subject, reason, info_bytes;
	union ibv_gid sgid, dgid;

	/* The two kinds of request start their private data with these. */
	union ip_address source, destination;
	uint8_t private_data[CM_MAX_PRIVATE_BYTES];
};

/* How much private data a kind of message has for the program. */
uint8_t cm_private_bytes(enum cm_attribute attribute);

void cm_mad_encode(const struct cm_message *message, uint8_t mad[MAD_BYTES]);

/*
 * Returns false for anything but a CM message that we know. A request without IP addresses is
 * given with the family AF_UNSPEC.
 */
bool cm_mad_decode(const uint8_t *mad, size_t length, struct cm_message *message);
