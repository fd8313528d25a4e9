/* The library as a guest in a process: its start, its end, and fork. */
#include "diag/finding.h"
#include "diag/injection_point.h"
#include "diag/late_request.h"
#include "diag/lifetimes.h"
#include "diag/one_shots.h"
#include "diag/synthetic.h"
#include "front/export.h"
#include "front/interpose/checked_memory.h"
#include "front/interpose/cm_device.h"
#include "front/interpose/symbols.h"
#include "front/verbs/verbs.h"
#include "hca/dm.h"
#include "hca/hooks.h"
#include "hca/memlock.h"
#include "hca/progress_thread.h"
#include "hca/xrc.h"
#include "ipc/capture_feed.h"
#include "ipc/heap.h"
#include "ipc/route_counter.h"
#include "mem/claims.h"
#include "steering/classifier.h"
#include "transport/iwarp/tcp.h"
#include "transport/net_progress.h"
#include "transport/roce/udp.h"
#include "transport/shm/producer.h"
#include "util/owned.h"

#include <linux/netlink.h>
#include <sys/socket.h>

/* gcc's AddressSanitizer otherwise refuses to start behind a preloaded library. */
EXPORT const char *asan_default_options(void) __asm__("__asan_default_options");
EARLY const char *asan_default_options(void)
{
	return "verify_asan_link_order=0";
}

static void before_fork(void)
{
	adapter_lock();
	peer_lock_all();
}

static void in_parent(void)
{
	peer_unlock_all();
	adapter_unlock();
}

/*
 * The child is no member of the fabric. It joins as a new one if it uses a verb.
 * Nothing here may allocate or free: a sanitizer's allocator can stay locked by another thread.
 */
static void in_child(void)
{
	owned_inherit();
	claims_forget();
	peer_unlock_all();
	tracker_forget();
	lifetimes_forget();
	finding_forget();
	stack_forget();
	if (session.fabric) {
		capture_forget();
		iwarp_tcp_forget();
		roce_udp_forget();
		net_progress_forget();
		producer_forget();
		classifier_forget();
		xrc_target_forget();
		dm_forget();
		memlock_forget();
		qp_forget();
		srq_forget();
		cq_forget();
		key_forget();
		context_forget();
		progress_forget();
		heap_forget();
		route_counter_forget();
		visit_forget();
		peer_forget();
		lock_forget();
		session_forget();
	}
	adapter_unlock();
}

static void sweep(void)
{
	producer_sweep();
	verbs_sweep_contexts();
}

static uint64_t serve(int *network_fd)
{
	one_shots_serve();
	capture_sweep(session.fabric);

	uint64_t deadline_ns = late_requests_serve();

	return min_u64(deadline_ns, net_progress_serve(network_fd));
}

__attribute__((constructor)) static void start(void)
{
	session_directory(); /* before the program can change its environment */
	debug_settings_read();
	progress_thread_count = symbols_next("__nptl_nthreads"); /* glibc shows it to debuggers */
	hooks = (struct hooks){ .member_left = sweep,
				.fabric_lost = cm_device_wake_all,
				.serve = serve,
				.choose_path = roce_udp_choose,
				.poll = net_progress_poll,
				.stop_polling = net_progress_stop_polling,
				.take_in = net_progress_take_in_all,
				.posted = injection_point_note_post,
				.admit = injection_point_admit,
				.execute = injection_point_execute,
				.show_datagram = synthesize_datagram,
				.show_segment = synthesize_segment,
				.reset = injection_point_reset,
				.stack = stack_here,
				.bury = lifetimes_bury,
				.check_alive = lifetimes_check_alive };
	if (debug_settings.checks)
		checked_memory_start();
	pthread_atfork(before_fork, in_parent, in_child);
}

__attribute__((destructor)) static void finish(void)
{
	if (debug_settings.checks && session.id) {
		injection_point_release_all();
		lifetimes_check_at_exit();
	}
	net_progress_finish();
}
