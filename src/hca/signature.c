#include "hca/signature.h"

#include "hca/hca.h"
#include "proto/checksum.h"
#include "proto/crc.h"

#include <softhca/dv.h>

/* So many bytes are copied at once, and checked while they are in the cache. */
#define RUN_BYTES (16 * KIB)
#define MAX_RUN_BLOCKS 32

/* NOLINTBEGIN(misc-no-recursion): see indirect.c */

struct tuple {
	uint32_t guard, ref_tag;
	uint16_t app_tag;
};

/* One access to a signature key. `rules` is a copy, which its owner cannot change under us. */
struct job {
	struct passage passage;
	struct key_layout *layout;
	uint32_t count;
	const struct key_layout *rules;
};

static struct tuple decode(const struct dif_domain *domain, const uint8_t *at)
{
	if (domain->bytes == CRC_BYTES)
		return (struct tuple){ bytes_take32(&at) };
	uint64_t value = bytes_take(&at, DIF_BYTES);

	return (struct tuple){ (uint16_t)(value >> 48), (uint32_t)value, (uint16_t)(value >> 32) };
}

static void encode(const struct dif_domain *domain, struct tuple tuple, uint8_t *at)
{
	if (domain->bytes == CRC_BYTES)
		bytes_put(&at, CRC_BYTES, tuple.guard);
	else
		bytes_put(&at, DIF_BYTES,
			  (uint64_t)tuple.guard << 48 | (uint64_t)tuple.app_tag << 32 |
				  tuple.ref_tag);
}

/* Of `count` blocks, as they lie on the wire. */
static void find_guards(const struct job *job, const struct dif_domain *domain, const uint8_t *data,
			uint32_t count, uint32_t *guards)
{
	struct crc_blocks blocks = { data, job->rules->block_bytes,
				     signature_wire_stride(job->rules), count };
	uint16_t crcs[MAX_RUN_BLOCKS];

	if (domain->guard == GUARD_T10_CRC)
		crc16_t10_each((uint16_t)domain->guard_seed, &blocks, crcs);
	for (size_t i = 0; i < count; i++, data += blocks.stride) {
		if (domain->guard == GUARD_T10_CRC)
			guards[i] = crcs[i];
		else if (domain->guard == GUARD_IP_CHECKSUM)
			guards[i] = be16toh(checksum_of(htobe16((uint16_t)domain->guard_seed), data,
							blocks.length));
		else
			guards[i] = (domain->guard == GUARD_CRC32 ? crc32_ieee : crc32_castagnoli)(
				~domain->guard_seed, data, blocks.length);
	}
}

static uint32_t ref_tag_of(const struct dif_domain *domain, uint64_t block)
{
	return domain->ref_tag + (domain->counts_blocks ? (uint32_t)block : 0);
}

static bool is_escaped(const struct dif_domain *domain, struct tuple tuple)
{
	return domain->escape && tuple.app_tag == UINT16_MAX &&
	       (domain->escape == ESCAPE_BY_APP_TAG || tuple.ref_tag == UINT32_MAX);
}

static COLD void note_error(const struct job *job, const struct dif_domain *domain, uint64_t block,
			    uint32_t field, uint32_t expected, uint32_t actual)
{
	const struct guard *guard = &job->passage.visit->guard;
	struct key_layout *layout = job->layout;
	uint64_t cq = layout->error_cq;

	if (!load_relaxed(&layout->first_error) &&
	    guard_store32(guard, &layout->expected, expected) &&
	    guard_store32(guard, &layout->actual, actual) &&
	    guard_store64(guard, &layout->first_error, block << SIGNATURE_FIELD_BITS | field) && cq)
		container_of(job->passage.visit->session, struct hca, session)
			->report_signature(
				job->passage.visit, job->passage.peer, cq,
				&(struct signature_error){
					(uint32_t)load_relaxed(&job->passage.layout_key->state),
					field, expected, actual, block * job->rules->block_bytes,
					domain == &job->rules->memory,
					domain->bytes == CRC_BYTES });
}

