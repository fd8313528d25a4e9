#include "memory/reach.h"

#include "memory/errand.h"

#include <sys/syscall.h>
#include <unistd.h>

/* /proc/PID/mem costs less for each call, and process_vm_writev less for each page. */
#define PROC_MEM_BEST_UP_TO 4096

/* x86 keeps the two parts of one system call in order. Elsewhere they are two calls. */
#if defined(__x86_64__)
#define PARTS_STAY_ORDERED true
#else
#define PARTS_STAY_ORDERED false
#endif

static long call_kernel(struct visit *visit, struct peer *peer, enum copy_way way, bool write,
			struct span span, int part_count)
{
	struct iovec remote = span_iovec(span);
	struct iovec *local = visit->record->parts;

	if (way == COPY_PROCESS_VM)
		return syscall(write ? SYS_process_vm_writev : SYS_process_vm_readv,
			       peer->arena->header->pid, local, part_count, &remote, 1, 0);
	return syscall(write ? SYS_pwritev : SYS_preadv, peer->memory_fd, local, part_count,
		       span.address, 0);
}

static bool is_frozen(const struct arena_header *header, struct span span)
{
	return span.address < load_acquire(&header->frozen_end) &&
	       span.address + span.length > load_acquire(&header->frozen_start);
}

/* The last `tail` bytes go in a part of their own. */
static int copy_by_kernel(struct visit *visit, struct peer *peer, struct span span, char *local,
			  bool write, uint32_t tail)
{
	struct iovec *parts = visit->record->parts;
	uint32_t body = tail < span.length ? span.length - tail : span.length;
	enum copy_way way = peer->copy_way;

	if (way == COPY_NONE)
		return -EFAULT;
	if (is_frozen(peer->arena->header, span))
		return -EBUSY;

	/* /proc/PID/mem ignores protection. */
	bool may_force = peer->memory_fd >= 0 && span.extent != EXTENT_UNPINNED;

	if (span.length <= PROC_MEM_BEST_UP_TO && may_force)
		way = COPY_PROC_MEM;

	for (;;) {
		parts[0].iov_base = local;
		parts[1].iov_base = local + body;
		__atomic_store_n(&parts[0].iov_len, body, __ATOMIC_RELAXED);
		__atomic_store_n(&parts[1].iov_len, span.length - body, __ATOMIC_RELAXED);
		/* Either the owner empties the parts after this, or we see its mark. */
		atomic_thread_fence(memory_order_seq_cst);
		if (!guard_holds(&visit->guard))
			return -EINTR;
		if (call_kernel(visit, peer, way, write, span, 1 + (body < span.length)) ==
		    (long)span.length)
			return 0;
		if (!peer_is_present(peer))
			return -ESRCH;
		atomic_thread_fence(memory_order_seq_cst);
		if (__atomic_load_n(&parts[0].iov_len, __ATOMIC_RELAXED) != body ||
		    __atomic_load_n(&parts[1].iov_len, __ATOMIC_RELAXED) != span.length - body)
			return -EINTR;
		if (way == COPY_PROC_MEM || !may_force)
			return -EFAULT;
		/* Like an adapter, this way goes on working after the program's mprotect. */
		way = COPY_PROC_MEM;
	}
}

static int write_by_kernel(struct visit *visit, struct peer *peer, struct span span, char *from)
{
	uint32_t tail = reach_tail_bytes(span);

	if (!PARTS_STAY_ORDERED && tail < span.length) {
		struct span body = { span.address, span.length - tail, span.extent };
		int ret = copy_by_kernel(visit, peer, body, from, true, 0);

		if (ret)
			return ret;
		from += body.length;
		span = (struct span){ span.address + body.length, tail, span.extent };
	}
	return copy_by_kernel(visit, peer, span, from, true, tail);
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

	if (is_frozen(peer->arena->header, span))
		return -EBUSY;
	errand_offer(visit, peer, second, local + first.length, write);

	int ret = reach_by_kernel(visit, peer, first, local, write);

	if (errand_settle(visit) || ret)
		return ret;
	return reach_by_kernel(visit, peer, second, local + first.length, write);
}

/* Cuts off the start of a span, up to the first edge of its extent. */
static struct span first_piece(const struct peer *peer, struct span span)
{
	const struct extent_record *extent =
		&peer->arena->header->extents[span.extent % MAX_EXTENTS];

	if (peer->is_self || !span.extent || load_acquire(&extent->id) != span.extent)
		return span;

	uint64_t start = load_relaxed(&extent->start), end = load_relaxed(&extent->end);
	uint64_t edge = span.address < start ? start : end;

	if (edge > span.address)
		span.length = (uint32_t)min_u64(span.length, edge - span.address);
	return span;
}

static int transfer(struct visit *visit, struct peer *peer, struct span span, char *local,
		    bool write)
{
	while (span.length) {
		struct span piece = first_piece(peer, span);
		char *mapped = reach_mapped(visit, peer, piece);
		int ret;

		if (!mapped && piece.length >= ERRAND_FROM_BYTES && !peer->is_self &&
		    peer->copy_way == COPY_PROCESS_VM) {
			piece.length -= write ? 8 : 0; /* the tail must follow */
			ret = copy_with_help(visit, peer, piece, local, write);
		} else if (mapped && write)
			ret = reach_write_mapped(visit, mapped, local, piece);
		else if (mapped)
			ret = reach_read_mapped(visit, peer, local, mapped, piece.length);
		else if (write)
			ret = write_by_kernel(visit, peer, piece, local);
		else
			ret = copy_by_kernel(visit, peer, piece, local, false, 0);
		if (ret)
			return ret;
		local += piece.length;
		span.address += piece.length;
		span.length -= piece.length;
	}
	return 0;
}

int reach_write(struct visit *visit, struct peer *peer, struct span span, const void *from)
{
	return transfer(visit, peer, span, (char *)from, true);
}

int reach_read(struct visit *visit, struct peer *peer, struct span span, void *to)
{
	return transfer(visit, peer, span, to, false);
}

static uint64_t atomic_result(const struct atomic_request *request, uint64_t original)
{
	if (request->is_add)
		return original + request->compare_add;
	return original == request->compare_add ? request->swap : original;
}

int reach_atomic(struct visit *visit, struct peer *peer, struct span span,
		 const struct atomic_request *request, uint64_t *original)
{
	char *mapped = reach_mapped(visit, peer, span);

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

	int ret = copy_by_kernel(visit, peer, span, (char *)original, false, 0);

	if (ret)
		return ret;

	uint64_t value = atomic_result(request, *original);

	return value == *original ? 0 : copy_by_kernel(visit, peer, span, (char *)&value, true, 0);
}
