/* The memory that an adapter's keys refer to, which its front end chooses. */
#pragma once

#include "mem/claims.h"

struct address_space {
	/*
	 * With the adapter lock. Checks and holds the range of a record, for its access rights.
	 * Returns 0 or a negative errno.
	 */
	int (*pin)(const struct key_record *wanted, struct claim **result);
	void (*unpin)(struct claim *claim);

	/*
	 * Makes a key valid whose other fields are set. Its record then says how the pages are
	 * reached.
	 */
	void (*open_key)(struct claim *claim, struct claim_key *link, struct key_record *record,
			 uint32_t key);
	/* Takes one that has not been opened, too. */
	void (*drop_key)(struct claim_key *link);
};

/* That of this process, after pages_start(). */
extern const struct address_space process_memory;
