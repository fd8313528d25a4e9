/* The library as a guest in a process: its start, its end, and fork. */
#include "base/owned.h"
#include "core/dm.h"
#include "core/hooks.h"
#include "core/memlock.h"
#include "core/progress.h"
#include "core/xrc.h"
#include "debugging/finding.h"
#include "debugging/gate.h"
#include "debugging/lifetimes.h"
#include "debugging/picture.h"
#include "debugging/shots.h"
#include "debugging/straggler.h"
#include "ethernet/classifier.h"
#include "link/pump.h"
#include "link/tcp_link.h"
#include "link/udp_link.h"
#include "memory/claims.h"
#include "preload/checked_memory.h"
#include "preload/cm_device.h"
#include "preload/export.h"
#include "preload/symbols.h"
#include "preload/verbs.h"
#include "shm/flow.h"
#include "shm/heap.h"
#include "shm/tap.h"
#include "transport/outlet.h"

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
	ledger_forget();
	lifetimes_forget();
	finding_forget();
	stack_forget();
	if (session.fabric) {
		tap_forget();
		tcp_link_forget();
		udp_link_forget();
		pump_forget();
		outlet_forget();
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
		flow_forget();
		visit_forget();
		peer_forget();
		lock_forget();
		session_forget();
	}
	adapter_unlock();
}

static void sweep(void)
{
	outlet_sweep();
	verbs_sweep_contexts();
}

static uint64_t serve(int *network_fd)
{
	shots_serve();
	tap_sweep(session.fabric);

	uint64_t deadline_ns = stragglers_serve();

	return min_u64(deadline_ns, pump_serve(network_fd));
}

__attribute__((constructor)) static void start(void)
{
	session_directory(); /* before the program can change its environment */
	wishes_read();
	progress_thread_count = symbols_next("__nptl_nthreads"); /* glibc shows it to debuggers */
	hooks = (struct hooks){ .member_left = sweep,
				.fabric_lost = cm_device_wake_all,
				.serve = serve,
				.choose_path = udp_link_choose,
				.poll = pump_poll,
				.stop_polling = pump_stop_polling,
				.take_in = pump_take_in_all,
				.posted = gate_note_post,
				.admit = gate_admit,
				.execute = gate_execute,
				.show_datagram = picture_datagram,
				.show_segment = picture_segment,
				.reset = gate_reset,
				.stack = stack_here,
				.bury = lifetimes_bury,
				.check_alive = lifetimes_check_alive };
	if (wishes.checks)
		checked_memory_start();
	pthread_atfork(before_fork, in_parent, in_child);
}

__attribute__((destructor)) static void finish(void)
{
	if (wishes.checks && session.id) {
		gate_release_all();
		lifetimes_check_at_exit();
	}
	pump_finish();
}
