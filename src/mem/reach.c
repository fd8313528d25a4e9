#include "mem/reach.h"

#include "mem/kernel_copy.h"
#include "mem/own.h"
#include "mem/owner_copy.h"
#include "mem/shared_copy.h"

/* x86 keeps the two parts of one system call in order. Elsewhere they are two calls. */
#if defined(__x86_64__)
#define PARTS_STAY_ORDERED true
#else
#define PARTS_STAY_ORDERED false
#endif

static int copy_unmapped(struct visit *visit, struct peer *peer, struct span span, char *local,
			 bool write, uint32_t tail)
{
	int ret = kernel_copy(visit, peer, span, local, write, tail);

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
	    kernel_copy_way(peer, span) == COPY_PROCESS_VM) {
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
	*original = 0;
	int ret = kernel_copy(visit, peer, span, (char *)original, false, 0);

	if (ret)
		return ret;

	uint64_t value = atomic_result(request, *original);

	return value == *original ? 0 : kernel_copy(visit, peer, span, (char *)&value, true, 0);
}

/* Half a word changes by a swap of all of it. */
NOINLINE int reach_atomic_mapped(const struct visit *visit, char *mapped, struct span span,
				 const struct atomic_request *request, uint64_t *original)
{
	unsigned shift = (unsigned)(span.address % sizeof(uint64_t)) * 8;
	uint64_t bits = UINT64_MAX >> (64 - span.length * 8), word = 0;
	enum guard_result result;

	do {
		*original = word >> shift & bits;
		result = guard_cas64(&visit->guard, mapped - shift / 8, &word,
				     (word & ~(bits << shift)) |
					     (atomic_result(request, *original) & bits) << shift);
	} while (result == GUARD_MISMATCH);
	return result == GUARD_CANCELLED ? -EINTR : 0;
}

ALWAYS_INLINE int reach_atomic(struct visit *visit, struct peer *peer, struct span span,
			       const struct atomic_request *request, uint64_t *original)
{
	char *mapped = reach_mapped(visit, peer, span);
	bool is_own = peer->arena == &peer->session->arena;

	if (!mapped && !is_own && kernel_copy_way(peer, span) == COPY_BY_OWNER)
		return owner_copy_atomic(visit, peer, span, request, original);
	if (!visit_lock_word(visit, span.address))
		return -EINTR;
	if (mapped &&
	    unlikely(request->unused_bits || request->kept_bits || span.length != sizeof(uint64_t)))
		return reach_atomic_mapped(visit, mapped, span, request, original);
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
