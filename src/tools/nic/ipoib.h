/*
 * IPoIB's state, under the interface's lock. A hop is where packets go next: a neighbour, or a
 * multicast group. Its packets wait until the subnet administrator has given the way to it.
 */
#pragma once

#include "proto/ipoib.h"
#include "proto/neighbour.h"
#include "proto/sa.h"
#include "tools/nic/nic.h"
#include "util/list.h"

struct hop {
	struct list node, bucket_node;
	union ibv_gid key; /* a neighbour's IP address, or an MGID */
	struct link_address address;
	struct ibv_ah *ah; /* NULL until the way is known */
	uint16_t lid;
	struct list waiting;
	uint32_t waiting_count;
	_Atomic uint64_t used_ns;
	uint32_t question; /* the last to the administrator */
	uint64_t asked_ns;
	uint32_t tries;

	uint64_t heard_ns; /* from a neighbour */

	/* Of a group. */
	bool is_wanted, is_attached;
	bool tries_other_way; /* to join: with the terms that create it, or without */
};

struct ipoib {
	struct link_address address;
	bool has_port; /* it is active, and in the partition */
	bool has_chosen_qkey;
	uint16_t pkey_index;
	uint8_t broadcast[MEMBER_BYTES]; /* its record, once it has been joined */
	struct list hops;
};

extern struct ipoib ipoib;

static inline bool hop_is_group(const struct hop *hop)
{
	return hop->key.raw[0] == 0xff;
}

/* hops.c */

bool hops_open(void);
/* Has the sender for what has waited take up the underlay's keys. */
void hops_renew_keys(void);
struct hop *hop_find(const union ibv_gid *key);
/* Returns NULL if there is no room. */
struct hop *hop_create(const union ibv_gid *key);
void hop_destroy(struct hop *hop);
void hop_post(struct hop *hop, struct sender *sender, struct nic_packet *packet);
/* Sends a copy, at once or when the way is known. `hop` may be NULL, and it is then dropped. */
void hop_send_copy(struct hop *hop, const struct nic_packet *packet);
/* Sends what has waited. */
void hop_set_way(struct hop *hop, struct ibv_ah_attr *attr);
void hop_forget_way(struct hop *hop);
/* Tells the senders of what waits that the host is unreachable. */
void hop_bounce(const struct hop *hop);

/* administrator.c */

bool administrator_open(void);
/* The answer goes to neighbour_take_path() or group_take_answer(), unless `hop` is NULL. */
void administrator_ask(struct hop *hop, uint8_t mad[MAD_BYTES]);
void administrator_take_answers(void);

/* neighbours.c */

/* Finds or makes it, and starts to look for it. NULL if there is no room. */
struct hop *neighbour_get(const union ibv_gid *ip);
void neighbour_take_message(const struct neighbour_message *message, uint16_t slid);
void neighbour_take_path(struct hop *hop, const uint8_t *record);
void neighbour_tick(struct hop *hop, uint64_t now_ns);
/* Tells those who know the address where it is now. */
void neighbours_announce(const union ibv_gid *ip);

/* groups.c */

/* The group of an IP address, which this starts to join. NULL if there is no room. */
struct hop *group_get(union ibv_gid ip);
/* `record` is NULL for a refusal. */
void group_take_answer(struct hop *hop, const uint8_t *record);
void group_tick(struct hop *hop, uint64_t now_ns);
void group_leave(struct hop *hop);
/* Listens to the kernel's groups, the broadcast and those on which our addresses are asked for. */
void groups_follow_kernel(void);

/* ipoib.c */

/* When the broadcast group has been joined: first with its record, and then with the way to it. */
void ipoib_take_terms(void);
void ipoib_come_up(void);
