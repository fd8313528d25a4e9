/* Packets on their way to the captures of a fabric, whose writers give them their outer headers. */
#pragma once

#include "ipc/session.h"
#include "proto/bth.h"
#include "proto/icrc.h"
#include "proto/rdmap.h"

#include <sys/uio.h>

#define CAPTURE_MAX_PAYLOAD (64 * KIB)

enum capture_kind { CAPTURE_PACKET, CAPTURE_SEGMENT, CAPTURE_MPA_START, CAPTURE_FRAME };

/* The payload follows it. */
struct capture_record {
	uint32_t kind;
	struct udp_tuple tuple; /* for iWARP, with TCP's ports */
	uint16_t slid;
	bool is_damaged, has_crc;
	uint64_t time_ns; /* since the epoch */
	union {
		struct packet packet;
		struct segment segment;
	};
};

static inline bool capture_is_on(const struct fabric *fabric)
{
	return unlikely(load_relaxed(&fabric->debug_flags) & DEBUG_CAPTURE);
}

/*
 * Waits up to a second for a writer that is behind, and then loses packets until it has caught up.
 */
void capture_send(struct fabric *fabric, struct capture_record *record, const struct iovec *payload,
		  uint32_t pieces);

/* The same for a member, which asks the manager for the descriptors. */
void capture_send_from(struct session *session, struct capture_record *record,
		       const struct iovec *payload, uint32_t pieces);

/* A management datagram. */
void capture_send_mad(struct fabric *fabric, const struct address *address, uint16_t slid,
		      uint16_t pkey, const uint8_t *mad);

/* Lets go of the captures that have ended. */
void capture_sweep(struct session *session);

/* For the manager. Takes over `fd`, which is -1 to end the capture in that place. */
void capture_set(struct fabric *fabric, uint32_t place, int fd);

/* The descriptor that capture_set() was given, or -1. */
int capture_descriptor(uint32_t place);

/* In the child of a fork. */
void capture_forget(void);
