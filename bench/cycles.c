/*
 * cycles COUNT: two processes connect with librdmacm, send a message and disconnect, so many times.
 * Prints the rate, and what each and the manager hold after a tenth of the cycles and after all.
 */
#include "holdings.h"
#include "queues.h"

#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#define RESOLVE_MS 10000
#define SETTLE_US 300000

static struct rdma_event_channel *events;

static struct rdma_cm_id *await_event(enum rdma_cm_event_type type)
{
	static struct rdma_cm_id *caller; /* whose request may overtake the last one's end */
	struct rdma_cm_id *id = type == RDMA_CM_EVENT_CONNECT_REQUEST ? caller : NULL;
	struct rdma_cm_event *event;

	caller = id ? NULL : caller;
	while (!id) {
		MUST(rdma_get_cm_event(events, &event));
		if (event->event == type)
			id = event->id;
		else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
			caller = event->id;
		else if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT)
			errx(EXIT_FAILURE, "%s instead of %s", rdma_event_str(event->event),
			     rdma_event_str(type));
		rdma_ack_cm_event(event);
	}
	return id;
}

/* librdmacm makes the CQs and their channels. */
static struct ibv_mr *equip(struct rdma_cm_id *id)
{
	static uint64_t buffer;

	MUST(rdma_create_qp(
		id, NULL,
		&(struct ibv_qp_init_attr){ .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC }));
	return need(ibv_reg_mr(id->pd, &buffer, sizeof(buffer), ALL_RIGHTS), "a region");
}

static void finish(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	rdma_destroy_qp(id);
	MUST(ibv_dereg_mr(mr));
	MUST(rdma_destroy_id(id));
}

static void serve(int port_pipe, struct sockaddr_in address)
{
	struct rdma_cm_id *listener;

	events = need(rdma_create_event_channel(), "an event channel");
	MUST(rdma_create_id(events, &listener, NULL, RDMA_PS_TCP) ||
	     rdma_bind_addr(listener, (struct sockaddr *)&address) || rdma_listen(listener, 1));
	address.sin_port = rdma_get_src_port(listener);
	MUST(write(port_pipe, &address.sin_port, sizeof(address.sin_port)) < 0);
	for (;;) {
		struct rdma_cm_id *id = await_event(RDMA_CM_EVENT_CONNECT_REQUEST);
		struct ibv_mr *mr = equip(id);

		post_receive(id->qp, mr);
		MUST(rdma_accept(id, NULL));
		await_event(RDMA_CM_EVENT_ESTABLISHED);
		await_message(id->recv_cq);
		MUST(rdma_disconnect(id));
		await_event(RDMA_CM_EVENT_DISCONNECTED);
		finish(id, mr);
	}
}

static void call(struct sockaddr_in address)
{
	struct rdma_cm_id *id;

	MUST(rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	MUST(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, RESOLVE_MS));
	await_event(RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(rdma_resolve_route(id, RESOLVE_MS));
	await_event(RDMA_CM_EVENT_ROUTE_RESOLVED);

	struct ibv_mr *mr = equip(id);

	MUST(rdma_connect(id, &(struct rdma_conn_param){ .retry_count = 7, .rnr_retry_count = 7 }));
	await_event(RDMA_CM_EVENT_ESTABLISHED);
	post_send(id->qp, mr);
	await_event(RDMA_CM_EVENT_DISCONNECTED);
	rdma_disconnect(id);
	finish(id, mr);
}

static void print_holdings(const char *when, pid_t server)
{
	struct holdings all[3];

	usleep(SETTLE_US);
	all[0] = holdings_of(getpid());
	all[1] = holdings_of(server);
	holdings_of_fabric(&all[2]);
	printf("%s_descriptors %ld\n%s_kib %ld\n", when,
	       all[0].descriptors + all[1].descriptors + all[2].descriptors, when,
	       all[0].kib + all[1].kib + all[2].kib);
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0, tenth = count / 10;
	int port_pipe[2];

	if (tenth <= 0)
		errx(2, "usage: cycles COUNT, which is 10 or more");
	MUST(pipe(port_pipe));

	pid_t server = fork();

	MUST(server < 0);
	if (!server) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		serve(port_pipe[1], address);
	}
	close(port_pipe[1]);
	MUST(read(port_pipe[0], &address.sin_port, sizeof(address.sin_port)) <= 0);
	events = need(rdma_create_event_channel(), "an event channel");
	for (long i = 0; i < tenth; i++)
		call(address);
	print_holdings("early", server);

	double start_s = seconds_now();

	for (long i = tenth; i < count; i++)
		call(address);
	printf("per_second %f\n", (double)(count - tenth) / (seconds_now() - start_s));
	print_holdings("late", server);
	return 0;
}
