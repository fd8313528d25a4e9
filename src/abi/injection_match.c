#include "abi/injection_match.h"

struct party injection_party(const struct fabric *fabric, uint32_t member_id, uint16_t port,
			     uint32_t qpn)
{
	const struct member *member = &fabric->members[member_slot(member_id)];

	return (struct party){ member_id ? member->process : (struct process){ 0 },
			       member_id ? member->run : 0, qpn,
			       port ? (int32_t)port_id_device(port) : ANY_DEVICE,
			       port ? port_id_number(port) : 0 };
}

bool injection_aims_at(const struct party *aim, const struct party *party)
{
	return (!aim->run || aim->run == party->run) && (!aim->qpn || aim->qpn == party->qpn) &&
	       (aim->device == ANY_DEVICE || aim->device == party->device) &&
	       (!aim->port_number || !party->port_number ||
		aim->port_number == party->port_number) &&
	       (!aim->process.pid || aim->process.pid == party->process.pid) &&
	       (!aim->process.name[0] || !strncmp(aim->process.name, basename(party->process.name),
						  sizeof(aim->process.name)));
}

/* SplitMix64's mixer. */
static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

uint64_t injection_draw(uint64_t seed, uint64_t draw)
{
	return mix(mix(seed) + (draw + 1) * 0x9e3779b97f4a7c15);
}

static bool concerns(const struct injection *terms, const struct fault_context *fault_context)
{
	uint32_t operations = terms->operations ? terms->operations : ~(1U << OPERATION_RECEIVE);

	if (!(operations >> fault_context->operation & 1) ||
	    (terms->kind == INJECT_VERB && terms->value != fault_context->verb))
		return false;
	for (uint32_t i = 0; i < fault_context->end_count; i++)
		if (injection_aims_at(&terms->aim, &fault_context->ends[i]))
			return true;
	return false;
}

void injection_note_match(struct fabric *fabric, const struct injection *terms)
{
	_Atomic uint64_t *word = &fabric->runs[terms->aim.run % MAX_RUNS]
					  .matched[terms->ordinal % MAX_INJECTIONS / 64];
	uint64_t bit = 1ULL << terms->ordinal % 64;

	if (terms->aim.run && !(load_relaxed(word) & bit))
		atomic_fetch_or(word, bit);
}

static bool has_turn(struct fabric *fabric, struct injection_record *record,
		     struct fault_context *fault_context)
{
	const struct injection *terms = &record->terms;
	uint64_t place = terms->nth ? ++record->seen : 0;

	if (terms->goes_on ? place < terms->nth : place != terms->nth)
		return false;
	injection_note_match(fabric, terms);
	return injection_draw(terms->seed, fault_context->draw++) % CHANCE_ALWAYS < terms->chance;
}

struct injection_record *injection_strikes(struct fabric *fabric, enum injection_kind kind,
					   struct fault_context *fault_context)
{
	uint64_t end = load_acquire(&fabric->debug_flags) & DEBUG_FLAG_OF(kind)
			       ? fabric->injections.end
			       : 0;

	for (uint32_t i = 0; i < min_u64(end, MAX_INJECTIONS); i++) {
		struct injection_record *record = &fabric->injections.records[i];

		if (load_acquire(&record->phase) == INJECTION_IN_FORCE &&
		    record->terms.kind == kind && concerns(&record->terms, fault_context) &&
		    has_turn(fabric, record, fault_context)) {
			record->hits++;
			return record;
		}
	}
	return NULL;
}

void injection_explain(const struct injection *terms)
{
	explain("the fault '%.*s' was injected", INJECTION_TEXT_BYTES, terms->text);
}
