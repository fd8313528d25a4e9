/* What <softhca/dv.h> calls. */
#include "core/mkey.h"
#include "core/qp.h"
#include "preload/verbs.h"

_Static_assert(offsetof(struct context, extensions) ==
		       offsetof(struct context, verbs.context) + sizeof(struct ibv_context),
	       "the header finds the table right behind the context");

static struct mkey *to_mkey(struct softhcadv_mkey *mkey)
{
	return container_of(mkey, struct mkey, dv);
}

static void query(struct softhcadv_caps *caps, size_t size)
{
	struct softhcadv_caps own = { LOCKED(adapter_start()) ? 0
							      : adapter_limits()->layout_entries };

	memset(caps, 0, size);
	memcpy(caps, &own, min_u64(size, sizeof(own)));
}

static struct softhcadv_mkey *create_mkey(struct ibv_pd *pd, uint32_t max_entries)
{
	struct mkey *mkey = NULL;
	int ret = LOCKED(mkey_create(to_pd(pd), max_entries, &mkey));

	return as_object(ret, mkey);
}

static int destroy_mkey(struct softhcadv_mkey *mkey)
{
	return as_errno(LOCKED(mr_destroy(to_mkey(mkey)->mr)));
}

static void wr_reg(struct ibv_qp_ex *ex, struct softhcadv_mkey *mkey,
		   const struct softhcadv_reg *reg, bool has_keys,
		   const struct softhcadv_signature *signature)
{
	struct request *request = verbs_wr_add(ex, WR_REGISTER, 0);
	struct sq *sq = &to_qp(&ex->qp_base)->sq;
	struct registration_request *described;

	if (!request ||
	    (sq->batch_error = mkey_describe(to_mkey(mkey), reg, has_keys, signature, &described)))
		return;
	request->extra = described;
	request->flags |= REQUEST_HAS_EXTRA;
}

static int check_mkey(struct softhcadv_mkey *mkey, struct softhcadv_signature_error *error)
{
	return as_errno(mkey_take_error(to_mkey(mkey), error));
}

static int block_loopback(struct ibv_qp *qp, bool blocks)
{
	return as_errno(LOCKED(qp_block_loopback(to_qp(qp), blocks)));
}

const struct softhcadv_ops verbs_extensions = { sizeof(verbs_extensions),
						query,
						create_mkey,
						destroy_mkey,
						wr_reg,
						check_mkey,
						block_loopback };
