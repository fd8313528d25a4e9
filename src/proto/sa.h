/* The questions that a subnet administrator's clients ask (IBTA 15.2.5.16, 15.2.5.17). */
#pragma once

#include "proto/attributes.h"
#include "proto/mad.h"

#include <infiniband/verbs.h>

/* For one reversible path. A P_Key or a service ID of 0 is left open. */
void sa_ask_path(uint8_t mad[MAD_BYTES], const union ibv_gid *sgid, const union ibv_gid *dgid,
		 uint16_t pkey, uint64_t service_id);

/* To join as a full member, by METHOD_SET, or to leave. */
void sa_ask_membership(uint8_t mad[MAD_BYTES], enum mad_method method, const union ibv_gid *mgid,
		       const union ibv_gid *port_gid);

/* Lets that join make the group, like the one whose record is `model` if that is not NULL. */
void sa_allow_creation(uint8_t mad[MAD_BYTES], uint32_t qkey, uint16_t pkey, const uint8_t *model);
