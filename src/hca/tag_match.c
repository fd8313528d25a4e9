#include "hca/tag_match.h"

#define UNEXPECTED_UNIT (1ULL << 32)

static bool is_listed(uint64_t claim)
{
	return claim && !(claim >> 63);
}

/* Finds the oldest tag that fits, among those up to the serial in `phase`. */
static struct tag_record *find(struct tag_list *list, uint64_t phase, uint64_t tag,
			       uint64_t *serial)
{
	struct tag_record *best = NULL;

	for (uint32_t i = 0, end = load_acquire(&list->end); i < end; i++) {
		struct tag_record *record = &list->tags[i];
		uint64_t claim = load_acquire(&record->claim);

		if (is_listed(claim) && (int32_t)((uint32_t)phase - (uint32_t)claim) >= 0 &&
		    (tag & record->mask) == record->tag && (!best || claim < *serial)) {
			best = record;
			*serial = claim;
		}
	}
	return best;
}

void tag_match(const struct guard *guard, struct tag_list *list, const struct qp_record *qp,
	       uint32_t length, bool has_receive, struct tag_note *note)
{
	struct ibv_tmh header;

	memcpy(&header, note->header, sizeof(header));
	if (length < sizeof(header) ||
	    (header.opcode != IBV_TMH_EAGER && header.opcode != IBV_TMH_RNDV)) {
		note->outcome = has_receive ? TAG_UNTAGGED : TAG_UNDECIDED;
		return;
	}

	bool is_eager = header.opcode == IBV_TMH_EAGER;
	bool may_match = is_eager || (length >= sizeof(header) + sizeof(struct ibv_rvh) &&
				      length <= MAX_RENDEZVOUS_BYTES);

	/* A message counts as unexpected only if no tag has been let in since it looked. */
	for (enum guard_result result = GUARD_MISMATCH; result == GUARD_MISMATCH;) {
		uint64_t phase = load_acquire(&list->phase), serial = 0;
		struct tag_record *record =
			may_match ? find(list, phase, be64toh(header.tag), &serial) : NULL;

		if (!record && !has_receive)
			return;
		result = record ? guard_cas64(guard, &record->claim, &serial,
					      claim_by(load_relaxed(&qp->qpn)))
				: guard_cas64(guard, &list->phase, &phase, phase + UNEXPECTED_UNIT);
		if (result == GUARD_DONE) {
			note->outcome = !record	   ? TAG_UNEXPECTED
					: is_eager ? TAG_EAGER
						   : TAG_RENDEZVOUS;
			note->number = record ? (uint32_t)(record - list->tags) : 0;
		}
	}
}

enum qp_error tag_scatter(struct arena *arena, const struct rq_record *rq,
			  const struct tag_note *note, uint32_t length, struct scatter_list *list)
{
	const struct tag_record *record =
		&((struct tag_list *)arena_at(arena, rq->tags))->tags[note->number];

	return match_scatter_sges(arena, (struct key_use){ rq->pd }, record->sges,
				  min_u64(record->num_sge, MAX_TAG_SGE), length, list);
}
