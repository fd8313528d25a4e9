/*
 * The 64-byte UDP frames of 1,000 flows that a process on one CPU gets in a second from one on
 * another. Both kinds send and receive them in batches.
 *
 *   frames CPU CPU verbs RULES      from softhca1 to softhca0. 1,000 rules are one for each flow,
 *                                   with eight masks among them; one rule takes all UDP.
 *   frames CPU CPU packet IF IF     between AF_PACKET sockets
 */
#include "pin.h"
#include "proto/bytes.h"
#include "proto/offload.h"
#include "util/os.h"

#include <infiniband/verbs.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME_BYTES 64
#define FLOWS 1000U
#define MASKS 8
#define BATCH 40
#define DEPTH 1000
#define WARM_UP_NS (200 * NS_PER_MS)
#define MEASURE_NS NS_PER_S

static uint8_t frames[FLOWS][FRAME_BYTES] CACHE_ALIGNED;
static struct ibv_qp *qp;
static struct ibv_sge sges[FLOWS];
static struct ibv_send_wr sends[FLOWS];
static struct ibv_recv_wr receives[FLOWS];
static struct iovec parts[FLOWS];
static struct mmsghdr messages[FLOWS];
static int packet_socket;

static void must(bool worked, const char *what)
{
	if (!worked)
		err(EXIT_FAILURE, "%s", what);
}

static uint32_t source_of(uint32_t flow)
{
	return 10U << 24 | flow << 8;
}

static void make_frames(void)
{
	for (uint32_t flow = 0; flow < FLOWS; flow++) {
		uint8_t *at = frames[flow];
		struct frame frame;

		bytes_put(&at, MAC_BYTES, 0x020000000001);
		bytes_put(&at, MAC_BYTES, 0x020000000002);
		bytes_put(&at, 2, ETH_P_IP);
		bytes_put(&at, 8, 0x45ULL << 56);
		bytes_put(&at, 4, 64 << 24 | IPPROTO_UDP << 16);
		bytes_put(&at, 8, (uint64_t)source_of(flow) << 32 | 0x0b000001);
		bytes_put(&at, 4, 9 << 16 | (10000 + flow));
		frame_parse(&frame, FRAME_ETHERNET, frames[flow], FRAME_BYTES);
		offload_set_end(&frame, frames[flow], FRAME_BYTES);
		offload_fill(&frame, frames[flow], FRAME_BYTES);
	}
}

static void open_verbs(int device)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	must(list && list[0] && list[1], "two devices");

	struct ibv_context *context = ibv_open_device(list[device]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, frames, sizeof(frames), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp_attr attr = { IBV_QPS_INIT, .port_num = 1 };

	qp = ibv_create_qp(
		pd, &(struct ibv_qp_init_attr){
			    NULL, cq, cq, NULL, { DEPTH, DEPTH, 1, 1 }, IBV_QPT_RAW_PACKET });
	must(qp && mr, "a raw packet queue pair");
	for (; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		must(!ibv_modify_qp(qp, &attr,
				    IBV_QP_STATE |
					    (attr.qp_state == IBV_QPS_INIT ? IBV_QP_PORT : 0)),
		     "ibv_modify_qp");
	for (uint32_t i = 0; i < FLOWS; i++) {
		bool is_last = i % BATCH == BATCH - 1;

		sges[i] = (struct ibv_sge){ (uintptr_t)frames[i], FRAME_BYTES, mr->lkey };
		sends[i] = (struct ibv_send_wr){ i,	      is_last ? NULL : &sends[i + 1],
						 &sges[i],    1,
						 IBV_WR_SEND, is_last ? IBV_SEND_SIGNALED : 0 };
		receives[i] =
			(struct ibv_recv_wr){ i, is_last ? NULL : &receives[i + 1], &sges[i], 1 };
	}
}

static void add_rules(uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		struct {
			struct ibv_flow_attr attr;
			struct ibv_flow_spec_ipv4 ip;
			struct ibv_flow_spec_tcp_udp udp;
		} rule = { { .size = sizeof(rule),
			     .priority = (uint16_t)i,
			     .num_of_specs = 2,
			     .port = 1 },
			   { IBV_FLOW_SPEC_IPV4,
			     sizeof(rule.ip),
			     { htobe32(source_of(i)) },
			     { count > 1 ? htobe32(UINT32_MAX << i % MASKS) : 0 } },
			   { IBV_FLOW_SPEC_UDP,
			     sizeof(rule.udp),
			     { htobe16((uint16_t)(10000 + i)) },
			     { count > 1 ? UINT16_MAX : 0 } } };

		must(ibv_create_flow(qp, &rule.attr), "ibv_create_flow");
	}
}

