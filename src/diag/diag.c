#include "diag/diag.h"

#include "diag/accesses.h"
#include "diag/finding.h"
#include "diag/hangs.h"
#include "diag/injection_point.h"
#include "diag/late_request.h"
#include "diag/lifetimes.h"
#include "diag/one_shots.h"
#include "diag/synthetic.h"
#include "diag/trace.h"
#include "diag/tracker.h"
#include "ipc/capture_feed.h"

const struct debug_ops diag_ops = { injection_point_note_post, injection_point_admit,
				    injection_point_execute,   injection_point_note_end,
				    synthesize_datagram,       synthesize_segment,
				    injection_point_reset,     stack_here,
				    accesses_note_region,      accesses_note };

uint64_t diag_serve(struct hca *hca)
{
	accesses_judge_any(hca);
	one_shots_serve(hca);
	capture_sweep(&hca->session);
	return min_u64(late_requests_serve(hca), hangs_serve(hca));
}

void diag_forget(void)
{
	tracker_forget();
	lifetimes_forget();
	finding_forget();
	stack_forget();
	capture_forget();
	hangs_forget();
	accesses_forget();
	trace_forget();
}
