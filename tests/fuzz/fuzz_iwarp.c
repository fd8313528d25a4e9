/* The input as an MPA frame, and as the stream of a connection that has work outstanding. */
#include "../simulation/node.h"

#include "fuzz.h"
#include "hca/qp_modify.h"

#include "manager/cm/mpa_terms.h"
#include "proto/bytes.h"
#include "transport/iwarp/iwarp.h"

#define REGION_BYTES 4096

const char *const fuzz_words[] = {
	"MPA ID Req Frame", "MPA ID Rep Frame", "\x50\x02", "\x01", "\x02", "\x03", NULL
};

static struct node node;
static struct iwarp iwarp;

static ssize_t discard(struct stream_sink *sink, const struct iovec *parts, unsigned count)
{
	(void)sink, (void)count;
	return (ssize_t)parts->iov_len;
}

static void run(struct qp *qp)
{
	(void)qp;
	iwarp_transmit(&iwarp, 0);
}

static void check_start(const uint8_t *data, size_t size)
{
	struct rdma_ucm_conn_param param = { .responder_resources = 255, .initiator_depth = 255 };
	struct stream_terms terms = { .ready = MPA_READY_WRITE };
	uint8_t frame[MPA_MAX_START_BYTES];
	struct mpa_start start;
	size_t length = mpa_start_decode(data, size, &start);

	require(length <= MPA_MAX_START_BYTES);
	if (!length || length > size)
		return;
	require(mpa_start_encode(&start, frame) == length);
	if (start.is_reply)
		mpa_take_reply(node.qp->session->fabric, &start, &terms);
	else
		mpa_make_reply(node.qp->session->fabric, &start, &param, &terms);
	require(terms.ird <= MAX_OWED && terms.ord <= MAX_OWED);
}

/* From few enough values that a segment often gets past the checks. */
static void receive_plausible(struct input *input)
{
	uint8_t fpdu[MPA_LENGTH_BYTES + RDMAP_MAX_HEADER_BYTES + 1024] = { 0 }, *at = fpdu;
	struct segment segment = { .opcode = take(input) % RDMAP_OPCODES };
	enum ddp_queue queue = rdmap_queue(segment.opcode);
	uint8_t choice = take(input), place = take(input);
	bool has_payload = queue == DDP_TAGGED ||
			   (segment.opcode >= RDMAP_SEND && segment.opcode <= RDMAP_TERMINATE);
	size_t length = has_payload ? choice / 4 % 4 * 200U : 0;

	segment.is_last = choice % 4 || !has_payload;
	segment.msn = queue == DDP_TAGGED ? 0 : iwarp.taken_msn[queue] + 1;
	segment.message_offset = iwarp.inbound.has_receive ? iwarp.inbound.length : 0;
	segment.sink = segment.source =
		(struct tagged){ node.mr->key, place < 128 ? iwarp.reply_offset
							   : REGION_BYTES - (place - 140U) * 4ULL };
	segment.read_length = choice * 4U;
	segment.request_id = node.qp->sq.executed;
	length += rdmap_encode(&segment, fpdu + MPA_LENGTH_BYTES);
	bytes_put(&at, MPA_LENGTH_BYTES, length);
	if (choice >= 240)
		fpdu[MPA_LENGTH_BYTES + take(input) % length] ^= place;
	iwarp_receive(&iwarp, fpdu, place % 8);
	iwarp_receive(&iwarp, fpdu + place % 8, mpa_fpdu_bytes(fpdu) - place % 8);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const enum ibv_wr_opcode kinds[] = { IBV_WR_SEND, IBV_WR_RDMA_READ,
						    IBV_WR_ATOMIC_CMP_AND_SWP };
	static struct stream_sink sink = { discard };
	struct input input = { data, size };
	uint8_t choice = take(&input);
	struct stream_terms terms = { .max_ulpdu = 300,
				      .ird = 2,
				      .ord = 2,
				      .ready = choice % 3,
				      .is_initiator = choice & 4 };

	node_init(&node, IBV_QPT_RC, REGION_BYTES, run);
	check_start(data, size);
	qp_establish(node.qp, &(struct ibv_qp_attr){ .port_num = 1, .max_dest_rd_atomic = 2 },
		     &terms.dgid);
	iwarp_init(&iwarp, node.qp, &sink, &terms, 0);
	for (int i = 0; i < 4; i++) {
		enum ibv_wr_opcode opcode = kinds[take(&input) % ARRAY_SIZE(kinds)];
		struct ibv_sge sge =
			node_slice(&node, 0, opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? 8 : 400);

		require(!front_post(
			node.qp,
			(struct request){ .sges = &sge, .num_sge = 1, .opcode = (uint8_t)opcode }));
		node_post_receive(&node, 0, node_slice(&node, REGION_BYTES - 600, 600));
	}
	if (choice >= 192)
		iwarp_receive(&iwarp, input.data, input.size);
	while (choice < 192 && input.size && node.qp->state == IBV_QPS_RTS) {
		receive_plausible(&input);
		run(node.qp);
	}
	node_fini(&node);
	iwarp_fini(&iwarp);
	return 0;
}
