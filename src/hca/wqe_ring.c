#include "hca/wqe_ring.h"

#include "hca/dma.h"

/* More would hold up the message that asked for them. */
#define FETCH_BYTES 512

/* One fetch, with copies of what a cancelled visitor could see change. */
struct fetch {
	struct visit *visit;
	struct peer *peer;
	struct rq_record *rq;
	const struct wqe_ring *ring;
	struct rq_layout layout;
	uint32_t stride, max_sge;
	bool is_shared;
};

/* A WQE that cannot be read is given a buffer that no message can reach. */
static void spoil(uint8_t *wqe, uint32_t stride)
{
	memset(wqe, 0, stride);
	for (uint32_t at = 0; at < stride; at += SEGMENT_BYTES)
		wqe[at + sizeof(__be32) - 1] = 1;
}

static bool copy_wqe(const struct fetch *fetch, const uint8_t *wqe, uint64_t position,
		     uint32_t number)
{
	const struct guard *guard = &fetch->visit->guard;
	union {
		struct receive_wqe wqe;
		uint8_t bytes[sizeof(struct receive_wqe) + MAX_SGE * sizeof(struct ibv_sge)];
	} copy;
	uint32_t count = 0;

	for (uint32_t at = fetch->ring->first_segment * SEGMENT_BYTES;
	     at < fetch->stride && count < fetch->max_sge; at += SEGMENT_BYTES) {
		struct data_segment segment;

		memcpy(&segment, wqe + at, sizeof(segment));
		if (segment.key == htobe32(KEY_ENDS_LIST))
			break;
		/* The top bit asks for padding, and no length stands for the longest. */
		copy.wqe.sges[count++] =
			(struct ibv_sge){ be64toh(segment.address),
					  (be32toh(segment.length) & ~SEGMENT_IS_INLINE)
						  ?: MAX_MESSAGE_BYTES,
					  be32toh(segment.key) };
	}
	store_relaxed(&copy.wqe.claim, position);
	copy.wqe.num_sge = count;
	if (!guard_copy(guard, rq_wqe(&fetch->layout, number), &copy,
			sizeof(copy.wqe) + count * sizeof(struct ibv_sge)))
		return false;
	if (!fetch->is_shared)
		return true;
	/* The place after the last that is posted says where the list goes on. */
	uint32_t next = fetch->ring->is_list ? (uint32_t)wqe[2] << 8 | wqe[3] : number + 1;

	return guard_store32(guard, rq_ring_entry(&fetch->layout, position + 1),
			     next & fetch->layout.mask);
}

/* Copies up to `count` WQEs from that position on. Returns how many, or a negative errno. */
static int copy_run(const struct fetch *fetch, uint64_t position, uint32_t count)
{
	uint32_t mask = fetch->layout.mask;
	uint32_t first =
		mask & (fetch->is_shared ? load_relaxed(rq_ring_entry(&fetch->layout, position))
					 : (uint32_t)position);
	uint8_t wqes[MAX_RING_STRIDE];
	uint32_t done = 0;

	count = (uint32_t)min_u64(min_u64(count, mask + 1 - first),
				  max_u64(FETCH_BYTES / fetch->stride, 1));
	int ret = dma_pass(fetch->visit, fetch->peer,
			   dma_range(fetch->ring->wqes, (uint64_t)first * fetch->stride,
				     count * fetch->stride),
			   wqes, false);

	if (ret == -EINTR || ret == -EBUSY)
		return ret;
	if (ret)
		spoil(wqes, count * fetch->stride);
	/* A list runs on in order, as a rule. */
	do
		if (!copy_wqe(fetch, wqes + (size_t)done * fetch->stride, position + done,
			      first + done))
			return -EINTR;
	while (++done < count &&
	       (!fetch->is_shared ||
		load_relaxed(rq_ring_entry(&fetch->layout, position + done)) == first + done));
	return (int)done;
}

static int fetch_locked(const struct fetch *fetch)
{
	struct rq_record *rq = fetch->rq;
	uint64_t posted = load_relaxed(&rq->posted);
	__be32 counter;
	int ret = dma_pass(fetch->visit, fetch->peer,
			   dma_range(fetch->ring->doorbell_record, 0, sizeof(counter)), &counter,
			   false);

	if (ret)
		return ret == -EINTR || ret == -EBUSY ? ret : 0;
	/* A counter that is too far ahead must not make us write over what is still to be taken. */
	uint64_t room = fetch->layout.mask + 1ULL - fetch->ring->is_list -
			(posted - load_acquire(&rq->taken));
	uint64_t end = posted + min_u64((uint16_t)(be32toh(counter) - posted), room);

	for (bool is_first = true; posted != end && (is_first || load_relaxed(&rq->limit));
	     is_first = false) {
		if ((ret = copy_run(fetch, posted, (uint32_t)(end - posted))) < 0)
			return ret;
		if (!guard_store64(&fetch->visit->guard, &rq->posted, posted += (uint32_t)ret))
			return -EINTR;
	}
	return 0;
}

NOINLINE int wqe_ring_fetch(struct visit *visit, struct peer *peer, struct rq_record *rq)
{
	struct wqe_ring *ring = arena_at(peer->arena, rq->wqe_ring);
	struct fetch fetch = { visit,
			       peer,
			       rq,
			       ring,
			       .max_sge = (uint32_t)min_u64(rq->max_sge, MAX_SGE),
			       .is_shared = rq->shared };

	if (!ring || !match_layout(peer->arena, rq, &fetch.layout))
		return refuse(-EBUSY, "a receive queue cannot be mapped");
	fetch.stride = 1U << min_u64(ring->log_stride, log2_ceil(MAX_RING_STRIDE));
	if (!visit_lock(visit, &ring->lock))
		return -EINTR;
	int ret = fetch_locked(&fetch);

	visit_unlock(visit, &ring->lock);
	return ret;
}

static int fetch_at_home(struct visit *visit, struct peer *self, const void *rq)
{
	return wqe_ring_fetch(visit, self, (struct rq_record *)rq);
}

void wqe_ring_fetch_own(struct session *session, struct rq_record *rq)
{
	if (wqe_ring_is_due(rq, load_acquire(&rq->taken)))
		dma_work_at_home(session, fetch_at_home, rq);
}
