#include "hca/indirect.h"

#include "hca/signature.h"
#include "hca/translation.h"
#include "mem/own.h"

/* NOLINTBEGIN(misc-no-recursion): keys nest, to this depth */
#define MAX_DEPTH 4

static uint32_t find_range(const struct layout_entry *ranges, uint32_t count, uint64_t offset)
{
	uint32_t low = 0;

	while (count) {
		uint32_t half = count / 2;

		if (ranges[low + half].end <= offset) {
			low += half + 1;
			count -= half + 1;
		} else {
			count = half;
		}
	}
	return low;
}

/* A range is checked at each use, since its region may have gone. */
static int pass_range(struct passage passage, struct ibv_sge range, void *buffer)
{
	struct key_use use = { passage.pd, .access = ACCESS_AS_LKEY |
						     (passage.write ? IBV_ACCESS_LOCAL_WRITE : 0) };
	struct span span = { range.addr, range.length, EXTENT_UNPINNED };
	struct arena *arena = passage.peer->arena;

	if (!range.lkey && (key_has_lost(arena, passage.layout_key, span) ||
			    (passage.peer->is_self &&
			     !own_populate(range.addr, range.addr + range.length, passage.write))))
		return passage_out_of_reach();

	enum key_verdict verdict = range.lkey ? key_resolve(arena, use, range, &span) : KEY_OK;

	if (verdict) {
		key_explain(arena, verdict, use, range, "an indirect key's lkey");
		return refuse_as(-EFAULT);
	}
	if (span_is_indirect(span) && !key_find(arena, span.extent))
		return passage_out_of_reach();
	return indirect_pass(passage, span, buffer);
}

static int pass_ranges(struct passage passage, const struct layout_entry *ranges, uint32_t count,
		       uint64_t offset, uint32_t length, void *buffer)
{
	uint64_t lap = passage.period ? offset / passage.period : 0;

	offset -= lap * passage.period;
	for (uint32_t i = find_range(ranges, count, offset); length; i++) {
		if (i && offset == passage.period) {
			offset = 0;
			i = 0;
			lap++;
		}
		if (i >= count || ranges[i].end <= offset)
			return passage_out_of_reach();
		uint64_t start = i ? ranges[i - 1].end : 0;
		uint32_t part = (uint32_t)min_u64(length, ranges[i].end - offset);
		struct ibv_sge range = { ranges[i].address + lap * ranges[i].stride +
						 (offset - start),
					 part, ranges[i].key };
		int ret = passage.atomic && part < length ? passage_out_of_reach()
							  : pass_range(passage, range, buffer);

		if (ret)
			return ret;
		buffer = (char *)buffer + part;
		offset += part;
		length -= part;
	}
	return 0;
}

static int pass_layout(struct passage passage, const struct key_record *record, struct span span,
		       void *buffer)
{
	uint64_t place = record->address, offset = span.address - record->iova;
	struct key_layout *layout = arena_at(passage.peer->arena, place);
	uint32_t count = layout ? layout->count : 0;

	/* A visitor that has been cancelled can see any mixture of old and new. */
	if (!layout || !arena_has(place, sizeof(*layout) + count * sizeof(*layout->entries)))
		return passage_out_of_reach();
	if (passage.depth++ == MAX_DEPTH)
		return refuse(-EFAULT, "indirect keys are nested more than %d deep", MAX_DEPTH);
	passage.pd = record->pd;
	passage.layout_key = record;
	passage.period = layout->period;
	passage.pass_ranges = pass_ranges;
	return layout->block_bytes
		       ? signature_pass(passage, layout, count, offset, span.length, buffer)
		       : pass_ranges(passage, layout->entries, count, offset, span.length, buffer);
}

