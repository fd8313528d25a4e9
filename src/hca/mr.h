/* Memory regions. Callers hold the adapter lock. */
#pragma once

#include "hca/pd.h"
#include "mem/pages.h"
#include "mem/reach.h"

struct mr {
	struct ibv_mr ibv;
	struct object object;
	struct key_record *record; /* NULL if it is imported */
	uint32_t key;		   /* the program may write to the copies in `ibv` */
	struct claim *pages;	   /* NULL unless it is of the program's memory */
	struct claim_key claim_key;
	struct list windows;   /* those last bound to it; under key_lock() */
	struct object *memory; /* the device memory that it is of */
	struct mkey *mkey;     /* that it stands for */
};

static inline struct mr *to_mr(struct ibv_mr *mr)
{
	return container_of(mr, struct mr, ibv);
}

/* Opens the region's own key, or that of a window on it, whose other fields are set. */
void mr_open_key(struct mr *mr, struct claim_key *link, struct key_record *record, uint32_t key);

int mr_check_access(uint32_t access);

/* A zero-based region over a part of imported device memory. */
int mr_create_over(struct pd *pd, struct ibv_sge part, uint32_t access, struct mr **result);

/* The null region, or the key of an mkey, which is not valid yet. */
int mr_create_empty(struct pd *pd, enum key_kind kind, struct mr **result);

/* `flags` has enum ibv_rereg_mr_flags. After an error the region is as it was. */
int mr_change(struct mr *mr, int flags, struct pd *pd, void *address, size_t length,
	      uint32_t access);

/* Needs no lock. `advice` is an enum ibv_advise_mr_advice. */
int mr_advise(const struct pd *pd, uint32_t advice, uint32_t flags, const struct ibv_sge *sges,
	      uint32_t count);

int mr_import(struct pd *pd, uint32_t handle, struct mr **result);

/* Frees the handle. The region stays, unless an importer has destroyed it. */
void mr_unimport(struct mr *mr);

int mr_create(struct pd *pd, void *address, size_t length, uint64_t iova, uint32_t access,
	      struct mr **result);

/* On success nothing touches the memory any more. */
int mr_destroy(struct mr *mr);
