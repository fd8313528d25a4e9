/* Walks the mappings of a range as pinning it would, and finds how peers could reach it. */
#pragma once

#include "abi/records.h"
#include "util/vma.h"

struct survey {
	enum page_verdict verdict; /* PAGES_MOVED and PAGES_SHARED_FILE say that it could be */
	bool is_moved;		   /* all of it, already */
	bool may_be_cut;	   /* a file is behind it that can be cut short */
	struct vma file;	   /* for PAGES_SHARED_FILE */
	int file_fd;		   /* the program's own descriptor of that */
};

/* Returns 0, or -EFAULT if a part is not mapped with that protection. Needs claims_lock(). */
int survey_range(struct range range, int protection, struct survey *survey);

/* Only that check. */
bool survey_has_protection(struct range range, int protection);
