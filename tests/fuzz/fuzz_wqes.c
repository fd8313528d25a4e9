/* The ConnectX's send and receive WQEs, on each kind of queue. */
#include "connectx.h"
#include "hca/cqe_ring.h"
#include "mlx5/doorbells.h"

const char *const fuzz_words[] = { NULL };

static uint32_t key_of(enum step step)
{
	return number_of(step) << KEY_TAG_BITS;
}

/* Mostly one that could be of some use. */
static void write_segment(struct input *input, uint8_t *at)
{
	const uint32_t keys[] = { key_of(PAGES), key_of(PAGES), key_of(MKEY), 0x400 };
	uint8_t kind = take(input);

	memset(at, 0, SEGMENT_BYTES);
	switch (kind % 8) {
	case 0: /* a remote address */
		field_put(at, FIELD(0, 64), take(input) * 8ULL);
		field_put(at, FIELD(64, 32), keys[kind / 8 % 4]);
		break;
	case 1 ... 3: /* a buffer */
		field_put(at, FIELD(0, 32), kind % 8 == 1 ? 8 : take(input) * 17U);
		field_put(at, FIELD(32, 32), keys[kind / 8 % 4]);
		field_put(at, FIELD(64, 64), take(input) * 8ULL);
		break;
	case 4:
		field_put(at, FIELD(0, 32), SEGMENT_IS_INLINE | take(input) % 40);
		break;
	case 5:
		at[kind / 8 % SEGMENT_BYTES] = take(input);
		break;
	default:
		for (size_t i = 0; kind % 8 == 6 && i < SEGMENT_BYTES; i++)
			at[i] = take(input);
	}
}

/* What comes before a request's buffers, where that is too much to find by chance. */
static uint32_t write_head(struct input *input, enum step step, uint8_t *wqe)
{
	uint8_t *at = wqe + SEGMENT_BYTES;

	if (wqe[3] == WQE_UMR) {
		field_put(wqe, FIELD(96, 32), key_of(MKEY));
		field_put(at, FIELD(0, 1), 1);
		field_put(at, FIELD(0x20, 16), take(input) % 4);
		field_put(at, FIELD(0x30, 16), take(input) & 4);
		field_put(at, FIELD(0x40, 64), 0x203c1001);
		field_put(at + 48, FIELD(0x11, 4), 15);
		field_put(at + 48, FIELD(0xc0, 64), take(input) * 8ULL);
		return 8;
	}
	if (step != UD && step != DCI)
		return 1;
	field_put(at, FIELD(0x40, 32), 1U << 31 | number_of(step == UD ? UD : DCT));
	field_put(at, FIELD(0xe4, 8), 1);
	field_put(at, FIELD(0x140, 64), 0xffff7f000001);
	return 4;
}

static void post(struct input *input, enum step step)
{
	static const uint8_t codes[] = { WQE_NOP,
					 WQE_SEND_INVALIDATE,
					 WQE_RDMA_WRITE,
					 WQE_RDMA_WRITE_IMMEDIATE,
					 WQE_SEND,
					 WQE_SEND_IMMEDIATE,
					 WQE_LSO,
					 WQE_RDMA_READ,
					 WQE_COMPARE_SWAP,
					 WQE_FETCH_ADD,
					 WQE_MASKED_COMPARE_SWAP,
					 WQE_MASKED_FETCH_ADD,
					 WQE_SET_PSV,
					 WQE_UMR,
					 WQE_UMR,
					 WQE_MMO };
	const struct fw_qp *qp = (const struct fw_qp *)objects[step];
	uint8_t wqe[MAX_WQE_BYTES + SEGMENT_BYTES] = {
		take(input) & 9, [3] = codes[take(input) % sizeof(codes)], [11] = WQE_SIGNALLED
	};
	uint32_t counter = qp->announced, count = write_head(input, step, wqe);

	for (unsigned more = take(input) % 8; more; more--)
		write_segment(input, wqe + (size_t)count++ * SEGMENT_BYTES);
	field_put(wqe, FIELD(8, 16), counter);
	field_put(wqe, FIELD(32, 32), qp->object.number << 8 | count);
	for (unsigned changes = take(input) / 100; changes; changes--) {
		size_t at = take(input) % (count * SEGMENT_BYTES);

		wqe[at] = take(input);
	}
	for (size_t at = 0; at < (size_t)count * SEGMENT_BYTES; at += BASIC_BLOCK_BYTES)
		memcpy(queue_of(step) + (size_t)(counter++ % (1 << LOG_BLOCKS)) * BASIC_BLOCK_BYTES,
		       wqe + at, BASIC_BLOCK_BYTES);
	field_put(queue_of(step) + RECORD_AT, FIELD(32, 32),
		  take(input) > 250 ? take(input) * 200U : counter);
	fw_ring_doorbell(&firmware, UAR_SEND, htobe64(qp->object.number << 8));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const enum step queues[] = { RC, UD, DCI, SQ };
	struct input input = { data, size };
	uint8_t in[COMMAND_BYTES];

	connectx_begin();
	for (enum step step = PD; step < STEPS; step++) {
		write_command(step, in);
		require(!run_command(step, in, sizeof(in)));
	}
	hca_unlock(&adapter->hca);
	for (size_t i = 0; i < 4; i++)
		write_segment(&input, queue_of(RMP) + i * SEGMENT_BYTES);
	field_put(queue_of(RMP) + RECORD_AT, FIELD(0, 32), take(&input));
	while (input.size) {
		const struct cqe_ring *ring = ((const struct fw_cq *)objects[CQ])->cq->ring;
		enum step step = queues[take(&input) % ARRAY_SIZE(queues)];
		const struct fw_qp *qp = (const struct fw_qp *)objects[step];
		uint32_t written = cqe_ring_written(ring), fetched = qp->fetched,
			 executed = qp->qp->sq.executed;

		post(&input, step);
		/* Nothing that has been fetched is lost, and an error has its CQE. */
		require(qp->fetched == fetched || qp->qp->sq.executed != executed ||
			qp->qp->sq.posted != executed);
		require(!qp->qp->sq.has_failed || qp->qp->sq.executed == executed ||
			cqe_ring_written(ring) != written);
		front_serve(adapter);
	}
	hca_lock(&adapter->hca);
	connectx_end();
	return 0;
}
