#include "mem/job.h"

#include "mem/holds.h"
#include "mem/move.h"
#include "mem/stop.h"
#include "util/os.h"

long job_run(void *argument)
{
	struct job *job = argument;
	struct range rest = job->sweep;

	job->is_held = holds_may_exist(move_count_bytes());
	if (job->is_held)
		return 0;

	uint64_t start_ns = os_now_by_kernel_ns();

	for (struct range part; !range_is_empty(part = claims_first_unclaimed(rest));
	     rest.start = part.end)
		move_out(part);
	list_for_each(struct claim, claim, &job->claims, queue_node) {
		struct range range = claim_range(claim);

		claim->outcome =
			(uint8_t)(stop_meets_control_block(range) ? PAGES_STACK : move_in(range));
	}
	job->copy_ns = os_now_by_kernel_ns() - start_ns;
	return 0;
}

long job_rejoin(void *argument)
{
	return move_rejoin(*(struct range *)argument);
}
