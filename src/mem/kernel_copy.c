#include "mem/kernel_copy.h"

#include "util/os.h"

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

enum copy_way kernel_copy_way(struct peer *peer, struct span span)
{
	return is_in_arena(peer, span)		 ? COPY_ARENA
	       : peer == peer->session->own_view ? COPY_BY_OWNER
						 : peer_copy_way(peer);
}

int kernel_copy(struct visit *visit, struct peer *peer, struct span span, char *local, bool write,
		uint32_t tail)
{
	struct iovec *parts = visit->record->parts;
	uint32_t body = tail < span.length ? span.length - tail : span.length;
	enum copy_way way = kernel_copy_way(peer, span);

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
