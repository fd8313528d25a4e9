#include "mem/reach.h"

#include "mem/own.h"
#include "mem/owner_copy.h"
#include "mem/shared_copy.h"
#include "util/os.h"

/* x86 keeps the two parts of one system call in order. Elsewhere they are two calls. */
#if defined(__x86_64__)
#define PARTS_STAY_ORDERED true
#else
#define PARTS_STAY_ORDERED false
#endif

/* Moved pages that cannot be mapped here are still in a file that we have. */
static bool is_in_arena(const struct peer *peer, struct span span)
{
	const struct extent_record *extent = reach_extent(peer, span);

	return extent && extent->in_arena;
}

/* Returns a count, or a negative errno. */
static long call_kernel(struct visit *visit, struct peer *peer, enum copy_way way, bool write,
			struct span span, int part_count)
{
	struct iovec remote = span_iovec(span);
	struct iovec *local = visit->record->parts;

	if (way == COPY_PROCESS_VM)
		return sys_call(write ? SYS_process_vm_writev : SYS_process_vm_readv, peer->pid,
				local, part_count, &remote, 1, 0);
	if (way == COPY_PROC_MEM)
		return sys_call(write ? SYS_pwritev : SYS_preadv, peer->memory_fd, local,
				part_count, span.address, 0);
	if (write && !os_may_write_up_to(ARENA_SIZE))
		return -EFBIG;
	return sys_call(write ? SYS_pwritev : SYS_preadv, peer->arena->fd, local, part_count,
			ARENA_PAGES + span.address, 0);
}

static enum copy_way way_to(struct peer *peer, struct span span)
{
	return is_in_arena(peer, span) ? COPY_ARENA
	       : peer == peer->session->own_view    ? COPY_BY_OWNER
				       : peer_copy_way(peer);
}

/* The last `tail` bytes go in a part of their own. Returns -EPERM if only the owner could do it. */
static int copy_by_kernel(struct visit *visit, struct peer *peer, struct span span, char *local,
			  bool write, uint32_t tail)
{
	struct iovec *parts = visit->record->parts;
	uint32_t body = tail < span.length ? span.length - tail : span.length;
	enum copy_way way = way_to(peer, span);

	if (way != COPY_ARENA && peer->arena != &peer->session->arena &&
	    reach_is_frozen(peer->arena->header, span))
		return -EBUSY;
	if (way == COPY_BY_OWNER)
		return -EPERM;

	parts[0].iov_base = local;
	parts[1].iov_base = local + body;
	__atomic_store_n(&parts[0].iov_len, body, __ATOMIC_RELAXED);
	__atomic_store_n(&parts[1].iov_len, span.length - body, __ATOMIC_RELAXED);
	/* Either the owner empties the parts after this, or we see its mark. */
	atomic_thread_fence(memory_order_seq_cst);
	if (!guard_holds(&visit->guard))
		return -EINTR;

	long count = call_kernel(visit, peer, way, write, span, 1 + (body < span.length));

	/* The pages of a member that has left are given back, and then read as zeros. */
	if (count == span.length && (write || way != COPY_ARENA))
		return 0;
	atomic_thread_fence(memory_order_seq_cst);
	if (!peer_is_present(peer))
		return -ESRCH;
	if (count == span.length)
		return 0;
	if (__atomic_load_n(&parts[0].iov_len, __ATOMIC_RELAXED) != body ||
	    __atomic_load_n(&parts[1].iov_len, __ATOMIC_RELAXED) != span.length - body)
		return -EINTR;
	/* The memory may be protected, or the host may have closed this way since we chose it. */
	if (count == -EPERM || count == -ENOSYS)
		peer_doubt_way(peer);
	return -EPERM;
}

static int copy_unmapped(struct visit *visit, struct peer *peer, struct span span, char *local,
			 bool write, uint32_t tail)
{
	int ret = copy_by_kernel(visit, peer, span, local, write, tail);

	if (ret != -EPERM)
		return ret;
	if (peer->arena != &peer->session->arena)
		return owner_copy_copy(visit, peer, span, local, write);
	return !guard_holds(&visit->guard) ? -EINTR : own_copy(span, local, write) ? 0 : -EFAULT;
}

