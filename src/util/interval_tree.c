/* A treap, ordered by start and then by address, with a hash of the address as the priority. */
#include "util/interval_tree.h"

static uint64_t priority(const struct interval *node)
{
	uint64_t hash = (uintptr_t)node * 0x9e3779b97f4a7c15ULL;

	return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15ULL;
}

static bool follows(const struct interval *node, const struct interval *other)
{
	return node->start != other->start ? node->start > other->start
					   : (uintptr_t)node > (uintptr_t)other;
}

static uint64_t end_of(const struct interval *subtree)
{
	return subtree ? subtree->subtree_end : 0;
}

static struct interval *updated(struct interval *node)
{
	node->subtree_end =
		max_u64(node->end, max_u64(end_of(node->child[0]), end_of(node->child[1])));
	return node;
}

/* NOLINTBEGIN(misc-no-recursion): as deep as the tree, which is logarithmic */

static struct interval *with(struct interval *root, struct interval *node)
{
	if (!root)
		return updated(node);

	bool side = follows(node, root);
	struct interval *child = root->child[side] = with(root->child[side], node);

	if (priority(child) < priority(root))
		return updated(root);
	root->child[side] = child->child[!side];
	child->child[!side] = updated(root);
	return updated(child);
}

static struct interval *join(struct interval *first, struct interval *second)
{
	if (!first || !second)
		return first ? first : second;
	if (priority(first) > priority(second)) {
		first->child[1] = join(first->child[1], second);
		return updated(first);
	}
	second->child[0] = join(first, second->child[0]);
	return updated(second);
}

static struct interval *without(struct interval *root, const struct interval *node)
{
	if (root == node)
		return join(root->child[0], root->child[1]);

	bool side = follows(node, root);

	root->child[side] = without(root->child[side], node);
	return updated(root);
}

static struct interval *search(struct interval *root, const struct interval *after, uint64_t start,
			       uint64_t end)
{
	for (; root && root->subtree_end > start; root = root->child[1]) {
		if (after && !follows(root, after))
			continue;

		struct interval *found = search(root->child[0], after, start, end);

		if (found || root->start >= end)
			return found;
		if (root->end > start)
			return root;
	}
	return NULL;
}

/* NOLINTEND(misc-no-recursion) */

void interval_insert(struct interval_tree *tree, struct interval *interval)
{
	interval->child[0] = interval->child[1] = NULL;
	tree->root = with(tree->root, interval);
}

void interval_remove(struct interval_tree *tree, struct interval *interval)
{
	tree->root = without(tree->root, interval);
}

struct interval *interval_next(const struct interval_tree *tree, const struct interval *after,
			       uint64_t start, uint64_t end)
{
	return start < end ? search(tree->root, after, start, end) : NULL;
}

/* The highest end of those that start at or before `at`. */
static uint64_t reach(const struct interval *node, uint64_t at)
{
	uint64_t end = 0;

	for (; node; node = node->child[node->start <= at])
		if (node->start <= at)
			end = max_u64(end, max_u64(node->end, end_of(node->child[0])));
	return end;
}

bool interval_find_gap(const struct interval_tree *tree, uint64_t *start, uint64_t *end)
{
	for (uint64_t covered; *start < *end && (covered = reach(tree->root, *start)) > *start;)
		*start = covered;

	const struct interval *next = interval_next(tree, NULL, *start, *end);

	if (next)
		*end = next->start;
	return *start < *end;
}
