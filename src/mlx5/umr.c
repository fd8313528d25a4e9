#include "mlx5/umr.h"

#include "hca/indirect.h"
#include "hca/mw.h"
#include "mlx5/bsf.h"
#include "mlx5/guest.h"
#include <stdlib.h>

#define UMR_CONTROL_BYTES 48
enum {
	UMR_INLINE = FIELD(0x0, 1),
	UMR_CHECKS_USE = FIELD(0x1, 1),
	UMR_CHECKS_FREE = FIELD(0x2, 1),
	UMR_HAS_OFFSET = FIELD(0x3, 1),
	UMR_LIST_SEGMENTS = FIELD(0x20, 16),
	UMR_BSF_SEGMENTS = FIELD(0x30, 16),
	UMR_MASK = FIELD(0x40, 64),
	UMR_OFFSET_15_0 = UMR_BSF_SEGMENTS,
	UMR_OFFSET_47_16 = FIELD(0x80, 32),
};

/* What a UMR changes. The adapter has no use for the last three. */
enum {
	SETS_LENGTH = 1 << 0,
	SETS_START = 1 << 6,
	SETS_BSF = 1 << 12,
	SETS_TAG = 1 << 13,
	SETS_LOCAL_WRITE = 1 << 18,
	SETS_REMOTE_READ = 1 << 19,
	SETS_REMOTE_WRITE = 1 << 20,
	SETS_ATOMIC = 1 << 21,
	SETS_FREE = 1 << 29,
	SETS_ERROR_COUNT = 1 << 9,
	SETS_QPN = 1 << 14,
	SETS_LOCAL_READ = 1 << 17,
	KNOWN_MASK = SETS_LENGTH | SETS_START | SETS_BSF | SETS_TAG | SETS_LOCAL_WRITE |
		     SETS_REMOTE_READ | SETS_REMOTE_WRITE | SETS_ATOMIC | SETS_FREE |
		     SETS_ERROR_COUNT | SETS_QPN | SETS_LOCAL_READ,
};

/* Only a guest's kernel may give these. */
enum {
	SETS_PAGE_SIZE = 1 << 1,
	SETS_PD = 1 << 7,
	SETS_REMOTE_INVALIDATION = 1 << 8,
	SETS_SMALL_FENCE = 1 << 23,
	GUESTS_MASK =
		KNOWN_MASK | SETS_PAGE_SIZE | SETS_PD | SETS_REMOTE_INVALIDATION | SETS_SMALL_FENCE,
};

/* An entry of a list, the head of a repeated block, and an entry of that. */
enum {
	KLM_BYTES = FIELD(0x0, 32),
	KLM_KEY = FIELD(0x20, 32),
	KLM_ADDRESS = FIELD(0x40, 64),
	REPEAT_ENTRIES = FIELD(0x70, 16),
	REPEATED_STRIDE = FIELD(0x0, 16),
	REPEATED_BYTES = FIELD(0x10, 16),
};
#define KEY_REPEATS 0x400
#define TAG_MASK ((1U << KEY_TAG_BITS) - 1)

struct umr {
	uint32_t key;
	uint64_t mask;
	const uint8_t *control, *context, *list, *bsf;
	uint32_t count;
	uint64_t offset;  /* of the list in the key, in segments */
	uint8_t *fetched; /* a list that was not in the WQE */
};

uint32_t umr_read_access(const uint8_t *context)
{
	return field_get(context, MKC_LW) * IBV_ACCESS_LOCAL_WRITE |
	       field_get(context, MKC_RR) * IBV_ACCESS_REMOTE_READ |
	       field_get(context, MKC_RW) * IBV_ACCESS_REMOTE_WRITE |
	       field_get(context, MKC_A) * IBV_ACCESS_REMOTE_ATOMIC;
}

bool umr_read_layout(const struct fw_mkey *mkey, const uint8_t *list, uint32_t count,
		     struct layout_entry *entries, struct mkey_change *change)
{
	bool repeats = count && !mkey->entity_bytes && field_get(list, KLM_KEY) == KEY_REPEATS;
	uint64_t end = 0;

