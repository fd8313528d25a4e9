/* An intrusive tree of intervals that may overlap. It allocates nothing. Callers serialise. */
#pragma once

#include "util/util.h"

struct interval {
	uint64_t start, end; /* the caller's, fixed while it is in a tree */
	uint64_t subtree_end;
	struct interval *child[2];
};

/* All zeros is an empty tree. */
struct interval_tree {
	struct interval *root;
};

void interval_insert(struct interval_tree *tree, struct interval *interval);
void interval_remove(struct interval_tree *tree, struct interval *interval);

/*
 * Steps through those that overlap [start, end), by rising start. `after` is NULL or the last
 * result, which may have been removed since.
 */
struct interval *interval_next(const struct interval_tree *tree, const struct interval *after,
			       uint64_t start, uint64_t end);

/* Cuts [*start, *end) down to its first part that no interval covers, or returns false. */
bool interval_find_gap(const struct interval_tree *tree, uint64_t *start, uint64_t *end);
