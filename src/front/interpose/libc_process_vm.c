/*
 * A program's own copies to and from another process, as MPI makes on one host. They hold its pages
 * for a moment, which must not be the one in which it moves them.
 */
#include "front/interpose/libc_calls.h"

#include "front/process.h"
#include "ipc/visit.h"
#include "mem/claims.h"
#include "util/os.h"

#define RETRY_NS (50 * NS_PER_US)

static bool find_peer(pid_t pid, struct peer **peer)
{
	for (uint32_t slot = 0; slot < min_u64(process_session->fabric->member_end, MAX_MEMBERS);
	     slot++) {
		const struct member *member = &process_session->fabric->members[slot];

		if (member != process_session->member && load_relaxed(&member->own_pid) == pid &&
		    load_relaxed(&member->pid_namespace) ==
			    process_session->member->pid_namespace &&
		    !peer_get(process_session, member_id_of(member), peer))
			return true;
	}
	return false;
}

/* A copy can be made twice, so one that the peer has not waited for is made again. */
static long copy_between_moves(const struct libc_call *call, struct peer *peer)
{
	for (struct visit *visit;
	     peer_is_present(peer) && (visit = visit_begin_aside(process_session, peer->id));
	     os_sleep_ns(RETRY_NS)) {
		bool is_safe = !load_acquire(&peer->arena->header->frozen_end);
		long result = is_safe ? libc_call_make(call) : -1;

		is_safe &= !(load_acquire(&visit->record->word) & VISIT_PARKED);
		visit_end(visit);
		if (is_safe)
			return result;
	}
	return libc_call_make(call);
}

long libc_call_on_process(const struct libc_call *call)
{
	struct peer *peer;
	int saved = errno;
	bool is_member = claims_may_lock() && find_peer((pid_t)call->arguments[0], &peer);

	errno = saved;
	if (!is_member)
		return libc_call_make(call);

	long result = copy_between_moves(call, peer);

	saved = errno;
	peer_put(peer);
	errno = saved;
	return result;
}
