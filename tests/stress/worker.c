/* A worker's main loop, its CQ and events, and the overseer's orders. */
#include "worker.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define POLL_BATCH 8
#define MAX_NAP_NS 300000

struct worker worker;

static struct rdma_cm_id *listener;
static struct ibv_comp_channel *channel; /* NULL if this worker only polls */
static bool is_armed;
static double event_due_s; /* 0 unless a completion has come since the CQ was armed */

struct sockaddr_in worker_address(unsigned number)
{
	/* The first port of either device. */
	return (struct sockaddr_in){ AF_INET, 0, { htonl(INADDR_LOOPBACK | (number % 2) << 8) } };
}

/* Its counts lie in the heap, and so in pages that move with the regions beside them. */
static void *keep_counting(void *unused)
{
	for (;;) {
		volatile uint8_t *counter = calloc(1, 1 + random_below(20000));

		for (uint64_t count = 0; count < 100; count++) {
			require((*counter)++ == count, "a thread's write is lost");
			usleep(100);
		}
		free((void *)counter);
	}
	return unused;
}

static void never_block(int fd)
{
	require(!fcntl(fd, F_SETFL, O_NONBLOCK), "fcntl: %m");
}

static void start(void)
{
	struct sockaddr_in address = worker_address(worker.number);
	pthread_t thread;

	if (worker.number != ELDER && one_in(2)) {
		mallopt(M_ARENA_MAX, 1);
		require(!pthread_create(&thread, NULL, keep_counting, NULL), "pthread_create");
	}
	worker.events = VERB(rdma_create_event_channel());
	require(worker.events, "rdma_create_event_channel: %m");
	MUST(rdma_create_id(worker.events, &listener, NULL, RDMA_PS_TCP));
	MUST(rdma_bind_addr(listener, (struct sockaddr *)&address));
	worker.context = listener->verbs;
	worker.is_iwarp = worker.context->device->transport_type == IBV_TRANSPORT_IWARP;
	channel = one_in(2) ? VERB(ibv_create_comp_channel(worker.context)) : NULL;
	worker.pd = VERB(ibv_alloc_pd(worker.context));
	worker.cq = VERB(ibv_create_cq(worker.context, 4 * SRQ_DEPTH, NULL, channel, 0));
	require(worker.pd && worker.cq, "making a PD and a CQ: %m");
	worker.srq = VERB(
		ibv_create_srq(worker.pd, &(struct ibv_srq_init_attr){ .attr = { SRQ_DEPTH, 2 } }));
	require(worker.srq, "ibv_create_srq: %m");
	worker.shared_buffers = region_create((size_t)SRQ_DEPTH * MAX_MESSAGE_BYTES);
	for (uint64_t number = 0; number < (uint64_t)SRQ_DEPTH; number++)
		traffic_post_receive(NULL, number);
	if (!worker.is_iwarp)
		datagram_start();
	never_block(worker.events->fd);
	never_block(worker.context->async_fd);
	MUST(rdma_listen(listener, CONNECTIONS));
	worker.seat->port = rdma_get_src_port(listener);
}

static void stop(void)
{
	MUST(rdma_destroy_id(listener));
	if (!worker.is_iwarp)
		datagram_stop();
	MUST(ibv_destroy_srq(worker.srq));
	region_destroy(&worker.shared_buffers);
	MUST(ibv_destroy_cq(worker.cq));
	if (channel)
		MUST(ibv_destroy_comp_channel(channel));
	MUST(ibv_dealloc_pd(worker.pd));
	rdma_destroy_event_channel(worker.events);
}

int worker_poll(void)
{
	struct ibv_wc wcs[POLL_BATCH];
	int count = VERB(ibv_poll_cq(worker.cq, 1 + (int)random_below(POLL_BATCH), wcs));

	require(count >= 0, "ibv_poll_cq gives %d", count);
	if (count && is_armed && event_due_s == 0)
		event_due_s = now_s() + PATIENCE_S;
	for (int i = 0; i < count; i++) {
		if (wcs[i].wr_id >> WORK_SHIFT >= WORK_DATAGRAM)
			datagram_complete(&wcs[i]);
		else
			traffic_complete(&wcs[i]);
		worker.seat->completions += !wcs[i].status;
	}
	return count;
}

static void take_async_event(void)
{
	struct ibv_async_event event;

	if (VERB(ibv_get_async_event(worker.context, &event)))
		return;
	switch (event.event_type) {
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		connection_of(event.element.qp->qp_num)->reached_last_wqe = true;
		/* fall through */
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		require(connection_is_doomed(connection_of(event.element.qp->qp_num)),
			"'%s' for no cause", ibv_event_type_str(event.event_type));
		break;
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		break;
	default:
		fail("the event '%s'", ibv_event_type_str(event.event_type));
	}
	ibv_ack_async_event(&event);
}

static void take_events(bool is_idle)
{
	struct pollfd fds[] = { { worker.events->fd, POLLIN },
				{ worker.context->async_fd, POLLIN },
				{ channel ? channel->fd : -1, POLLIN } };
	struct ibv_cq *cq;
	void *context;

	if (is_idle && channel && !is_armed) {
		MUST(ibv_req_notify_cq(worker.cq, 0));
		while (worker_poll())
			is_idle = false;
		is_armed = true;
	}
	ppoll(fds, 3, &(struct timespec){ .tv_nsec = is_idle ? random_below(MAX_NAP_NS) : 0 },
	      NULL);
	if (fds[0].revents)
		connection_take_event();
	if (fds[1].revents)
		take_async_event();
	if (fds[2].revents) {
		MUST(ibv_get_cq_event(channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		is_armed = false;
		event_due_s = 0;
	}
	require(event_due_s == 0 || now_s() < event_due_s, "an armed CQ has given no event");
}

static bool is_barred(enum order order, unsigned peer)
{
	return order >= ORDER_REST || (order == ORDER_SHUN && peer == board->shunned);
}

/* Returns whether no connection is left that the order bars. */
static bool step_connections(enum order order)
{
	bool has_obeyed = true;

	for (size_t i = 0; i < CONNECTIONS; i++) {
		struct connection *connection = &worker.connections[i];

		if (connection->stage && is_barred(order, connection->peer.worker)) {
			connection_end(connection);
			has_obeyed = false;
		}
		connection_step(connection);
	}
	return has_obeyed;
}

void worker_run(unsigned number, uint64_t seed)
{
	worker.number = number;
	worker.seat = &board->seats[number];
	worker.life = worker.seat->life;
	random_seed(seed);
	start();
	for (;; worker.seat->turns++) {
		uint32_t serial = board->order_serial;
		enum order order = board->order;
		unsigned peer = random_below(WORKERS);
		int polled = worker_poll();

		if (!polled || one_in(8))
			take_events(!polled);
		if (step_connections(order)) {
			if (order == ORDER_LEAVE)
				break;
			if (order == ORDER_REST && worker.seat->obeyed != serial)
				malloc_trim(0); /* so that the census does not count free memory */
			worker.seat->obeyed = serial;
		}
		if (is_barred(order, peer))
			continue;
		if (one_in(20) && worker.seat->established < CONNECTIONS / 2)
			connection_begin(peer);
		if (one_in(8))
			datagram_send(peer);
		if (one_in(100))
			chore();
	}
	stop();
}
