/* Making a classifier from the rules that are in force. */
#include "steering/classifier_private.h"

struct entry {
	struct rule_terms terms;
	uint32_t index, serial, mask_bits, order;
};

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* A rule that changes meanwhile is left out. Its owner then raises the generation. */
static uint32_t copy_rules(struct steering *steering, uint32_t end, struct entry *entries)
{
	struct entry *entry = entries;

	for (uint32_t index = 0; index < end; index++) {
		const struct rule_record *record = &steering->rules[index];
		uint32_t serial = load_acquire(&record->serial);

		if (serial % 2 == 0)
			continue;
		*entry = (struct entry){ record->terms, index, serial };
		for (unsigned i = 0; i < KEY_WORDS; i++)
			entry->mask_bits +=
				(uint32_t)__builtin_popcountll(entry->terms.mask.words[i]);
		atomic_thread_fence(memory_order_acquire);
		entry += load_relaxed(&record->serial) == serial;
	}
	return (uint32_t)(entry - entries);
}

enum likeness { SAME_SCOPE, SAME_MASK, SAME_VALUE };

/* Each likeness includes those before it. */
static int compare_terms(const struct entry *a, const struct entry *b, enum likeness likeness)
{
	int result = COMPARE(a->terms.scope, b->terms.scope);

	if (!result && likeness >= SAME_MASK)
		result = memcmp(a->terms.mask.words, b->terms.mask.words, sizeof(a->terms.mask));
	if (!result && likeness >= SAME_VALUE)
		result = memcmp(a->terms.value.words, b->terms.value.words, sizeof(a->terms.value));
	return result;
}

static int by_precedence(const void *first, const void *second)
{
	const struct entry *a = first, *b = second;
	int result = COMPARE(a->terms.rank, b->terms.rank);

	if (!result && !(result = COMPARE(b->mask_bits, a->mask_bits)))
		result = compare_terms(a, b, SAME_VALUE);
	return result ?: COMPARE(a->index, b->index);
}

static int by_terms(const void *first, const void *second)
{
	const struct entry *a = first, *b = second;
	int result = compare_terms(a, b, SAME_VALUE);

	return result ?: COMPARE(a->order, b->order);
}

static int by_first_order(const void *a, const void *b)
{
	return COMPARE(((const struct mask_table *)a)->first_order,
		       ((const struct mask_table *)b)->first_order);
}

static const struct entry *end_of_like(const struct entry *first, const struct entry *end,
				       enum likeness likeness)
{
	const struct entry *entry = first + 1;

	while (entry < end && !compare_terms(first, entry, likeness))
		entry++;
	return entry;
}

static uint32_t count_unlike(const struct entry *entry, const struct entry *end,
			     enum likeness likeness)
{
	uint32_t count = 0;

	for (; entry < end; entry = end_of_like(entry, end, likeness))
		count++;
	return count;
}

static struct short_mask shorten(const union frame_key *mask)
{
	struct short_mask result = { 0 };

	for (uint8_t i = 0; i < KEY_WORDS; i++) {
		if (mask->words[i]) {
			result.places[result.count] = i;
			result.words[result.count++] = mask->words[i];
		}
	}
	return result;
}

static void add_run(struct classifier *classifier, struct mask_table *table,
		    const struct entry *entry, const struct entry *end)
{
	uint64_t words[KEY_WORDS];
	struct run *run = find_run(table, &entry->terms.value, words);
	bool has_trapped = false;

	*run = (struct run){ classifier->choice_count, 0, UINT32_MAX };
	memcpy(run->value, words, table->mask.count * sizeof(*words));
	table->first_order = (uint32_t)min_u64(table->first_order, entry->order);
	for (; entry < end && (!has_trapped || entry->terms.rank == entry[-1].terms.rank);
	     entry++) {
		const struct rule_terms *terms = &entry->terms;

		classifier->choices[run->first + run->count++] =
			(struct choice){ entry->order, entry->index,	  entry->serial,
					 terms->qpn,   terms->loop_group, terms->tag,
					 terms->rss,   terms->traps,	  terms->counts };
		has_trapped |= terms->traps;
		run->stop = has_trapped ? entry->order : UINT32_MAX;
	}
	classifier->choice_count += run->count;
}

