/* The objects of an Ethernet port that flows lead to. They are on the device's first port. */
#pragma once

#include "mlx5/firmware.h"
#include "steering/rss.h"
#include "steering/rule.h"

#define ETHERNET_PORT 1

/* It spreads frames over an RQT, or over a table of its own that has one RQ. */
struct fw_tir {
	struct fw_object object;
	struct qp qp;
	struct rss_table table;
};

struct fw_flow_counter {
	struct fw_object object;
	struct rule_counters counters;
	uint64_t cleared[2]; /* what its packets and bytes were, when they were last cleared */
};