static int write_unmapped(struct visit *visit, struct peer *peer, struct span span, char *from)
{
	uint32_t tail = reach_tail_bytes(span);

	if (!PARTS_STAY_ORDERED && tail < span.length) {
		struct span body = { span.address, span.length - tail, span.extent };
		int ret = copy_unmapped(visit, peer, body, from, true, 0);

		if (ret)
			return ret;
		from += body.length;
		span = (struct span){ span.address + body.length, tail, span.extent };
	}
	return copy_unmapped(visit, peer, span, from, true, tail);
}

int reach_by_kernel(struct visit *visit, struct peer *peer, struct span span, void *local,
		    bool write)
{
	return copy_by_kernel(visit, peer, span, local, write, 0);
}

static int copy_with_help(struct visit *visit, struct peer *peer, struct span span, char *local,
			  bool write)
{
	struct span first = { span.address, span.length / 2, span.extent };
	struct span second = { span.address + first.length, span.length - first.length,
			       span.extent };

	if (reach_is_frozen(peer->arena->header, span))
		return -EBUSY;
	shared_copy_offer(visit, peer, second, local + first.length, write);

	int ret = copy_unmapped(visit, peer, first, local, write, 0);

	if (shared_copy_settle(visit) || ret)
		return ret;
	return copy_unmapped(visit, peer, second, local + first.length, write, 0);
}

static int transfer(struct visit *visit, struct peer *peer, struct span span, char *local,
		    bool write)
{
	char *mapped = reach_mapped(visit, peer, span);

	if (mapped)
		return write ? reach_write_mapped(visit, mapped, local, span)
			     : reach_read_mapped(visit, peer, local, mapped, span.length);
	if (span.length >= SHARED_COPY_FROM_BYTES && peer->arena != &peer->session->arena &&
	    !is_in_arena(peer, span) && peer_copy_way(peer) == COPY_PROCESS_VM) {
		/* A write's tail must follow. */
		struct span first = { span.address, span.length - (write ? 8 : 0), span.extent };
		int ret = copy_with_help(visit, peer, first, local, write);

		if (ret || !write)
			return ret;
		local += first.length;
		span = (struct span){ span.address + first.length, 8, span.extent };
	}
	return write ? write_unmapped(visit, peer, span, local)
		     : copy_unmapped(visit, peer, span, local, false, 0);
}

int reach_write(struct visit *visit, struct peer *peer, struct span span, const void *from)
{
	return transfer(visit, peer, span, (char *)from, true);
}

int reach_read(struct visit *visit, struct peer *peer, struct span span, void *to)
{
	return transfer(visit, peer, span, to, false);
}

static int atomic_by_kernel(struct visit *visit, struct peer *peer, struct span span,
			    const struct atomic_request *request, uint64_t *original)
{
	int ret = copy_by_kernel(visit, peer, span, (char *)original, false, 0);

	if (ret)
		return ret;

	uint64_t value = atomic_result(request, *original);

	return value == *original ? 0 : copy_by_kernel(visit, peer, span, (char *)&value, true, 0);
}

int reach_atomic(struct visit *visit, struct peer *peer, struct span span,
		 const struct atomic_request *request, uint64_t *original)
{
	char *mapped = reach_mapped(visit, peer, span);
	bool is_own = peer->arena == &peer->session->arena;

	if (!mapped && !is_own && way_to(peer, span) == COPY_BY_OWNER)
		return owner_copy_atomic(visit, peer, span, request, original);
	if (!visit_lock_word(visit, span.address))
		return -EINTR;
	if (mapped) {
		enum guard_result result;

		*original = request->is_add ? 0 : request->compare_add;
		do
			result = guard_cas64(&visit->guard, mapped, original,
					     atomic_result(request, *original));
		while (result == GUARD_MISMATCH && request->is_add);
		return result == GUARD_CANCELLED ? -EINTR : 0;
	}

	int ret = atomic_by_kernel(visit, peer, span, request, original);

	if (ret != -EPERM)
		return ret;
	if (is_own)
		return own_atomic(span, request, original) ? 0 : -EFAULT;
	/* The owner takes the lock itself, so that nobody waits for us while we wait. */
	visit_unlock_word(visit, span.address);
	return owner_copy_atomic(visit, peer, span, request, original);
}
