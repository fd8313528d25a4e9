/* Does what each line of its input says, and answers with a line. Tests inject faults into it. */
#include "../../examples/self.h"

#include <fcntl.h>
#include <poll.h>
#include <time.h>

#define DEPTH 512
#define SLOT_BYTES 64

static struct self self;
static struct ibv_srq *srq;
static struct ibv_qp *connected, *datagram;
static struct ibv_cq *receive_cq;

static struct ibv_qp *create(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = { NULL, self.cq, receive_cq, srq, { 8, 0, 1 }, type, 1 };
	struct ibv_qp *qp = ibv_create_qp(self.pd, &init);

	must(qp, "ibv_create_qp");

	struct ibv_qp_attr attr = self_attributes(qp);

	attr.ah_attr.dlid = 1;
	attr.timeout = 12;
	attr.rnr_retry = 3;
	attr.min_rnr_timer = 12;
	self_connect(qp, attr);
	return qp;
}

static void post_receive(uint64_t slot)
{
	struct ibv_sge sge = self_slice(&self, (slot + 1) * SLOT_BYTES, SLOT_BYTES);
	struct ibv_recv_wr *bad;

	must(!ibv_post_srq_recv(srq, &(struct ibv_recv_wr){ slot, NULL, &sge, 1 }, &bad),
	     "receive");
}

static void set_up(void)
{
	self = self_create(IBV_QPT_RC, (size_t)(DEPTH + 1) * SLOT_BYTES);

	struct ibv_context *context = self.pd->context;

	must((receive_cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0)), "ibv_create_cq");
	must((srq = ibv_create_srq(self.pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1 } })),
	     "srq");
	for (uint64_t slot = 0; slot < DEPTH; slot++)
		post_receive(slot);
	connected = create(IBV_QPT_RC);
	datagram = create(IBV_QPT_UD);

	struct ibv_wq *wq = ibv_create_wq(
		context, &(struct ibv_wq_init_attr){ NULL, IBV_WQT_RQ, 8, 1, self.pd, receive_cq });

	must(wq && !ibv_modify_wq(wq, &(struct ibv_wq_attr){ IBV_WQ_ATTR_STATE, IBV_WQS_RDY }),
	     "wq");
	fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
}

static double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Gives the status, or -1 for a post or a poll that fails. */
static int send_one(struct ibv_qp *qp, struct ibv_send_wr wr, int number)
{
	struct ibv_sge sge = self_slice(&self, 0, sizeof(number));
	struct ibv_send_wr *bad;
	struct ibv_wc wc;
	int got;

	memcpy(self.memory, &number, sizeof(number));
	wr.sg_list = &sge;
	wr.num_sge = 1;
	if (ibv_post_send(qp, &wr, &bad))
		return -1;
	while (!(got = ibv_poll_cq(self.cq, 1, &wc)))
		continue;
	return got < 0 ? -1 : (int)wc.status;
}

/* Prints how many succeeded, and the status of the next. */
static void send_connected(int count, enum ibv_wr_opcode opcode)
{
	struct ibv_send_wr wr = { .opcode = opcode,
				  .wr.rdma = { (uintptr_t)self.memory + 8, self.mr->rkey } };
	struct ibv_wc wc = { 0 };
	int done = 0, status = 0;

	while (done < count && !(status = send_one(connected, wr, done))) {
		while (opcode == IBV_WR_SEND && !ibv_poll_cq(receive_cq, 1, &wc))
			continue;
		if (opcode == IBV_WR_SEND && (status = (int)wc.status))
			break;
		if (opcode == IBV_WR_SEND)
			post_receive(wc.wr_id);
		done++;
	}
	printf("%d %d", done, status);
}

/* Prints the numbers that arrive: `wanted` of them, or with 0 all that come without a long pause.
 */
static void send_datagrams(int count, int wanted)
{
	struct ibv_qp_attr attr = self_attributes(datagram);

	attr.ah_attr.dlid = 1;

	struct ibv_ah *ah = ibv_create_ah(self.pd, &attr.ah_attr);
	struct ibv_wc wc;
	int number;

	for (int i = 0; i < count; i++)
		must(!send_one(datagram,
			       (struct ibv_send_wr){ .opcode = IBV_WR_SEND,
						     .wr.ud = { ah, datagram->qp_num, QKEY } },
			       i),
		     "send");
	for (double end_s = now_s() + (wanted ? 20 : 0.1);;) {
		bool is_late = now_s() > end_s;

		if (ibv_poll_cq(receive_cq, 1, &wc) <= 0) {
			if (is_late)
				break;
			continue;
		}
		memcpy(&number, self.memory + (wc.wr_id + 1) * SLOT_BYTES + sizeof(struct ibv_grh),
		       sizeof(number));
		printf("%d ", number);
		post_receive(wc.wr_id);
		if (!--wanted)
			break;
	}
	ibv_destroy_ah(ah);
}

/* Waits for the first `count`, and prints the types of all. */
static void print_events(int count)
{
	struct ibv_async_event event;

	while (poll(&(struct pollfd){ self.pd->context->async_fd, POLLIN }, 1,
		    count-- > 0 ? 20000 : 0) == 1 &&
	       !ibv_get_async_event(self.pd->context, &event)) {
		printf("%d ", event.event_type);
		ibv_ack_async_event(&event);
	}
}

/* Prints the errno of each. */
static void register_memory(int count)
{
	while (count--) {
		struct ibv_mr *mr = ibv_reg_mr(self.pd, self.memory, 8, 0);

		printf("%d ", mr ? ibv_dereg_mr(mr) : errno);
	}
}

int main(void)
{
	char line[80];

	set_up();
	printf("%u %u\n", connected->qp_num, datagram->qp_num);
	while (!fflush(stdout) && fgets(line, sizeof(line), stdin)) {
		char *rest = strchrnul(line, ' ');
		int first = (int)strtol(rest, &rest, 10), second = (int)strtol(rest, NULL, 10);

		if (!strncmp(line, "send", 4))
			send_connected(first, IBV_WR_SEND);
		else if (!strncmp(line, "write", 5))
			send_connected(first, IBV_WR_RDMA_WRITE);
		else if (!strncmp(line, "datagrams", 9))
			send_datagrams(first, second);
		else if (!strncmp(line, "events", 6))
			print_events(first);
		else
			register_memory(first);
		putchar('\n');
	}
	return 0;
}
