#include "steering/classifier_private.h"

#include "util/lock.h"

/* Up to so many tables cost less to search than a memo saves. */
#define FEW_TABLES 2
#define MEMOS 8192
#define MEMO_PROBES 4
#define MEMO_CHOICES 5

/* What a key, under the mask of its whole scope, has matched. */
struct memo {
	uint32_t scope_id; /* 0 if it is empty */
	uint16_t count, choices[MEMO_CHOICES];
	uint64_t key[];
};

_Static_assert(MAX_RULES - 1 <= UINT16_MAX, "a memo can name any choice");

void classifiers_init(struct classifiers *classifiers)
{
	*classifiers = (struct classifiers){ PTHREAD_MUTEX_INITIALIZER };
}

static void put(struct classifier *classifier)
{
	if (classifier && !--classifier->references)
		classifier_destroy(classifier);
}

void sorter_fini(struct sorter *sorter)
{
	pthread_mutex_lock(&sorter->source->mutex);
	put(sorter->classifier);
	pthread_mutex_unlock(&sorter->source->mutex);
	free(sorter->memos);
	free(sorter->matches);
	*sorter = (struct sorter){ sorter->source };
}

COLD bool sorter_renew(struct sorter *sorter, struct steering *steering)
{
	struct classifiers *source = sorter->source;

	sorter_fini(sorter);
	scoped_mutex(&source->mutex);
	if (!source->newest || source->newest->generation != load_acquire(&steering->generation)) {
		put(source->newest);
		if ((source->newest = classifier_create(steering)))
			source->newest->references = 1;
	}
	if (source->newest &&
	    (sorter->matches = calloc(source->newest->choice_count + 1, sizeof(void *)))) {
		source->newest->references++;
		sorter->classifier = source->newest;
	}
	return sorter->classifier;
}

static ALWAYS_INLINE const struct scope *find_scope(const struct classifier *classifier,
						    uint32_t id)
{
	const struct scope *scope = classifier->scopes;

	for (uint32_t count = classifier->scope_count; count > 1; count -= count / 2)
		if (scope[count / 2].id <= id)
			scope += count / 2;
	return scope->id == id ? scope : NULL;
}

static ALWAYS_INLINE uint32_t search(struct sorter *sorter, const struct scope *scope,
				     const union frame_key *key, uint32_t stop)
{
	const struct mask_table *end = scope->tables + scope->table_count;
	uint32_t count = 0, kept = 0;

	for (const struct mask_table *table = scope->tables;
	     table < end && table->first_order <= stop; table++) {
		uint64_t words[KEY_WORDS];
		const struct run *run = find_run(table, key, words);

		for (uint32_t i = 0; i < run->count; i++)
			sorter->matches[count++] = &sorter->classifier->choices[run->first + i];
		if (run->count && run->stop < stop)
			stop = run->stop;
	}
	for (uint32_t i = 0; i < count; i++)
		if (sorter->matches[i]->order <= stop)
			sorter->matches[kept++] = sorter->matches[i];
	return kept;
}

/* Returns the key's memo, or else one that is empty or has been emptied; NULL without memory. */
static struct memo *find_memo(struct sorter *sorter, const struct scope *scope, uint32_t hash,
			      const uint64_t *words)
{
	size_t stride = sizeof(struct memo) / sizeof(uint64_t) + sorter->classifier->widest_mask;
	struct memo *memo = NULL;

	if (!sorter->memos && !(sorter->memos = calloc(MEMOS, stride * sizeof(uint64_t))))
		return NULL;
	for (uint32_t probe = 0; probe < MEMO_PROBES; probe++) {
		memo = (struct memo *)(sorter->memos + (hash + probe) % MEMOS * stride);
		if (!memo->scope_id || (memo->scope_id == scope->id &&
					words_equal(memo->key, words, scope->mask.count)))
			return memo;
	}
	memo->scope_id = 0;
	return memo;
}

static NOINLINE uint32_t recall(struct sorter *sorter, const struct scope *scope,
				const union frame_key *key)
{
	const struct choice *choices = sorter->classifier->choices;
	uint64_t words[KEY_WORDS];
	struct memo *memo = find_memo(sorter, scope, short_key(&scope->mask, key, words), words);

	if (memo && memo->scope_id) {
		for (uint32_t i = 0; i < memo->count; i++)
			sorter->matches[i] = &choices[memo->choices[i]];
		return memo->count;
	}

	uint32_t count = search(sorter, scope, key, UINT32_MAX);

	if (!memo || count > MEMO_CHOICES)
		return count;
	*memo = (struct memo){ scope->id, (uint16_t)count };
	memcpy(memo->key, words, scope->mask.count * sizeof(*words));
	for (uint32_t i = 0; i < count; i++)
		memo->choices[i] = (uint16_t)(sorter->matches[i] - choices);
	return count;
}

uint32_t sorter_match(struct sorter *sorter, uint32_t scope_id, const union frame_key *key,
		      bool only_sniffers)
{
	const struct scope *scope = find_scope(sorter->classifier, scope_id);

	if (!scope)
		return 0;
	if (scope->table_count > FEW_TABLES && !only_sniffers)
		return recall(sorter, scope, key);
	return search(sorter, scope, key, only_sniffers ? scope->last_sniffer : UINT32_MAX);
}