	if (repeats && field_get(list, REPEAT_ENTRIES) >= count)
		return refuse(false, "the repeat block's num_ent is %u, and %u entries follow it",
			      field_get(list, REPEAT_ENTRIES), count - 1);
	count = repeats ? field_get(list, REPEAT_ENTRIES) : count;
	change->entries = entries;
	change->count = 0;
	for (uint32_t i = 0; i < count; i++) {
		const uint8_t *at = list + (size_t)(i + repeats) * SEGMENT_BYTES;
		uint32_t key = field_get(at, KLM_KEY);
		uint32_t length =
			repeats ? field_get(at, REPEATED_BYTES) : field_get(at, KLM_BYTES);

		if (mkey->entity_bytes && key)
			length = mkey->entity_bytes;
		if (length && !key)
			return refuse(false, "entry %u of the key's layout has an mkey of 0", i);
		if (length)
			entries[change->count++] = (struct layout_entry){
				end += length, field_get64(at, KLM_ADDRESS), key,
				repeats ? field_get(at, REPEATED_STRIDE) : 0
			};
	}
	change->period = repeats ? end : 0;
	return true;
}

bool umr_read_page_size(const uint8_t *context, struct mkey_change *change)
{
	change->log_page_size = (uint8_t)field_get(context, MKC_LOG_ENTITY_SIZE);
	return (change->log_page_size >= LOG_GUEST_PAGE && change->log_page_size < 64) ||
	       refuse(false, "mkc.log_page_size is %u, below %u", change->log_page_size,
		      LOG_GUEST_PAGE);
}

struct fw_mkey *umr_find_mkey(struct hca *hca, uint32_t key)
{
	struct mr *mr = key_owner(hca, key, KEY_INDIRECT);

	/* The keys of a guest's rings are hidden. */
	return mr && mr->key >> KEY_TAG_BITS == key >> KEY_TAG_BITS && mkey_of(mr)->layout &&
			       !mr->object.is_hidden
		       ? container_of(mkey_of(mr), struct fw_mkey, mkey)
		       : NULL;
}

static bool fetch_list(const struct fw_qp *own, struct segments *segments, struct umr *umr)
{
	const struct qp *qp = own->qp;
	const uint8_t *at = segments_take(segments, SEGMENT_BYTES, "pointer to its list");

	struct span span;

	if (!at)
		return false;

	struct ibv_sge buffer = segment_buffer(at);
	const struct fw_mkey *any =
		own->changes_any_key ? umr_find_mkey(qp->object.hca, buffer.lkey) : NULL;
	struct key_use use = request_key_use(any ? any->mkey.mr.record->pd : qp->record->pd, false);

	umr->count = (uint32_t)min_u64(umr->count, buffer.length / SEGMENT_BYTES);
	buffer.length = umr->count * SEGMENT_BYTES;

	enum key_verdict verdict = key_resolve(&qp->session->arena, use, buffer, &span);

	if (verdict) {
		key_explain(&qp->session->arena, verdict, use, buffer, "the list's lkey");
		return false;
	}
	return ((umr->list = umr->fetched = malloc(buffer.length + 1)) ||
		refuse(false, "there is no memory for a list of pages")) &&
	       !indirect_pass_own(qp->session, span, umr->fetched, false, NULL);
}

/* Its count is of whole basic blocks, and an inline list may end sooner. */
static bool take_pages(const struct fw_qp *qp, struct segments *segments, struct umr *umr)
{
	if (field_get(umr->control, UMR_HAS_OFFSET))
		umr->offset = field_get64(umr->control, UMR_OFFSET_47_16) << 16 |
			      field_get(umr->control, UMR_OFFSET_15_0);
	if (umr->count && !field_get(umr->control, UMR_INLINE))
		return fetch_list(qp, segments, umr);
	umr->count = (uint32_t)min_u64(umr->count,
				       (segments->wqe->length - segments->used) / SEGMENT_BYTES);
	umr->list = segments->wqe->bytes + segments->used;
	return true;
}

static bool take_umr(const struct fw_qp *qp, struct segments *segments, struct umr *umr)
{
	uint64_t known = qp->object.firmware->guest ? GUESTS_MASK : KNOWN_MASK;

	*umr = (struct umr){ be32toh(segments->wqe->control.immediate) };
	if (!(umr->control = segments_take(segments, UMR_CONTROL_BYTES, "UMR control segment")) ||
	    !(umr->context = segments_take(segments, MKC_BYTES, "mkey context")))
		return false;

	uint32_t bsf_bytes = field_get(umr->control, UMR_BSF_SEGMENTS) * SEGMENT_BYTES;

	umr->mask = field_get64(umr->control, UMR_MASK);
	umr->count = field_get(umr->control, UMR_LIST_SEGMENTS);
	if (umr->mask & ~known)
		return refuse(false,
			      "umr.mkey_mask has bits %#" PRIx64 ", which the device cannot change",
			      umr->mask & ~known);
	if (qp->object.firmware->guest)
		return take_pages(qp, segments, umr);
	if ((umr->count || bsf_bytes) && !field_get(umr->control, UMR_INLINE))
		return refuse(
			false,
			"umr.flags lacks INLINE, and the device takes a layout only from the WQE");
	if (bsf_bytes && (field_get(umr->control, UMR_HAS_OFFSET) || bsf_bytes != BSF_BYTES))
		return refuse(false,
			      "umr.translation_offset or umr.bsf_octowords is %u; only a BSF of %u "
			      "is known",
			      bsf_bytes / SEGMENT_BYTES, BSF_BYTES / SEGMENT_BYTES);
	return (umr->list = segments_take(segments, (uint64_t)umr->count * SEGMENT_BYTES,
					  "layout with its umr.klm_octowords")) &&
	       (!bsf_bytes || (umr->bsf = segments_take(segments, bsf_bytes, "BSF")));
}

