/* What a classifier is made of, for building and for matching. */
#pragma once

#include "steering/classifier.h"

/* The words of a mask that are not zero. */
struct short_mask {
	uint32_t count;
	uint8_t places[KEY_WORDS];
	uint64_t words[KEY_WORDS];
};

/* The rules with one mask and one value, up to the last that can apply. */
struct run {
	uint32_t first, count; /* in `choices`; a count of 0 marks an empty slot */
	uint32_t stop;	       /* the order after which none applies, or UINT32_MAX */
	uint64_t value[];      /* under its table's short mask */
};

struct mask_table {
	uint32_t first_order, slot_mask;
	uint64_t *slots;
	struct short_mask mask;
};

struct scope {
	uint32_t id, last_sniffer;
	uint32_t table_count;
	struct mask_table *tables; /* by their first order */
	struct short_mask mask;	   /* of all of them together */
};

/* Gives the key's words under the mask, and returns their hash. */
static ALWAYS_INLINE uint32_t short_key(const struct short_mask *mask, const union frame_key *key,
					uint64_t words[KEY_WORDS])
{
	uint64_t hash = 0;

	for (uint32_t i = 0; i < mask->count; i++) {
		words[i] = key->words[mask->places[i]] & mask->words[i];
		hash = ((hash << 23 | hash >> 41) ^ words[i]) * 0x9e3779b97f4a7c15;
	}
	return (uint32_t)((hash ^ hash >> 32) * 0x9e3779b97f4a7c15 >> 40);
}

static ALWAYS_INLINE bool words_equal(const uint64_t *a, const uint64_t *b, uint32_t count)
{
	uint64_t difference = 0;

	for (uint32_t i = 0; i < count; i++)
		difference |=
			a[i] ^ b[i]; /* NOLINT(clang-analyzer-core.*): short_key() set as many */
	return !difference;
}

static ALWAYS_INLINE size_t run_words(const struct short_mask *mask)
{
	return sizeof(struct run) / sizeof(uint64_t) + mask->count;
}

/* The key's run, or the empty slot where it would be. `words` gets the key under the mask. */
static ALWAYS_INLINE struct run *find_run(const struct mask_table *table,
					  const union frame_key *key, uint64_t words[KEY_WORDS])
{
	for (uint32_t slot = short_key(&table->mask, key, words);; slot++) {
		struct run *run = (struct run *)(table->slots + (slot & table->slot_mask) *
									run_words(&table->mask));

		if (!run->count || words_equal(run->value, words, table->mask.count))
			return run;
	}
}

/* Returns NULL if there is no memory. */
struct classifier *classifier_create(struct steering *steering);
void classifier_destroy(struct classifier *classifier);
