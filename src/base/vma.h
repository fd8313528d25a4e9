/* This process's memory mappings, read without allocating. */
#pragma once

#include "base/util.h"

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
	int fd;
	bool by_query; /* the kernel answers for one address, from Linux 6.11 on */
	size_t used, filled;
	char text[8192];
};

/* Returns 0 or a negative errno. `scan` says that most mappings will be read. */
int vma_open(struct vma_reader *reader, bool scan);
void vma_close(struct vma_reader *reader);

/* Finds the first mapping that ends after `address`, which must not fall from call to call. */
bool vma_next(struct vma_reader *reader, uint64_t address, struct vma *vma);

/* Parses one line of /proc/PID/maps, without its newline. */
bool vma_parse(const char *line, struct vma *vma);
