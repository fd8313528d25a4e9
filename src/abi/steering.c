#include "abi/steering.h"

static const uint32_t sizes[POOLS] = { MAX_RULES, MAX_RSS_RECORDS, MAX_RSS_TABLES };

int steering_claim(struct steering *steering, enum steering_pool pool, uint32_t member_id)
{
	for (uint32_t index = 0; index < sizes[pool]; index++) {
		_Atomic uint32_t *owner = &steering->owners[pool][index];
		uint32_t nobody = 0;

		if (load_relaxed(owner))
			continue;
		mark_raise(&steering->ends[pool], index + 1);
		if (atomic_compare_exchange_strong(owner, &nobody, member_id))
			return (int)index;
	}
	return -ENOMEM;
}

void steering_release(struct steering *steering, enum steering_pool pool, uint32_t index)
{
	if (pool == POOL_RULES) {
		steering->rules[index].serial += steering->rules[index].serial % 2;
		steering->generation++;
	}
	store_release(&steering->owners[pool][index], 0);
}

void steering_enforce(struct steering *steering, uint32_t index, const struct rule_terms *terms)
{
	struct rule_record *record = &steering->rules[index];

	record->terms = *terms;
	record->packets = record->bytes = 0;
	record->serial++;
	steering->generation++;
}

void steering_unlearn(struct steering *steering, uint16_t port)
{
	for (uint32_t set = 0; set < LEARNED_SETS; set++) {
		for (uint32_t way = 0; way < LEARNED_WAYS; way++) {
			uint16_t behind = (uint16_t)load_relaxed(&steering->learned[set][way]);

			if (behind && (!port || behind == port))
				store_relaxed(&steering->learned[set][way], 0);
		}
	}
	steering->lessons++;
}

void steering_release_member(struct steering *steering, uint32_t member_id)
{
	for (enum steering_pool pool = 0; pool < POOLS; pool++)
		for (uint32_t index = 0; index < min_u64(steering->ends[pool], sizes[pool]);
		     index++)
			if (load_relaxed(&steering->owners[pool][index]) == member_id)
				steering_release(steering, pool, index);
}
