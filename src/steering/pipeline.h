/*
 * The receive pipeline, which a frame's sender runs: the switch chooses ports, each port's rules
 * choose queue pairs, and RSS chooses a work queue. A datagram starts at the rules of its target.
 */
#pragma once

#include "hca/hca.h"
#include "steering/classifier.h"
#include "steering/switch.h"

/* A queue that is to get the frame. */
struct pick {
	uint32_t qpn, tag, hash;
};

struct pipeline {
	struct session *session;
	struct frame frame;
	uint32_t length;
	uint32_t source_qpn, loop_group;

	struct pick *picks;
	uint32_t pick_count, pick_room;
	bool is_trapped;       /* a rule has taken or dropped the frame */
	bool is_counted;       /* by a rule */
	uint64_t turned_ports; /* at which a hairpin has taken it */

	struct switch_link link;
	struct sorter sorter;
};

/* Takes zeroed memory. */
static inline void pipeline_init(struct pipeline *pipeline, struct hca *hca)
{
	pipeline->session = &hca->session;
	pipeline->sorter.source = hca->classifiers;
}

/* For a new frame, which the caller has put in. */
static inline void pipeline_begin(struct pipeline *pipeline)
{
	pipeline->pick_count = 0;
	pipeline->is_trapped = pipeline->is_counted = false;
	pipeline->turned_ports = 0;
}

void pipeline_fini(struct pipeline *pipeline);

/* Each of these adds picks. What there is no memory for is left out. */

/* The frame leaves a port for the switch. */
void pipeline_transmit(struct pipeline *pipeline, uint16_t port);

/* A hairpin takes it from one port, to which it never returns, and sends it from another. */
void pipeline_turn(struct pipeline *pipeline, uint16_t from, uint16_t to);

/* It reaches a UD queue pair, which gets what no rule traps. */
void pipeline_enter_qp(struct pipeline *pipeline, uint32_t qpn, bool is_multicast);