static bool frees(const struct umr *umr)
{
	return umr->mask & SETS_FREE && field_get(umr->context, MKC_FREE);
}

static uint32_t next_key(const struct umr *umr, uint32_t key)
{
	return umr->mask & SETS_TAG ? (key & ~TAG_MASK) | field_get(umr->context, MKC_MKEY_7_0)
				    : key;
}

static enum ibv_wc_status bind_window(const struct qp *qp, const struct umr *umr,
				      enum key_kind kind)
{
	struct mw_bind bind = { .key = next_key(umr, umr->key), .kind = kind };

	if (!frees(umr)) {
		if (!umr->count)
			return refuse(IBV_WC_MW_BIND_ERR,
				      "umr.klm_octowords is 0, and a window is bound to one entry");
		bind.iova = field_get64(umr->list, KLM_ADDRESS);
		bind.length = field_get64(umr->context, MKC_LEN);
		bind.region_key = field_get(umr->list, KLM_KEY);
		bind.access = umr_read_access(umr->context) & REMOTE_ACCESS;

		uint64_t start = field_get64(umr->context, MKC_START_ADDR);

		if (start && start != bind.iova)
			return refuse(IBV_WC_MW_BIND_ERR,
				      "mkc.start_addr is %#" PRIx64
				      ", and a window starts at 0 or at its entry's address",
				      start);
		bind.access |= start == bind.iova ? 0 : IBV_ACCESS_ZERO_BASED;
	}
	if (!request_is_offered(qp->session, IBV_WR_BIND_MW, qp->type))
		return malformed("type %s cannot bind a window", qp_type_name(qp->type));
	return mw_bind(qp->object.hca, qp->record, &bind);
}

static uint32_t next_access(const struct umr *umr, uint32_t access)
{
	uint32_t changed = (umr->mask & SETS_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0U) |
			   (umr->mask & SETS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0U) |
			   (umr->mask & SETS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0U) |
			   (umr->mask & SETS_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0U);

	return (access & ~changed) | (umr_read_access(umr->context) & changed);
}

static bool read_for_guest(const struct fw_qp *qp, const struct umr *umr,
			   const struct fw_mkey *mkey, struct mkey_change *change)
{
	const struct key_layout *layout = mkey->mkey.layout;
	uint32_t number = field_get(umr->context, MKC_PD);
	struct fw_object *pd = fw_at(qp->object.firmware, FW_PD, number);

	change->pages = umr->list;
	change->first_page = 2 * umr->offset;
	change->count = 2 * umr->count;

	/* The list's padding may be more than the key has room for. */
	if (change->first_page < layout->max_entries &&
	    change->first_page + change->count <
		    layout->max_entries + BASIC_BLOCK_BYTES / sizeof(uint64_t))
		change->count =
			(uint32_t)min_u64(change->count, layout->max_entries - change->first_page);
	change->outlasts_peers = umr->mask & SETS_REMOTE_INVALIDATION
					 ? !field_get(umr->context, MKC_EN_RINVAL)
					 : layout->outlasts_peers;
	if (umr->mask & SETS_PD && !(pd && qp->changes_any_key))
		return refuse(false, "mkc.pd is %#x, which is no PD, or the QP is not one for UMRs",
			      number);
	if (umr->mask & SETS_PD)
		change->pd = container_of(pd->core, struct pd, object);
	return !(umr->mask & SETS_PAGE_SIZE) || umr_read_page_size(umr->context, change);
}

static enum ibv_wc_status change_mkey(struct fw_qp *qp, const struct umr *umr, struct fw_mkey *mkey)
{
	const struct key_record *record = mkey->mkey.mr.record;
	uint64_t state = load_acquire(&record->state);
	struct layout_entry entries[MAX_WQE_BYTES / SEGMENT_BYTES];
	struct key_layout signature = { 0 };
	struct mkey_change change = {
		next_key(umr, (uint32_t)state),
		next_access(umr, mkey->access),
		umr->mask & SETS_START ? field_get64(umr->context, MKC_START_ADDR) : mkey->iova,
		umr->mask & SETS_LENGTH ? field_get64(umr->context, MKC_LEN) : mkey->length,
		umr->mask & SETS_FREE ? frees(umr) : !key_is_open(state),
		.signature =
			umr->bsf || (umr->mask & SETS_BSF && !field_get(umr->context, MKC_BSF_EN))
				? &signature
				: NULL
	};

