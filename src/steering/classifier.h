/*
 * Finds the rules that apply to a frame. Rules with one mask share a hash table, so the time grows
 * with the number of masks; where there are several, a sender remembers what it has found.
 */
#pragma once

#include "abi/steering.h"

#include <pthread.h>

/* A rule, as a match gives it. */
struct choice {
	uint32_t order;		/* of precedence, from 1 */
	uint32_t index, serial; /* of its record */
	uint32_t qpn, loop_group, tag;
	uint16_t rss;
	bool traps, counts;
};

/* The rules as they were in one generation. It never changes, and a process's senders share it. */
struct classifier {
	uint64_t generation;
	uint64_t ports, sniffed_ports; /* a bit for each ID, from 1, that has rules, or sniffers */
	uint32_t references, scope_count, table_count, choice_count;
	uint32_t widest_mask; /* in words */
	struct scope *scopes;
	struct mask_table *tables;
	struct choice *choices;
};

/* An adapter's newest classifier. */
struct classifiers {
	pthread_mutex_t mutex;	   /* also for every classifier's references */
	struct classifier *newest; /* holds a reference */
};

void classifiers_init(struct classifiers *classifiers);

/* One sender's use of it. A start is all zeros but for `source`. */
struct sorter {
	struct classifiers *source;
	struct classifier *classifier;
	uint64_t *memos;
	const struct choice **matches;
};

bool sorter_renew(struct sorter *sorter, struct steering *steering);
void sorter_fini(struct sorter *sorter);

/* Brings it up to date, before a match. Returns false if there is no memory for that. */
static ALWAYS_INLINE bool sorter_refresh(struct sorter *sorter, struct steering *steering)
{
	return likely(sorter->classifier &&
		      sorter->classifier->generation == load_acquire(&steering->generation)) ||
	       sorter_renew(sorter, steering);
}

/*
 * Puts the rules that apply into `matches`, and returns their count. They are the matching rules up
 * to the first that traps, and any that are the same as that one. Of two of one rank, the one with
 * more bits in its mask is the first.
 */
uint32_t sorter_match(struct sorter *sorter, uint32_t scope_id, const union frame_key *key,
		      bool only_sniffers);
