/* Indirect keys, which work requests fill. They count as regions. */
#pragma once

#include "hca/mr.h"

#include <softhca/dv.h>

struct mkey {
	struct mr mr; /* of the kind KEY_INDIRECT */
	struct key_layout *layout;
	uint64_t layout_offset;
	struct claim pages;    /* of the ranges that name no key */
	bool needs_quiescence; /* a visitor may still be using the layout */
};

/* A registration request. It names its key, since the object may be gone when it runs. */
struct registration_request;

static inline struct mkey *mkey_of(struct mr *mr)
{
	return container_of(mr, struct mkey, mr);
}

#define MAX_KEY_PAGES (1U << 21)

/* These three need the adapter lock. */
int mkey_init(struct mkey *mkey, struct pd *pd, uint32_t max_entries);

/* For a guest. With no page, the key's addresses are physical ones. */
int mkey_init_pages(struct mkey *mkey, struct pd *pd, uint32_t page_count);
int mkey_fini(struct mkey *mkey);

/* Checks and copies what the program gave. free() destroys the result. */
int mkey_describe(struct mkey *mkey, const struct softhcadv_reg *reg, bool has_keys,
		  const struct softhcadv_signature *signature,
		  struct registration_request **result);

/* Not to be called on a visit. */
enum ibv_wc_status mkey_register(struct hca *hca, const struct qp_record *qp,
				 const struct registration_request *request);

/* A change to a key, which may be valid. Each of its entries names a key. */
struct mkey_change {
	uint32_t key, access;
	uint64_t iova, length; /* in memory, so with any signatures that are there */
	bool is_free;	       /* afterwards */
	uint64_t error_cq;
	/* What is NULL stays as it is. */
	const struct layout_entry *entries;
	uint32_t count;
	uint64_t period;
	const struct key_layout *signature;

	/* Only a guest's. A new PD needs the adapter lock. */
	const uint8_t *pages; /* `count` big-endian addresses, in place of the entries */
	uint64_t first_page;
	uint8_t log_page_size;
	bool outlasts_peers;
	struct pd *pd;
};

/* These two need key_lock(), and are not to be called on a visit. */
int mkey_change(struct mkey *mkey, const struct mkey_change *change);
void mkey_invalidate(struct mkey *mkey, uint32_t key);

int mkey_take_error(struct mkey *mkey, struct softhcadv_signature_error *error);