static ALWAYS_INLINE void check_tuple(const struct job *job, const struct dif_domain *domain,
				      uint64_t block, const uint32_t *guard, struct tuple found)
{
	uint32_t checks = is_escaped(domain, found) ? 0 : job->rules->checks;

	if (checks & SOFTHCADV_DIF_GUARD && *guard != found.guard)
		note_error(job, domain, block, SOFTHCADV_DIF_GUARD, *guard, found.guard);
	else if (checks & SOFTHCADV_DIF_APP_TAG &&
		 (found.app_tag ^ domain->app_tag) & domain->app_tag_mask)
		note_error(job, domain, block, SOFTHCADV_DIF_APP_TAG, domain->app_tag,
			   found.app_tag);
	else if (checks & SOFTHCADV_DIF_REF_TAG && domain->checks_ref_tag &&
		 found.ref_tag != ref_tag_of(domain, block))
		note_error(job, domain, block, SOFTHCADV_DIF_REF_TAG, ref_tag_of(domain, block),
			   found.ref_tag);
}

/* Each block's tuple is as far from the last one's as its data is. */
static void verify(const struct job *job, const struct dif_domain *domain, uint64_t block,
		   uint32_t count, const uint8_t *data, const uint8_t *tuples)
{
	size_t stride = signature_wire_stride(job->rules);
	uint32_t guards[MAX_RUN_BLOCKS];

	if (job->rules->checks & SOFTHCADV_DIF_GUARD)
		find_guards(job, domain, data, count, guards);
	for (size_t i = 0; i < count; i++)
		check_tuple(job, domain, block + i, &guards[i],
			    decode(domain, tuples + i * stride));
}

uint32_t signature_common_fields(const struct key_layout *layout)
{
	const struct dif_domain *a = &layout->memory, *b = &layout->wire;

	if (!a->bytes || a->bytes != b->bytes)
		return 0;
	return (a->guard == b->guard && a->guard_seed == b->guard_seed ? SOFTHCADV_DIF_GUARD : 0U) |
	       (a->app_tag == b->app_tag ? SOFTHCADV_DIF_APP_TAG : 0U) |
	       (a->counts_blocks == b->counts_blocks && a->ref_tag == b->ref_tag
			? SOFTHCADV_DIF_REF_TAG
			: 0U);
}

/* Checks what a block comes with, and makes what it goes on with. */
static void convert(const struct job *job, uint64_t block, const uint8_t *data, const uint8_t *in,
		    uint8_t *out)
{
	const struct dif_domain *from =
		job->passage.write ? &job->rules->wire : &job->rules->memory;
	const struct dif_domain *to = job->passage.write ? &job->rules->memory : &job->rules->wire;
	struct tuple tuple = from->bytes ? decode(from, in) : (struct tuple){ 0 };

	if (from->bytes)
		verify(job, from, block, 1, data, in);
	if (!to->bytes)
		return;
	if (!(job->rules->copies & SOFTHCADV_DIF_GUARD))
		find_guards(job, to, data, 1, &tuple.guard);
	if (!(job->rules->copies & SOFTHCADV_DIF_APP_TAG))
		tuple.app_tag = to->app_tag;
	if (!(job->rules->copies & SOFTHCADV_DIF_REF_TAG))
		tuple.ref_tag = ref_tag_of(to, block);
	encode(to, tuple, out);
}

static int pass_memory(const struct job *job, bool write, uint64_t block, uint32_t at,
		       uint32_t length, uint8_t *bytes)
{
	struct passage passage = job->passage;

	passage.write = write;
	return passage.pass_ranges(passage, job->layout->entries, job->count,
				   block * signature_memory_stride(job->rules) + at, length, bytes);
}

static int pass_tuple(const struct job *job, uint64_t block, uint8_t *tuple)
{
	const struct key_layout *rules = job->rules;

	if (!rules->memory.bytes)
		return 0;
	return rules->protection.end ? job->passage.pass_ranges(job->passage, &rules->protection, 1,
								block * DIF_BYTES, DIF_BYTES, tuple)
				     : pass_memory(job, job->passage.write, block,
						   rules->block_bytes, rules->memory.bytes, tuple);
}