	if ((record->pd != qp->qp->record->pd && !qp->changes_any_key) || !mkey->takes_umr)
		return refuse(IBV_WC_MW_BIND_ERR,
			      "mkey %#x is of another PD, or was made without mkc.umr_en",
			      umr->key);
	if (field_get(umr->control, UMR_CHECKS_FREE) && key_is_open(state))
		return refuse(IBV_WC_MW_BIND_ERR,
			      "umr.flags has CHECK_FREE, and mkey %#x is in use", umr->key);
	if (field_get(umr->control, UMR_CHECKS_USE) && !key_is_open(state))
		return refuse(IBV_WC_MW_BIND_ERR,
			      "umr.flags has CHECK_NOT_FREE, and mkey %#x is free", umr->key);
	if (umr->bsf && !mkey->takes_signature)
		return refuse(IBV_WC_MW_BIND_ERR, "mkey %#x was made without mkc.bsf_en", umr->key);
	if (qp->object.firmware->guest
		    ? !read_for_guest(qp, umr, mkey, &change)
		    : (umr->count &&
		       !umr_read_layout(mkey, umr->list, umr->count, entries, &change)) ||
			      (umr->bsf && !bsf_read(umr->bsf, &signature)))
		return refuse_as(IBV_WC_LOC_QP_OP_ERR);
	change.error_cq = mkey->takes_signature ? qp->qp->send_cq->record_offset : 0;
	if (mkey_change(&mkey->mkey, &change))
		return refuse_as(IBV_WC_MW_BIND_ERR);
	mkey->access = change.access;
	mkey->iova = change.iova;
	mkey->length = change.length;
	mkey->has_drained = false;
	list_remove(&mkey->node);
	if (mkey->takes_signature)
		list_append(&qp->signature_keys, &mkey->node);
	return IBV_WC_SUCCESS;
}

static enum ibv_wc_status perform(struct fw_qp *qp, const struct umr *umr)
{
	struct hca *hca = qp->qp->object.hca;
	const struct key_record *record = key_locate(&hca->session.arena, umr->key);
	enum key_kind kind = record ? record->kind : KEY_REGION;

	/* That is how an invalidation is written, which leaves all else as it is. */
	if (frees(umr) && !umr->count && !umr->bsf && !qp->changes_any_key &&
	    (kind != KEY_WINDOW_1 || umr->mask & SETS_QPN))
		return mw_invalidate(hca, qp->qp->record, umr->key);
	if (kind == KEY_WINDOW_1 || kind == KEY_WINDOW_2)
		return bind_window(qp->qp, umr, umr->mask & SETS_QPN ? KEY_WINDOW_2 : KEY_WINDOW_1);
	scoped_mutex(&hca->key_mutex);

	struct fw_mkey *mkey = umr_find_mkey(hca, umr->key);

	if (!mkey)
		return refuse(IBV_WC_MW_BIND_ERR,
			      "ctrl.imm is %#x, which is neither a window nor an indirect mkey",
			      umr->key);
	return change_mkey(qp, umr, mkey);
}

enum ibv_wc_status umr_perform(struct fw_qp *qp, struct segments *segments)
{
	struct umr umr;
	enum ibv_wc_status status = refuse_as(IBV_WC_LOC_QP_OP_ERR);

	if (take_umr(qp, segments, &umr))
		status = perform(qp, &umr);

	free(umr.fetched);
	return status;
}

bool umr_take_signature_errors(struct fw_qp *qp)
{
	bool has_any = false;

	scoped_mutex(&qp->qp->object.hca->key_mutex);
	list_for_each(struct fw_mkey, mkey, &qp->signature_keys, node) {
		if (!mkey->has_drained && load_acquire(&mkey->mkey.layout->first_error))
			has_any = mkey->has_drained = true;
	}
	return has_any;
}

void umr_forget_qp(struct fw_qp *qp)
{
	struct hca *hca = qp->object.firmware->hca;
	bool has_any = false;

	key_lock(hca);
	list_for_each(struct fw_mkey, mkey, &qp->signature_keys, node) {
		mkey->mkey.layout->error_cq = 0;
		list_remove(&mkey->node);
		has_any = true;
	}
	key_unlock(hca);
	if (has_any)
		visit_quiesce(&hca->session);
}
