/*
 * What a mapping has beside its pages: locks, advice and a NUMA policy. A mapping that takes
 * another's place is given the same. These may be called during a stop.
 */
#pragma once

#include "util/vma.h"

#define NODE_WORDS 16

struct attributes {
	uint32_t flags;
	int policy;
	unsigned long nodes[NODE_WORDS];
};

/*
 * Reads those of the mapping that has `page`, which nothing else may touch meanwhile if it is
 * private. Returns false if it has one that another mapping cannot be given.
 */
bool attributes_read(uint64_t page, bool shared, struct attributes *attributes);

/* Parses what follows "VmFlags:" in /proc/PID/smaps. Returns false as attributes_read() does. */
bool attributes_parse(const char *words, uint32_t *flags);

/* Those that only mmap can give. */
int attributes_map_flags(const struct attributes *attributes);

/* For a new mapping, before its pages are made. */
void attributes_apply(const struct attributes *attributes, struct range range);

/* A file keeps a NUMA policy after the mapping that gave it has gone. */
void attributes_drop_policy(struct range range);

/* Last, since a lock counts against a limit and brings the pages in. */
void attributes_apply_lock(const struct attributes *attributes, struct range range);
