/* What a process or a fabric holds, as /proc and `softhca status` show it. */
#pragma once

#include <sys/types.h>

struct holdings {
	long descriptors, shared_mappings;
	long kib;	   /* its anonymous memory, and the arenas that it has open */
	long resident_kib; /* its share of what it has mapped, and its page tables */
};

/* These exit if they cannot read what they need. */
struct holdings holdings_of(pid_t pid);
/* Only its `kib`, which is quicker. */
long holdings_kib(pid_t pid);
/* Returns how many objects the devices of this program's fabric have. */
long holdings_of_fabric(struct holdings *manager);
