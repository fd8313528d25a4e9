/* Memory windows of types 1 and 2B. */
#pragma once

#include "hca/mr.h"

struct mw {
	struct object object;
	struct pd *pd;
	uint32_t first_key;
	enum key_kind kind;
	struct binding binding;
};

/* A bind request. It names its objects by key, since they may be gone when it runs. */
struct mw_bind {
	uint64_t iova, length;
	uint32_t key, region_key, access;
	enum key_kind kind;
};

/* These two need the adapter lock. */
int mw_init(struct mw *mw, struct pd *pd, enum ibv_mw_type type);
void mw_fini(struct mw *mw);

/*
 * Completes a request of which the range, the rights and the region's key are set. Only the tag of
 * `key` counts.
 */
void mw_describe_bind(const struct mw *mw, uint32_t key, struct mw_bind *bind);

/* Work requests of the queue pair `qp`. Not to be called on a visit. */
enum ibv_wc_status mw_bind(struct hca *hca, const struct qp_record *qp, const struct mw_bind *bind);
enum ibv_wc_status mw_invalidate(struct hca *hca, const struct qp_record *qp, uint32_t key);

/* Returns the record if a send to `qp` may invalidate the key, else NULL. */
struct key_record *mw_find_to_invalidate(struct arena *arena, const struct qp_record *qp,
					 uint32_t key);