static int pass_key(struct passage passage, const struct key_record *record, struct span span,
		    void *buffer)
{
	struct ibv_sge range = { span.address, span.length, span.extent };

	if (key_check_use(record, (struct key_use){ record->pd, record->qpn }, range, &span))
		return passage_out_of_reach();
	if (record->kind == KEY_INDIRECT && !translation_is_needed(passage.peer->arena, record))
		return pass_layout(passage, record, (struct span){ range.addr, range.length },
				   buffer);
	if (record->kind == KEY_NULL) {
		if (!passage.write || passage.atomic)
			memset(buffer, 0, span.length);
		return 0;
	}
	return passage_to_region(passage, record,
				 (struct span){ range.addr, range.length, range.lkey }, buffer);
}

static int try_sharer(struct passage passage, struct span span, void *buffer)
{
	int ret = 0;

	passage.peer = key_find_in_sharers(passage.peer->arena, span.extent);
	if (!passage.peer)
		return passage_out_of_reach();
	passage.visit = visit_begin_aside(passage.peer->session, passage.peer->id);
	if (passage.visit) {
		const struct key_record *record = key_find(passage.peer->arena, span.extent);

		ret = record ? pass_key(passage, record, span, buffer) : passage_out_of_reach();
		visit_end(passage.visit);
	}
	peer_put(passage.peer);
	return passage.visit ? ret : passage_out_of_reach();
}

/* The key's owner may die meanwhile, and leave it to its zombie. */
static int pass_to_sharer(struct passage passage, struct span span, void *buffer)
{
	int ret = try_sharer(passage, span, buffer);

	if (ret == -ESRCH && !passage.atomic)
		ret = try_sharer(passage, span, buffer);
	return ret == -ESRCH ? passage_out_of_reach() : ret;
}

int indirect_pass(struct passage passage, struct span span, void *buffer)
{
	if (span_is_indirect(span)) {
		const struct key_record *record = key_find(passage.peer->arena, span.extent);

		return record ? pass_key(passage, record, span, buffer)
			      : pass_to_sharer(passage, span, buffer);
	}
	return passage_to_memory(passage, span, buffer);
}

/* NOLINTEND(misc-no-recursion) */

/* The pages of another process are on the move only briefly, unless it has been stopped. */
#define PATIENCE_NS NS_PER_S

int indirect_pass_own(struct session *session, struct span span, void *buffer, bool write,
		      const struct atomic_request *atomic)
{
	struct passage passage = { NULL, peer_self(session), write, .atomic = atomic };

	for (uint64_t waited_ns = 0; span.length;) {
		struct span piece = { span.address, (uint32_t)min_u64(span.length, REACH_MAX_BYTES),
				      span.extent };

		/* Peers may wait for an atomic's lock, and must be able to cancel its holder. */
		if (!passage.peer ||
		    !(passage.visit = visit_begin_aside(session, atomic ? session->id : 0)))
			return passage_out_of_reach();

		int ret = indirect_pass(passage, piece, buffer);

		visit_end(passage.visit);
		if (ret == -EBUSY && (waited_ns += NS_PER_MS) < PATIENCE_NS) {
			os_sleep_ns(NS_PER_MS);
		} else if (ret && ret != -EINTR) {
			return passage_out_of_reach();
		} else if (!ret) {
			buffer = (char *)buffer + piece.length;
			span.address += piece.length;
			span.length -= piece.length;
		}
	}
	return 0;
}

bool indirect_copy_in(struct session *session, const struct scatter_list *list, const uint8_t *from)
{
	for (uint32_t i = 0; i < list->count; from += list->spans[i++].length) {
		if (!span_is_indirect(list->spans[i]))
			copy_small(to_pointer(list->spans[i].address), from, list->spans[i].length);
		else if (indirect_pass_own(session, list->spans[i], (void *)from, true, NULL))
			return false;
	}
	return true;
}

bool indirect_copy_out(struct session *session, const struct scatter_list *list, uint8_t *to)
{
	for (uint32_t i = 0; i < list->count; to += list->spans[i++].length) {
		if (!span_is_indirect(list->spans[i]))
			copy_small(to, to_pointer(list->spans[i].address), list->spans[i].length);
		else if (indirect_pass_own(session, list->spans[i], to, false, NULL))
			return false;
	}
	return true;
}
