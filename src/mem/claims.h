/*
 * Claims: which of this process's pages each region has, and what has become of them. A claim keeps
 * the records of its keys up to date, so that a check needs only the record.
 *
 * The program's allocator can need claims_lock(), from a hook. So its holder allocates nothing, and
 * takes no lock that a thread may hold while it allocates.
 */
#pragma once

#include "abi/records.h"
#include "util/interval_tree.h"
#include "util/list.h"
#include "util/range_set.h"

struct claim {
	struct interval pages;
	struct list keys;   /* of struct claim_key */
	uint64_t holes;	    /* see mem/holes.h */
	uint32_t extent;    /* 0 if peers reach it by address */
	uint8_t verdict;    /* enum page_verdict */
	uint8_t marks;	    /* enum key_mark */
	uint8_t protection; /* that its access rights need */
	bool is_listed, is_for_peers, holds_grant;
	bool must_ask_kernel; /* whether the pages are there, at each use */

	/* The mover's. */
	struct list queue_node;
	uint64_t since_ns, due_ns, move_ns;
	uint8_t outcome; /* enum page_verdict */
};

/* A region's key, or that of a window on it. */
struct claim_key {
	struct list node;
	struct key_record *record;
};

static inline struct range claim_range(const struct claim *claim)
{
	return (struct range){ claim->pages.start, claim->pages.end };
}

/* Whether claims can be made. False again in the child of any fork. */
bool claims_are_started(void);
bool claims_start(void);
void claims_forget(void);

/*
 * Set during one of libc's own calls, to keep the locks from ThreadSanitizer: libc frees stacks in
 * threads that the sanitizer has already forgotten, and would crash on.
 */
extern THREAD_LOCAL bool claims_inside_libc;

void claims_lock(void);
void claims_unlock(void);

static inline void claims_release_held(UNUSED const int *nothing)
{
	claims_unlock();
}

#define scoped_claims_lock() SCOPED(claims_release_held) const int held_claims = (claims_lock(), 0)

/* For a hook: false if there are no claims, or the thread is in the midst of changing them. */
bool claims_may_lock(void);

/*
 * For a hook: whether a claim or a moved page may be in the range. It waits for no move, so an
 * allocator's calls on other memory go on.
 */
bool claims_concern(struct range range);

/* These two take the lock. The first opens a key whose other fields are set. */
void claims_open_key(struct claim *claim, struct claim_key *link, struct key_record *record,
		     uint32_t key);
void claims_drop_key(struct claim_key *link);

/*
 * Give KEY_IS_WATCHED to a claim, or for a hook to each whose regions have a part of the range.
 * The second returns whether there is one. They take the lock.
 */
void claims_watch_one(struct claim *claim);
bool claims_watch(struct range range);

/* When the progress thread is next to call pages_serve(). */
uint64_t claims_due_ns(void);

/* The rest needs the lock. */

void claims_set_due(uint64_t due_ns);
void claims_wake_by(uint64_t due_ns);

void claims_add(struct claim *claim, struct range range);
void claims_remove(struct claim *claim);

/* Takes over a reference to `extent`, which may be 0. No visit may be using the old one. */
void claims_set_way(struct claim *claim, uint32_t extent, enum page_verdict verdict);

/* Each returns when no visit goes by the keys as they were. */

/* No key reaches these addresses again. */
void claims_lose(struct range range);
/* The program is giving the range this protection. */
void claims_protect(struct range range, int protection);
/* Peers stop mapping the moved pages of each claim in the range. */
void claims_unmap(struct range range);

/* For a claim whose memory has the protection that it needs again. */
void claims_unprotect(struct claim *claim);

/* Steps through the claims in the range that are not mapped, and then those that are. */
struct claim *claims_next(const struct claim *after, struct range range);

/* The body must not change whether a claim is mapped. */
#define claims_for_each(claim, range) \
	for (struct claim *claim = NULL; ((claim) = claims_next(claim, range));)

/* The first part of the range that has moved pages, and no claim that is mapped. */
struct range claims_first_unclaimed(struct range range);

/* A range that has all such pages. */
struct range claims_unclaimed(void);

/* After pages in the range, which may be empty, have moved in or out or been freed. */
void claims_note_unclaimed(struct range range);
