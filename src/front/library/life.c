#include "front/library/life.h"

#include "diag/accesses.h"
#include "diag/injection_point.h"
#include "diag/lifetimes.h"
#include "diag/tracker.h"
#include "front/interpose/checked_memory.h"
#include "front/interpose/cm_device.h"
#include "front/interpose/symbols.h"
#include "front/progress_thread.h"
#include "front/verbs/context.h"

/* gcc's AddressSanitizer otherwise refuses to start behind a preloaded library. */
EXPORT const char *asan_default_options(void) __asm__("__asan_default_options");
EARLY const char *asan_default_options(void)
{
	return "verify_asan_link_order=0";
}

void life_start(const struct front_end *front, uint64_t (*serve)(void))
{
	session_directory(); /* before the program can change its environment */
	debug_settings_read();
	progress_thread_count = symbols_next("__nptl_nthreads"); /* glibc shows it to debuggers */
	process_init(front, (struct process_events){ contexts_sweep, cm_device_wake_all, serve });
	accesses_start(&process_hca);
	if (debug_settings.checks)
		checked_memory_start();
	pthread_atfork(process_before_fork, process_after_fork, process_in_child);
}

__attribute__((destructor)) static void finish(void)
{
	if (debug_settings.checks && process_session->id) {
		injection_point_release_all(&process_hca);
		tracker_finish();
		lifetimes_check_at_exit(&process_hca);
	}
	if (debug_watches_memory())
		accesses_judge(&process_hca);
	process_finish();
}
