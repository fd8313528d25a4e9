/*
 * What a sender must know to find a frame's queues: every member's rules and RSS settings, and the
 * switch's addresses. A member claims a record by compare-and-swap, and is then its only writer.
 */
#pragma once

#include "proto/toeplitz.h"

#define MAX_RULES 65536
#define MAX_RSS_RECORDS 4096
#define MAX_RSS_TABLES 4096
#define MAX_RSS_TABLE_LOG 11
#define LEARNED_SETS 2048
#define LEARNED_WAYS 4

enum steering_pool { POOL_RULES, POOL_RSS, POOL_TABLES, POOLS };

/* A rule is for what reaches a port, which its ID names, or a UD queue pair. */
static inline uint32_t scope_of_qp(uint32_t qpn)
{
	return 1U << 24 | qpn;
}

#define RANK_SNIFFER 0

struct rule_terms {
	uint32_t scope;
	uint32_t rank;	     /* the lowest comes first */
	uint32_t qpn;	     /* 0 if it drops */
	uint32_t loop_group; /* whose frames its queue pair does not get */
	uint32_t tag;
	uint16_t rss; /* its rss_record plus one, or 0 */
	bool traps, counts;
	union frame_key value, mask;
};

struct rule_record {
	_Atomic uint32_t
		serial; /* odd while the rule is in force, and its terms stay as they are */
	struct rule_terms terms;
	_Atomic uint64_t packets CACHE_ALIGNED, bytes; /* senders add to these */
};

/* A frame that is hashed while one of these changes may go to any of the table's queues. */
struct rss_record {
	_Atomic uint32_t fields, table;
	struct toeplitz toeplitz;
};

struct rss_table_record {
	_Atomic uint32_t log_size;
	_Atomic uint32_t qpns[1 << MAX_RSS_TABLE_LOG];
};

struct steering {
	_Atomic uint64_t generation CACHE_ALIGNED; /* rises after a rule comes or goes */
	_Atomic uint64_t lessons;		   /* rises after `learned` changes */
	_Atomic uint32_t ends[POOLS] CACHE_ALIGNED;
	_Atomic uint32_t owners[POOLS][MAX_RULES];
	/* A MAC above the ID of the port that last sent from it. Any sender writes them. */
	_Atomic uint64_t learned[LEARNED_SETS][LEARNED_WAYS] CACHE_ALIGNED;
	struct rule_record rules[MAX_RULES];
	struct rss_record rss[MAX_RSS_RECORDS];
	struct rss_table_record tables[MAX_RSS_TABLES];
};

/* Returns the record's index, or -ENOMEM. */
int steering_claim(struct steering *steering, enum steering_pool pool, uint32_t member_id);
/* A rule ends with this. */
void steering_release(struct steering *steering, enum steering_pool pool, uint32_t index);

void steering_enforce(struct steering *steering, uint32_t index, const struct rule_terms *terms);

/* Forgets the addresses behind a port, or for 0 all of them. */
void steering_unlearn(struct steering *steering, uint16_t port);

/* For the manager, when a member has left. */
void steering_release_member(struct steering *steering, uint32_t member_id);
