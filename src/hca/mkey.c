#include "hca/mkey.h"

#include "hca/signature.h"
#include "mem/pages.h"
#include "proto/fields.h"

struct registration_request {
	uint64_t iova, length;
	uint32_t key, access;
	uint64_t layout[]; /* a struct key_layout */
};

static size_t layout_bytes(enum layout_kind kind, uint32_t entries)
{
	return sizeof(struct key_layout) +
	       entries * (kind == LAYOUT_RANGES ? sizeof(struct layout_entry) : sizeof(uint64_t));
}

static int init(struct mkey *mkey, struct pd *pd, enum layout_kind kind, uint32_t max_entries)
{
	struct session *session = &pd->object.hca->session;
	int ret = mr_init_empty(&mkey->mr, pd, KEY_INDIRECT);

	if (ret)
		return ret;
	if (!(mkey->layout_offset = heap_alloc(&session->heap, layout_bytes(kind, max_entries)))) {
		mr_fini(&mkey->mr);
		return refuse_memory("the key's layout");
	}
	pages_claim_nothing(&mkey->pages);
	mkey->layout = arena_at(&session->arena, mkey->layout_offset);
	*mkey->layout = (struct key_layout){ (uint8_t)kind,
					     .count = kind == LAYOUT_RANGES ? 0 : max_entries,
					     max_entries };
	return 0;
}

int mkey_init_pages(struct mkey *mkey, struct pd *pd, uint32_t page_count)
{
	return page_count > MAX_KEY_PAGES
		       ? refuse(-EINVAL, "a key has %u pages, and may have up to %u", page_count,
				MAX_KEY_PAGES)
		       : init(mkey, pd, page_count ? LAYOUT_PAGES : LAYOUT_PHYSICAL, page_count);
}

int mkey_init(struct mkey *mkey, struct pd *pd, uint32_t max_entries)
{
	int ret = context_enter(pd->object.context);

	if (ret)
		return ret;
	if (!max_entries || max_entries > session_limits(&pd->object.hca->session)->layout_entries)
		return refuse(-EINVAL, "a key of %u entries is outside 1 to max_mkey_entries, %u",
			      max_entries,
			      session_limits(&pd->object.hca->session)->layout_entries);
	return init(mkey, pd, LAYOUT_RANGES, max_entries);
}

int mkey_fini(struct mkey *mkey)
{
	int ret = mr_fini(&mkey->mr);

	if (ret)
		return ret;
	pages_release(&mkey->pages);
	heap_free(&mkey->mr.object.hca->session.heap, mkey->layout_offset,
		  layout_bytes(mkey->layout->kind, mkey->layout->max_entries));
	return 0;
}

static bool describe_domain(const struct softhcadv_dif *given, struct dif_domain *domain)
{
	bool is_type_3 = given->type == SOFTHCADV_DIF_TYPE_3;

	*domain =
		(struct dif_domain){ given->type ? DIF_BYTES : 0,
				     given->guard == SOFTHCADV_GUARD_IP_CHECKSUM ? GUARD_IP_CHECKSUM
										 : GUARD_T10_CRC,
				     is_type_3 ? ESCAPE_BY_BOTH_TAGS : ESCAPE_BY_APP_TAG,
				     !is_type_3,
				     !is_type_3,
				     given->app_tag,
				     given->app_tag_mask,
				     given->guard_seed,
				     given->ref_tag };
	return (unsigned)given->type <= SOFTHCADV_DIF_TYPE_3 &&
	       (unsigned)given->guard <= SOFTHCADV_GUARD_IP_CHECKSUM;
}

