/* What the mover does during one stop. */
#pragma once

#include "mem/claims.h"

struct job {
	struct range sweep; /* in which to move out the pages that no mapped claim has */
	struct list claims; /* to move in, by `queue_node`; each gets an `outcome` */
	bool is_held;	    /* the kernel may hold pages, and so nothing was done */
	uint64_t copy_ns;
};

static inline void job_init(struct job *job)
{
	*job = (struct job){ 0 };
	list_init(&job->claims);
}

/* For stop.h. The first takes a job, and the second a range for move_rejoin(). */
long job_run(void *argument);
long job_rejoin(void *argument);