/* `bytes` has the wire's form of a block from `at` up to `end`. */
static int read_part(const struct job *job, uint64_t block, uint32_t at, uint32_t end,
		     uint8_t *bytes)
{
	uint8_t whole[SIGNATURE_MAX_BLOCK_BYTES + DIF_BYTES], tuple[DIF_BYTES];
	uint32_t size = job->rules->block_bytes;

	if (end < size || (end == size && job->rules->wire.bytes))
		return pass_memory(job, false, block, at, end - at, bytes);

	uint8_t *data = !at && end == signature_wire_stride(job->rules) ? bytes : whole;
	int ret = pass_memory(job, false, block, 0, size, data);

	if (ret || (ret = pass_tuple(job, block, tuple)))
		return ret;
	convert(job, block, data, tuple, data + size);
	if (data == whole)
		memcpy(bytes, whole + at, end - at);
	return 0;
}

/* A block that came in parts is read back when its last byte has come. */
static int write_part(const struct job *job, uint64_t block, uint32_t at, uint32_t end,
		      uint8_t *bytes)
{
	uint8_t whole[SIGNATURE_MAX_BLOCK_BYTES], tuple[DIF_BYTES];
	uint32_t size = job->rules->block_bytes, stride = signature_wire_stride(job->rules);
	uint32_t data_end = (uint32_t)max_u64(min_u64(end, size), at);
	int ret = pass_memory(job, true, block, at, data_end - at, bytes);
	bool tuple_is_split = end > size && end - data_end < job->rules->wire.bytes;

	if (!ret && tuple_is_split &&
	    !guard_copy(&job->passage.visit->guard, job->layout->tuple + (data_end - size),
			bytes + (data_end - at), end - data_end))
		ret = -EINTR;
	if (ret || end < stride || (at && (ret = pass_memory(job, false, block, 0, size, whole))))
		return ret;
	convert(job, block, at ? whole : bytes,
		tuple_is_split ? job->layout->tuple : bytes + (data_end - at), tuple);
	return pass_tuple(job, block, tuple);
}

/* Whether blocks are the same in memory as on the wire, and so need only be checked. */
static bool passes_unchanged(const struct key_layout *rules)
{
	return !rules->protection.end && rules->copies == SIGNATURE_ALL_FIELDS &&
	       rules->memory.bytes == rules->wire.bytes;
}

static int pass_run(const struct job *job, uint64_t block, uint32_t length, uint8_t *bytes)
{
	const struct key_layout *rules = job->rules;
	int ret = pass_memory(job, job->passage.write, block, 0, length, bytes);

	if (!ret)
		verify(job, job->passage.write ? &rules->wire : &rules->memory, block,
		       length / signature_wire_stride(rules), bytes, bytes + rules->block_bytes);
	return ret;
}

int signature_pass(struct passage passage, struct key_layout *layout, uint32_t count,
		   uint64_t offset, uint32_t length, uint8_t *buffer)
{
	const struct key_layout rules = { .block_bytes = layout->block_bytes,
					  .checks = layout->checks,
					  .copies = layout->copies,
					  .memory = layout->memory,
					  .wire = layout->wire,
					  .protection = layout->protection };
	const struct job job = { passage, layout, count, &rules };
	uint32_t stride = signature_wire_stride(&rules);

	if (passage.atomic || !rules.block_bytes || rules.block_bytes > SIGNATURE_MAX_BLOCK_BYTES ||
	    rules.memory.bytes > DIF_BYTES || rules.wire.bytes > DIF_BYTES)
		return refuse(-EFAULT, "a signature key takes no atomic");
	crc_accelerate();

	uint32_t run_bytes =
		passes_unchanged(&rules)
			? (uint32_t)min_u64(RUN_BYTES / stride + 1, MAX_RUN_BLOCKS) * stride
			: 0;

	while (length) {
		uint32_t at = (uint32_t)(offset % stride),
			 part = (uint32_t)min_u64(length, stride - at);
		int ret;

		if (run_bytes && part == stride) {
			part = (uint32_t)min_u64(length - length % stride, run_bytes);
			ret = pass_run(&job, offset / stride, part, buffer);
		} else {
			ret = (passage.write ? write_part : read_part)(&job, offset / stride, at,
								       at + part, buffer);
		}
		if (ret)
			return ret;
		buffer += part;
		offset += part;
		length -= part;
	}
	return 0;
}

/* NOLINTEND(misc-no-recursion) */
