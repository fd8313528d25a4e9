/* Memory windows of types 1 and 2B. */
#pragma once

#include "hca/mr.h"
#include "util/guard.h"

struct mw {
	struct ibv_mw ibv;
	struct object object;
	struct key_record *record;
	uint32_t first_key;
	struct list mr_node;
	struct claim_key claim_key;
};

/* A bind request. It names its objects by key, since they may be gone when it runs. */
struct mw_bind {
	uint64_t iova, length;
	uint32_t key, region_key, access;
	enum key_kind kind;
};

static inline struct mw *to_mw(struct ibv_mw *mw)
{
	return container_of(mw, struct mw, ibv);
}

/* These two need the adapter lock. */
int mw_create(struct pd *pd, enum ibv_mw_type type, struct mw **result);
int mw_destroy(struct mw *mw);

/* Only the tag of `key` counts. */
struct mw_bind mw_describe_bind(const struct mw *mw, uint32_t key,
				const struct ibv_mw_bind_info *info);

/* Work requests of the queue pair `qp`. Not to be called on a visit. */
enum ibv_wc_status mw_bind(const struct qp_record *qp, const struct mw_bind *bind);
enum ibv_wc_status mw_invalidate(const struct qp_record *qp, uint32_t key);

/* Returns the record if a send to `qp` may invalidate the key, else NULL. */
struct key_record *mw_find_to_invalidate(struct arena *arena, const struct qp_record *qp,
					 uint32_t key);

/* Needs key_lock(). Forgets the region's windows that have been invalidated. */
bool mw_any_bound(struct mr *mr);
