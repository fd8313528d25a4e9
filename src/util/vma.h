/*
 * This process's memory mappings. Like procfs.h, it allocates nothing and makes no call into libc.
 */
#pragma once

#include "util/procfs.h"
#include "util/range_set.h"

#include <sys/types.h>

struct vma {
	uint64_t start, end, offset;
	dev_t device;
	uint64_t inode;
	int protection; /* PROT_* */
	bool shared;
	char name[256]; /* cut short if longer */
};

struct vma_reader {
	struct procfs_file file;
	bool by_query; /* the kernel answers for one address, from Linux 6.11 on */
	bool only_shared;
	uint64_t at;
};

enum vma_search {
	VMA_FEW,   /* asks for each, where the kernel can answer */
	VMA_MOST,  /* reads the whole list */
	VMA_SHARED /* passes over the private ones */
};

/* Returns 0 or a negative errno. */
int vma_open(struct vma_reader *reader, enum vma_search search);
void vma_close(struct vma_reader *reader);

/*
 * Finds the next mapping that overlaps the range: the first, after vma_open(). Each call must have
 * the same range.
 */
bool vma_next(struct vma_reader *reader, struct range range, struct vma *vma);

/* The first mapping that overlaps the range. Returns 0, -ENOENT, or why /proc cannot be read. */
int vma_find(struct range range, struct vma *vma);

/* Whether a search has found that this kernel cannot answer for one address. */
bool vma_must_read_list(void);

/* Parses one line of /proc/PID/maps, without its newline. */
bool vma_parse(const char *line, struct vma *vma);

#define ALL_ADDRESSES ((struct range){ 0, UINT64_MAX })

static inline struct range vma_range(const struct vma *vma)
{
	return (struct range){ vma->start, vma->end };
}
