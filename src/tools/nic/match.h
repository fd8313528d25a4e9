/* Rules for ibv_create_flow, from header fields and from words such as dst-port=80. */
#pragma once

#include "proto/frame.h"
#include "util/text_error.h"

#include <infiniband/verbs.h>

/* `parts` of the mask says which headers are needed. */
struct match {
	struct frame_fields value, mask;
};

/* The attributes, and room for the specs that follow them. */
struct match_rule {
	struct ibv_flow_attr attr;
	struct ibv_flow_spec room[3];
};

bool match_parse(struct match *match, char *const *words, struct text_error *error);

struct match_rule match_rule(const struct match *match, uint8_t port, uint16_t priority);
