/*
 * Reads the files and directories of /proc without a call into libc, which may be intercepted by
 * code that takes locks. So it may be used while other threads are stopped.
 */
#pragma once

#include "util/util.h"

struct procfs_file {
	int fd;
	size_t step; /* of each read: the kernel prepares no more than it is asked for */
	size_t used, filled;
	char text[4096];
};

/* Returns 0 or a negative errno. */
int procfs_open(struct procfs_file *file, int directory, const char *path);
void procfs_close(struct procfs_file *file);

/* The next line without its newline, or NULL. Of a very long one, the middle is left out. */
const char *procfs_line(struct procfs_file *file);

/* The rest of the next line that begins with `label`, or NULL. */
const char *procfs_find(struct procfs_file *file, const char *label);

/* What follows `prefix` in the text, or NULL if it begins otherwise. */
const char *procfs_after(const char *text, const char *prefix);

/* Reads a number after any blanks, and steps past it. Returns false if there is none. */
bool procfs_number(const char **text, unsigned base, uint64_t *value);

/* A directory whose entries are numbers, such as `task` and `fd`. */
struct procfs_list {
	int fd;
	long used, filled;
	const char *name; /* of the latest entry */
	_Alignas(8) char entries[2048];
};

/* Begins at the start of the directory, which stays the caller's. */
void procfs_list_start(struct procfs_list *list, int fd);

/* The next entry, or -1. */
int procfs_list_next(struct procfs_list *list);