static bool add_table(struct classifier *classifier, const struct entry *entry,
		      const struct entry *end)
{
	struct mask_table *table = &classifier->tables[classifier->table_count++];
	uint32_t slot_count = (uint32_t)pow2_ceil(3ULL * count_unlike(entry, end, SAME_VALUE));

	*table = (struct mask_table){ UINT32_MAX, slot_count - 1, NULL,
				      shorten(&entry->terms.mask) };
	table->slots = calloc(slot_count, run_words(&table->mask) * sizeof(uint64_t));
	for (const struct entry *next; table->slots && entry < end; entry = next)
		add_run(classifier, table, entry, next = end_of_like(entry, end, SAME_VALUE));
	return table->slots;
}

static bool add_scope(struct classifier *classifier, const struct entry *first,
		      const struct entry *end)
{
	struct scope *scope = &classifier->scopes[classifier->scope_count++];
	union frame_key all = { 0 };

	*scope = (struct scope){ first->terms.scope,
				 .tables = classifier->tables + classifier->table_count };
	for (const struct entry *entry = first; entry < end; entry++) {
		for (unsigned i = 0; i < KEY_WORDS; i++)
			all.words[i] |= entry->terms.mask.words[i];
		if (entry->terms.rank == RANK_SNIFFER)
			scope->last_sniffer = (uint32_t)max_u64(scope->last_sniffer, entry->order);
	}
	scope->mask = shorten(&all);
	classifier->widest_mask = (uint32_t)max_u64(classifier->widest_mask, scope->mask.count);
	if (scope->id - 1 < 64) {
		classifier->ports |= 1ULL << (scope->id - 1);
		classifier->sniffed_ports |= (uint64_t) !!scope->last_sniffer << (scope->id - 1);
	}
	for (const struct entry *next; first < end; first = next, scope->table_count++)
		if (!add_table(classifier, first, next = end_of_like(first, end, SAME_MASK)))
			return false;
	qsort(scope->tables, scope->table_count, sizeof(*scope->tables), by_first_order);
	return true;
}

static bool fill(struct classifier *classifier, struct entry *entries, uint32_t count)
{
	const struct entry *end = entries + count;

	qsort(entries, count, sizeof(*entries), by_precedence);
	for (uint32_t i = 0; i < count; i++)
		entries[i].order = i + 1;
	qsort(entries, count, sizeof(*entries), by_terms);
	classifier->scopes =
		calloc(count_unlike(entries, end, SAME_SCOPE) + 1, sizeof(struct scope));
	classifier->tables =
		calloc(count_unlike(entries, end, SAME_MASK) + 1, sizeof(struct mask_table));
	classifier->choices = calloc(count + 1, sizeof(struct choice));
	if (!classifier->scopes || !classifier->tables || !classifier->choices)
		return false;
	for (const struct entry *entry = entries, *next; entry < end; entry = next)
		if (!add_scope(classifier, entry, next = end_of_like(entry, end, SAME_SCOPE)))
			return false;
	return true;
}

struct classifier *classifier_create(struct steering *steering)
{
	uint64_t generation = load_acquire(&steering->generation);
	uint32_t end = (uint32_t)min_u64(steering->ends[POOL_RULES], MAX_RULES);
	struct classifier *classifier = calloc(1, sizeof(*classifier));
	struct entry *entries = malloc((end + 1) * sizeof(*entries));

	if (entries && classifier &&
	    fill(classifier, entries, copy_rules(steering, end, entries))) {
		classifier->generation = generation;
	} else if (classifier) {
		classifier_destroy(classifier);
		classifier = NULL;
	}
	free(entries);
	return classifier;
}

void classifier_destroy(struct classifier *classifier)
{
	while (classifier->table_count)
		free(classifier->tables[--classifier->table_count].slots);
	free(classifier->tables);
	free(classifier->scopes);
	free(classifier->choices);
	free(classifier);
}