/* Turns `*length` from the bytes in memory to those on the wire. */
static int describe_signature(const struct softhcadv_signature *given, struct key_layout *layout,
			      uint64_t *length)
{
	const struct ibv_sge *apart = &given->protection;

	layout->block_bytes = given->block_size;
	layout->checks = given->check;
	layout->protection = (struct layout_entry){ apart->length, apart->addr, apart->lkey };
	if (given->block_size != 512 && given->block_size != 4096)
		return refuse(-EINVAL, "a signature's block_size is %u, not 512 or 4096",
			      given->block_size);
	if (!describe_domain(&given->memory, &layout->memory) ||
	    !describe_domain(&given->wire, &layout->wire) || given->check & ~SIGNATURE_ALL_FIELDS)
		return refuse(-EINVAL, "a signature has an unknown type, guard or field to check");

	layout->copies = signature_common_fields(layout);
	uint32_t stride = signature_memory_stride(layout);
	uint64_t blocks = *length / stride;

	if (*length % stride)
		return refuse(-EINVAL, "a signature's %" PRIu64 " bytes are not whole blocks of %u",
			      *length, stride);
	if (apart->length &&
	    (!layout->memory.bytes || !apart->lkey || apart->length < blocks * DIF_BYTES))
		return refuse(-EINVAL,
			      "a signature's protection SGE needs a type for memory, a key, and 8 "
			      "bytes for each of %" PRIu64 " blocks",
			      blocks);
	*length = blocks * signature_wire_stride(layout);
	return 0;
}

int mkey_describe(struct mkey *mkey, const struct softhcadv_reg *reg, bool has_keys,
		  const struct softhcadv_signature *signature, struct registration_request **result)
{
	int ret = object_check_own(&mkey->mr.object);

	if (ret || (ret = mr_check_access(reg->access)))
		return ret;
	if (reg->key >> KEY_TAG_BITS != mkey->mr.key >> KEY_TAG_BITS)
		return refuse(-EINVAL, "key %#x differs from its mkey's, %#x, above the low byte",
			      reg->key, mkey->mr.key);
	if (!reg->num_sge || reg->num_sge > mkey->layout->max_entries)
		return refuse(-EINVAL, "a registration has %u SGEs, and its key takes 1 to %u",
			      reg->num_sge, mkey->layout->max_entries);

	struct registration_request *request =
		calloc(1, sizeof(*request) + layout_bytes(LAYOUT_RANGES, reg->num_sge));

	if (!request)
		return refuse_memory("a registration");

	struct key_layout *layout = (struct key_layout *)request->layout;

	*request =
		(struct registration_request){ reg->access & IBV_ACCESS_ZERO_BASED ? 0 : reg->iova,
					       0, reg->key, reg->access };
	layout->max_entries = mkey->layout->max_entries;
	for (const struct ibv_sge *sge = reg->sg_list; !ret && sge < reg->sg_list + reg->num_sge;
	     sge++) {
		request->length += sge->length;
		if (sge->length)
			layout->entries[layout->count++] =
				(struct layout_entry){ request->length, sge->addr,
						       has_keys ? sge->lkey : 0 };
		if (sge->length && has_keys && !sge->lkey)
			ret = refuse(-EINVAL, "an SGE of an indirect key has no lkey");
	}
	if (ret || (signature && (ret = describe_signature(signature, layout, &request->length)))) {
		free(request);
		return ret;
	}
	*result = request;
	return 0;
}

/* A range that has all of the layout's that name no key. */
static struct range plain_memory_of(const struct key_layout *layout)
{
	struct range hull = { 0 };
	uint64_t start = 0;

	for (const struct layout_entry *entry = layout->entries;
	     entry < layout->entries + layout->count; start = entry++->end)
		if (!entry->key)
			hull = range_hull(hull,
					  (struct range){ entry->address,
							  entry->address + entry->end - start });
	return hull;
}

