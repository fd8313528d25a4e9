/* The input as a datagram, and as a run of packets for a connection that has work outstanding. */
#include "../simulation/node.h"
#include "fuzz.h"

#include "net/udp.h"
#include "transport/roce/roce.h"

#define REGION_BYTES 4096
#define MTU 256

const char *const fuzz_words[] = { NULL };

static struct node node;
static struct roce roce;
static struct window window;
static struct turn turn;

static void emit(struct packet_sink *sink, const struct packet *packet,
		 const struct scatter_list *payload)
{
	(void)sink;
	require(packet->length <= MTU);
	for (uint32_t i = 0; payload && i < payload->count; i++)
		require(payload->spans[i].address - (uintptr_t)node.memory +
				payload->spans[i].length <=
			REGION_BYTES);
}

static void release(struct packet_sink *sink)
{
	(void)sink;
}

static void run(struct qp *qp)
{
	(void)qp;
	roce_transmit(&roce, &turn, ROCE_POLLED);
}

static void check_decoding(const uint8_t *bytes, size_t length)
{
	uint8_t header[BTH_MAX_HEADER_BYTES];
	struct packet packet;

	if (bth_decode(bytes, length, &packet))
		require(packet.payload == bytes + bth_encode(&packet, header) &&
			packet.payload + packet.length + ICRC_BYTES <= bytes + length);
}

static void take_checked(struct udp_reader *reader, const struct udp_arrival *arrival)
{
	(void)reader;
	check_decoding(arrival->bytes, arrival->length);
}

/* From few enough values that a packet often gets past the checks. */
static struct packet plausible_packet(struct input *input)
{
	static const uint8_t payload[MTU + 4];
	static const uint32_t lengths[] = { 0, 8, MTU, MTU, MTU + 4, MTU + 8, 2 * MTU, UINT32_MAX };
	struct packet packet = { .opcode = take(input) % BTH_OPERATIONS, .payload = payload };
	uint8_t choice = take(input), place = take(input);
	bool is_response = bth_traits(&packet) & BTH_IS_RESPONSE;

	packet.psn = ((is_response ? roce.requester.oldest.psn : roce.responder.taken) +
		      (choice % 4 ? 0 : place % 8 - 4U)) &
		     PSN_MASK;
	packet.wants_ack = choice & 4;
	packet.length = bth_traits(&packet) & BTH_HAS_PAYLOAD ? lengths[choice / 8 % 5] : 0;
	packet.dma_length = place % 2 ? packet.length : lengths[take(input) % ARRAY_SIZE(lengths)];
	packet.address = place < 128 ? place * 8ULL : REGION_BYTES - (place - 160U) * 4ULL;
	packet.immediate = packet.rkey = node.mr->key + (choice == 255);
	packet.syndrome = choice % 2 ? AETH_ACK_NO_CREDIT_COUNT : take(input);
	return packet;
}

static void post_work(struct input *input)
{
	static const enum ibv_wr_opcode kinds[] = { IBV_WR_SEND, IBV_WR_RDMA_READ,
						    IBV_WR_ATOMIC_CMP_AND_SWP,
						    IBV_WR_ATOMIC_WRITE };

	for (int i = 0; i < 4; i++) {
		uint8_t choice = take(input);
		struct ibv_sge sge =
			node_slice(&node, 0, choice % 4 < 2 ? choice / 4 % 3 * MTU + 8U : 8);

		require(!front_post(node.qp,
				    (struct request){ .sges = &sge,
						      .num_sge = 1,
						      .opcode = (uint8_t)kinds[choice % 4] }));
		node_post_receive(&node, 0, node_slice(&node, REGION_BYTES - 600, 600));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct packet_sink sink = { emit, release };
	struct input input = { data, size };
	enum ibv_qp_type type = take(&input) % 4 ? IBV_QPT_RC : IBV_QPT_UC;

	node_init(&node, type, REGION_BYTES, run);
	check_decoding(data, size);
	udp_unpack(node.qp->session->fabric,
		   &(struct udp_arrival){
			   .tuple.address = { node.qp->session->fabric->hosts[0].network.self,
					      node.qp->session->fabric->hosts[0].network.self },
			   .bytes = data,
			   .length = size },
		   take(&input), &(struct udp_reader){ take_checked });

	window_init(&window, 256);
	roce_init(&roce, node.qp, &window);
	turn = (struct turn){ node.qp, &sink, 1 };
	node_connect(&node, (struct ibv_qp_attr){ .path_mtu = IBV_MTU_256,
						  .max_rd_atomic = 2,
						  .max_dest_rd_atomic = 2,
						  .timeout = 10,
						  .retry_cnt = 7,
						  .rnr_retry = 2 });
	if (type == IBV_QPT_RC)
		post_work(&input);
	while (input.size && node.qp->state == IBV_QPS_RTS) {
		struct packet packet = plausible_packet(&input);

		if (type == IBV_QPT_RC || bth_traits(&packet) & (BTH_IS_SEND | BTH_IS_WRITE))
			roce_receive(&roce, &turn, &packet);
		turn.now_ns += (uint64_t)take(&input) << 12;
		if (turn.now_ns >> 12 & 1)
			run(node.qp);
	}
	roce_fini(&roce);
	node_fini(&node);
	return 0;
}
