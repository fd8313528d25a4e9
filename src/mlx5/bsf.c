#include "mlx5/bsf.h"

#include "proto/fields.h"

#include <softhca/dv.h>

enum {
	BSF_SAME_BLOCKS = FIELD(0x3, 1),
	BSF_CHECKED_BYTES = FIELD(0x8, 8),
	BSF_WIRE_BLOCK = FIELD(0x10, 8),
	BSF_MEMORY_BLOCK = FIELD(0x18, 8)
};
/* With the same blocks on both sides, the wire's size gives way to this. */
#define BSF_COPIED_BYTES BSF_WIRE_BLOCK

/* Where each side has its format, and its T10-DIF. */
enum { WIRE_FORMAT_AT = 8, MEMORY_FORMAT_AT = 12, WIRE_DIF_AT = 32, MEMORY_DIF_AT = 48 };
enum { FORMAT_CRC32 = 0x20, FORMAT_CRC32C = 0x40, FORMAT_KIND = 0xf0, FORMAT_SEED_IS_ZERO = 0x01 };

enum {
	DIF_VALID = FIELD(0x0, 1),
	DIF_APP_TAG = FIELD(0x10, 16),
	DIF_REF_TAG = FIELD(0x20, 32),
	DIF_GUARD = FIELD(0x40, 8),
	DIF_SEED_IS_ONES = FIELD(0x4c, 1),
	DIF_COUNTS_BLOCKS = FIELD(0x69, 1),
	DIF_ESCAPE = FIELD(0x6e, 2),
	DIF_APP_TAG_MASK = FIELD(0x70, 16),
};
enum { DIF_GUARD_CRC = 1, DIF_GUARD_CHECKSUM = 2 };

static bool read_side(const uint8_t *bsf, bool is_wire, struct dif_domain *domain)
{
	const uint8_t *dif = bsf + (is_wire ? WIRE_DIF_AT : MEMORY_DIF_AT);
	uint8_t format = bsf[is_wire ? WIRE_FORMAT_AT : MEMORY_FORMAT_AT],
		kind = format & FORMAT_KIND;
	uint32_t checked = field_get(bsf, BSF_CHECKED_BYTES), guard = field_get(dif, DIF_GUARD);

	if (field_get(dif, DIF_VALID)) {
		*domain = (struct dif_domain){
			DIF_BYTES,
			guard == DIF_GUARD_CRC ? GUARD_T10_CRC : GUARD_IP_CHECKSUM,
			(uint8_t)min_u64(field_get(dif, DIF_ESCAPE), ESCAPE_BY_BOTH_TAGS),
			field_get(dif, DIF_COUNTS_BLOCKS),
			true,
			(uint16_t)field_get(dif, DIF_APP_TAG),
			(uint16_t)(field_get(dif, DIF_APP_TAG_MASK) &
				   ((checked & 0x20 ? 0xff00U : 0) | (checked & 0x10 ? 0xffU : 0))),
			field_get(dif, DIF_SEED_IS_ONES) ? UINT16_MAX : 0,
			field_get(dif, DIF_REF_TAG)
		};
		return guard == DIF_GUARD_CRC || guard == DIF_GUARD_CHECKSUM ||
		       refuse(false, "bsf.%s_inl.sig_type is %u, not 1 or 2", is_wire ? "w" : "m",
			      guard);
	}
	if (format)
		*domain = (struct dif_domain){
			CRC_BYTES, kind == FORMAT_CRC32 ? GUARD_CRC32 : GUARD_CRC32C,
			.guard_seed = format & FORMAT_SEED_IS_ZERO ? 0 : UINT32_MAX
		};
	return !format || kind == FORMAT_CRC32 || kind == FORMAT_CRC32C ||
	       refuse(false, "bsf.%s_bfs_psv has format %#x, and the device has CRC32 and CRC32C",
		      is_wire ? "w" : "m", format);
}

/* A mask has a bit for each byte of a block's signature, from the top. */
static uint32_t fields_of(uint32_t bytes, const struct key_layout *layout)
{
	if (layout->memory.bytes != DIF_BYTES && layout->wire.bytes != DIF_BYTES)
		return bytes & 0xf0 ? SOFTHCADV_DIF_GUARD : 0;
	return (bytes & 0xc0 ? SOFTHCADV_DIF_GUARD : 0U) |
	       (bytes & 0x30 ? SOFTHCADV_DIF_APP_TAG : 0U) |
	       (bytes & 0x0f ? SOFTHCADV_DIF_REF_TAG : 0U);
}

bool bsf_read(const uint8_t *bsf, struct key_layout *layout)
{
	static const uint16_t block_bytes[] = { 0, 512, 520, 4096, 4160, 0, 4048 };
	bool are_same = field_get(bsf, BSF_SAME_BLOCKS);

	if (!read_side(bsf, false, &layout->memory) || !read_side(bsf, true, &layout->wire))
		return false;
	if (!layout->memory.bytes && !layout->wire.bytes)
		return true;

	uint32_t selector =
		field_get(bsf, layout->memory.bytes ? BSF_MEMORY_BLOCK : BSF_WIRE_BLOCK);

	if (selector >= ARRAY_SIZE(block_bytes) || !block_bytes[selector])
		return refuse(false, "bsf.bs_selector is %u, which is no block size", selector);
	if (layout->wire.bytes && !are_same && field_get(bsf, BSF_WIRE_BLOCK) != selector)
		return refuse(false, "the BSF has one block size for memory and another for the "
				     "wire, and the device needs them equal");
	layout->block_bytes = block_bytes[selector];
	layout->checks = fields_of(field_get(bsf, BSF_CHECKED_BYTES), layout);
	layout->copies = are_same && layout->memory.bytes == layout->wire.bytes
				 ? fields_of(field_get(bsf, BSF_COPIED_BYTES), layout)
				 : 0;
	return true;
}