static enum ibv_wc_status register_locked(struct hca *hca, const struct qp_record *qp,
					  const struct registration_request *request)
{
	const struct key_layout *layout = (const struct key_layout *)request->layout;
	struct mr *mr = key_owner(hca, request->key, KEY_INDIRECT);
	struct mkey *mkey = mr ? mkey_of(mr) : NULL;

	if (!mr || !mkey->layout || mr->record->pd != qp->pd ||
	    layout->max_entries != mkey->layout->max_entries)
		return refuse(IBV_WC_MW_BIND_ERR, "registration: %#x is no mkey of PD %u",
			      request->key, qp->pd);
	if (key_is_open(load_acquire(&mr->record->state)))
		return refuse(IBV_WC_MW_BIND_ERR,
			      "registration: mkey %#x must be invalidated first", request->key);
	/* A peer's invalidation has not waited for the others. */
	if (mkey->needs_quiescence)
		visit_quiesce(&hca->session);
	mkey->needs_quiescence = true;
	memcpy(mkey->layout, layout, layout_bytes(LAYOUT_RANGES, layout->count));
	mr->record->iova = request->iova;
	mr->record->length = request->length;
	mr->record->address = mkey->layout_offset;
	mr->record->access = request->access | ACCESS_AS_LKEY;
	claims_drop_key(&mr->claim_key);
	pages_watch(&mkey->pages, plain_memory_of(layout));
	claims_open_key(&mkey->pages, &mr->claim_key, mr->record, request->key);
	return IBV_WC_SUCCESS;
}

enum ibv_wc_status mkey_register(struct hca *hca, const struct qp_record *qp,
				 const struct registration_request *request)
{
	scoped_mutex(&hca->key_mutex);
	return register_locked(hca, qp, request);
}

int mkey_change(struct mkey *mkey, const struct mkey_change *change)
{
	struct key_record *record = mkey->mr.record;
	struct key_layout *layout = mkey->layout;
	uint32_t key = (uint32_t)load_relaxed(&record->state);

	if (change->first_page + change->count > layout->max_entries)
		return refuse(-EINVAL, "mkey %#x has room for %u entries, not %" PRIu64, key,
			      layout->max_entries, change->first_page + change->count);
	mkey_invalidate(mkey, change->key);
	for (uint32_t i = 0; change->pages && i < change->count; i++)
		layout_pages(layout)[change->first_page + i] =
			field_get64(change->pages + i * sizeof(uint64_t), FIELD(0, 64));
	layout->log_page_size = change->log_page_size ?: layout->log_page_size;
	layout->outlasts_peers = change->outlasts_peers;
	if (change->pd)
		mr_move(&mkey->mr, change->pd);
	if (change->entries) {
		memcpy(layout->entries, change->entries, change->count * sizeof(*change->entries));
		layout->count = change->count;
		layout->period = change->period;
	}
	if (change->signature) {
		layout->block_bytes = change->signature->block_bytes;
		layout->checks = change->signature->checks;
		layout->copies = change->signature->copies;
		layout->memory = change->signature->memory;
		layout->wire = change->signature->wire;
	}
	layout->error_cq = change->error_cq;
	store_relaxed(&layout->first_error, 0);
	record->iova = change->iova;
	record->length = change->length;
	if (layout->block_bytes)
		record->length = change->length / signature_memory_stride(layout) *
				 signature_wire_stride(layout);
	record->address = mkey->layout_offset;
	record->access = change->access | ACCESS_AS_LKEY;
	if (!change->is_free) {
		mkey->needs_quiescence = true;
		claims_drop_key(&mkey->mr.claim_key);
		claims_open_key(&mkey->pages, &mkey->mr.claim_key, record, change->key);
	}
	return 0;
}

void mkey_invalidate(struct mkey *mkey, uint32_t key)
{
	store_release(&mkey->mr.record->state, key_state(key, KEY_FREE));
	if (mkey->needs_quiescence)
		visit_quiesce(&mkey->mr.object.hca->session);
	mkey->needs_quiescence = false;
}

int mkey_take_error(struct mkey *mkey, struct softhcadv_signature_error *error)
{
	struct key_layout *layout = mkey->layout;
	int ret = object_check_own(&mkey->mr.object);

	if (ret)
		return ret;

	uint64_t first = load_acquire(&layout->first_error);

	*error = (struct softhcadv_signature_error){ 0 };
	if (!first)
		return 0;
	*error = (struct softhcadv_signature_error){ first & SIGNATURE_ALL_FIELDS, layout->expected,
						     layout->actual,
						     (first >> SIGNATURE_FIELD_BITS) *
							     layout->block_bytes };
	store_release(&layout->first_error, 0);
	return 0;
}