static void post_receives(uint64_t first)
{
	struct ibv_recv_wr *bad;

	must(!ibv_post_recv(qp, &receives[first], &bad), "ibv_post_recv");
}

static void open_packet(const char *interface, bool receives_all)
{
	struct sockaddr_ll address = { AF_PACKET, receives_all ? htobe16(ETH_P_IP) : 0,
				       (int)if_nametoindex(interface) };

	packet_socket = socket(AF_PACKET, SOCK_RAW, 0);
	must(packet_socket >= 0 &&
		     !bind(packet_socket, (struct sockaddr *)&address, sizeof(address)) &&
		     !setsockopt(packet_socket, SOL_PACKET, PACKET_QDISC_BYPASS, &(int){ 1 },
				 sizeof(int)),
	     "an AF_PACKET socket");
	for (uint32_t i = 0; i < FLOWS; i++) {
		parts[i] = (struct iovec){ frames[i], FRAME_BYTES };
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = &parts[i], .msg_iovlen = 1 };
	}
}

static void send_batch(uint32_t first)
{
	struct ibv_send_wr *bad;
	struct ibv_wc wc;

	if (!qp) {
		sendmmsg(packet_socket, &messages[first], BATCH, 0);
		return;
	}
	must(!ibv_post_send(qp, &sends[first], &bad), "ibv_post_send");
	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		continue;
	must(!wc.status, "a send");
}

static uint64_t receive_batch(void)
{
	struct ibv_wc wcs[BATCH];
	int count = qp ? ibv_poll_cq(qp->recv_cq, BATCH, wcs)
		       : recvmmsg(packet_socket, messages, BATCH, MSG_DONTWAIT, NULL);

	for (int i = 0; qp && i < count; i++) {
		must(!wcs[i].status && wcs[i].byte_len == FRAME_BYTES, "a receive");
		if (wcs[i].wr_id % BATCH == BATCH - 1)
			post_receives(wcs[i].wr_id + 1 - BATCH);
	}
	return count > 0 ? (uint64_t)count : 0;
}

static double rate_over(uint64_t duration_ns)
{
	uint64_t start_ns = os_now_ns(), count = 0;

	while (os_now_ns() - start_ns < duration_ns)
		for (int i = 0; i < 16; i++)
			count += receive_batch();
	return (double)count * NS_PER_S / (double)(os_now_ns() - start_ns);
}

int main(int argc, char **argv)
{
	bool by_verbs = argc == 5 && !strcmp(argv[3], "verbs");

	if (!by_verbs && (argc != 6 || strcmp(argv[3], "packet") != 0))
		errx(2, "usage: frames CPU CPU verbs RULES | frames CPU CPU packet IF IF");
	make_frames();

	pid_t sender = fork();

	must(sender >= 0, "fork");
	pin(argv[1 + !sender]);
	if (by_verbs)
		open_verbs(!sender);
	else
		open_packet(argv[4 + !sender], sender);
	if (!sender) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		for (uint32_t first = 0;; first = (first + BATCH) % FLOWS)
			send_batch(first);
	}
	for (uint64_t first = 0; by_verbs && first < FLOWS; first += BATCH)
		post_receives(first);
	if (by_verbs)
		add_rules((uint32_t)strtoul(argv[4], NULL, 10));
	rate_over(WARM_UP_NS);
	printf("%.0f\n", rate_over(MEASURE_NS));
	kill(sender, SIGKILL);
	waitpid(sender, NULL, 0);
	return 0;
}
