/* Memory regions. Callers hold the adapter lock. */
#pragma once

#include "hca/key.h"
#include "hca/pd.h"

struct mr {
	struct object object;
	struct pd *pd;
	struct key_record *record; /* NULL if it is imported */
	uint32_t key;
	uint64_t length;
	struct claim *pages; /* NULL unless it is of the front end's address space */
	struct claim_key claim_key;
	struct list windows;   /* those last bound to it; under key_lock() */
	struct object *memory; /* the device memory that it is of */
};

/* A window's hold on the region that it was last bound to. Under key_lock(). */
struct binding {
	struct key_record *record;
	struct list node;
	struct claim_key claim_key;
};

/* Opens the region's own key, or that of a window on it, whose other fields are set. */
void mr_open_key(struct mr *mr, struct claim_key *link, struct key_record *record, uint32_t key);
void mr_drop_binding(struct hca *hca, struct binding *binding);

int mr_check_access(uint32_t access);

int mr_init(struct mr *mr, struct pd *pd, uint64_t address, uint64_t length, uint64_t iova,
	    uint32_t access);
/* A zero-based region over a part of imported device memory. */
int mr_init_over(struct mr *mr, struct pd *pd, struct ibv_sge part, uint32_t access);
/* The null region, or the key of an mkey, which is not valid yet. */
int mr_init_empty(struct mr *mr, struct pd *pd, enum key_kind kind);
int mr_init_imported(struct mr *mr, struct pd *pd, uint32_t handle);

/*
 * Returns -EBUSY while a window is bound, and otherwise once nothing touches the memory any more.
 * It leaves an imported region to its owner; sharing_revoke() destroys that.
 */
int mr_fini(struct mr *mr);

/* For one whose key is closed. */
void mr_move(struct mr *mr, struct pd *pd);

/* `flags` has enum ibv_rereg_mr_flags. After an error the region is as it was. */
int mr_change(struct mr *mr, int flags, struct pd *pd, uint64_t address, uint64_t length,
	      uint32_t access);

/* Needs no lock. `advice` is an enum ibv_advise_mr_advice. */
int mr_advise(const struct pd *pd, uint32_t advice, uint32_t flags, const struct ibv_sge *sges,
	      uint32_t count);
