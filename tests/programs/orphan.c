/*
 * A program whose manager is about to be killed. It ends with status 0 if all went as on an adapter
 * that is unplugged.
 *
 *   orphan wait    has a thread wait in each call that can, and prints "ready"
 *   orphan verbs   the same for the verbs alone, whose device a fault is about to remove
 *   orphan work    makes rounds of calls, with a partner running, until one fails
 *   orphan leave   needs no kill: its main thread leaves, and the last of the others ends it
 */
#include "caller.h"

#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/umad.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAD_BYTES 256
#define WAITS_IN_VERBS 4

static struct end caller, listener, accepted, deaf, idle;
static struct rdma_cm_id *unanswered, *unasked;
static int mad_port = -1;

static void await_fatal_event(struct ibv_context *context)
{
	struct ibv_async_event event;
	bool was_fatal = false;

	while (!ibv_get_async_event(context, &event)) {
		was_fatal |= event.event_type == IBV_EVENT_DEVICE_FATAL;
		ibv_ack_async_event(&event);
	}
	insist(was_fatal && errno == EIO, "the fatal event, and then EIO");
	insist(!ibv_alloc_pd(context) && errno == EIO, "refusing new objects");
}

static void wait_for_async_event(void)
{
	await_fatal_event(caller.id->verbs);
}

static void wait_on_idle_channel(void)
{
	struct ibv_cq *cq;
	void *unused;

	insist(ibv_get_cq_event(idle.channel, &cq, &unused) && errno == EIO,
	       "an idle channel's EIO");
	insist(poll(&(struct pollfd){ idle.channel->fd, POLLIN }, 1, 0) == 1, "a channel's end");
}

static void wait_for_flush(void)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *unused;

	insist(!ibv_get_cq_event(accepted.channel, &cq, &unused), "the event of a flush");
	ibv_ack_cq_events(cq, 1);
	while (!ibv_poll_cq(cq, 1, &wc))
		sched_yield();
	insist(wc.status == IBV_WC_WR_FLUSH_ERR, "a flush");
}

static void poll_for_flush(void)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(caller.cq, 1, &wc))
		sched_yield();
	insist(wc.status == IBV_WC_WR_FLUSH_ERR, "a flush");
}

static void await_removal(const struct end *end)
{
	struct rdma_cm_event *event;

	insist(!rdma_get_cm_event(end->events, &event) && event->id == end->id &&
		       event->event == RDMA_CM_EVENT_DEVICE_REMOVAL,
	       "RDMA_CM_EVENT_DEVICE_REMOVAL");
	rdma_ack_cm_event(event);
	insist(rdma_get_cm_event(end->events, &event) && errno == EIO, "EIO after the removal");
}

static void wait_as_caller(void)
{
	await_removal(&caller);
}

static void wait_as_accepted(void)
{
	await_removal(&accepted);
}

static void wait_as_listener(void)
{
	struct rdma_cm_event *event;

	insist(rdma_get_cm_event(listener.events, &event) && errno == EIO, "a listener's EIO");
}

static void wait_in_connect(void)
{
	insist(rdma_connect(unanswered, NULL) && errno == ENODEV, "rdma_connect's ENODEV");
}

static void wait_for_request(void)
{
	struct rdma_cm_id *id;

	insist(rdma_get_request(unasked, &id) && errno == EIO, "rdma_get_request's EIO");
}

static void wait_for_mad(void)
{
	_Alignas(struct ib_user_mad) char mad[sizeof(struct ib_user_mad) + MAD_BYTES];
	int length = MAD_BYTES;

	insist(mad_port < 0 || umad_recv(mad_port, mad, &length, -1) == -EIO, "umad_recv's EIO");
}

/* Without a channel, each call waits for its own event. */
static struct rdma_cm_id *make_endpoint(__be16 port, int flags)
{
	struct rdma_addrinfo *address, hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct rdma_cm_id *id = NULL;
	char service[8];

	snprintf(service, sizeof(service), "%u", ntohs(port));
	insist(!rdma_getaddrinfo("127.0.0.1", service, &hints, &address) &&
		       !rdma_create_ep(&id, address, NULL, &init),
	       "rdma_create_ep");
	rdma_freeaddrinfo(address);
	return id;
}

static void set_up(void)
{
	struct ibv_port_attr port;

	insist(end_connect_within(&caller, &listener, &accepted) && end_listen(&deaf, 0) &&
		       !ibv_req_notify_cq(accepted.cq, 0),
	       "connecting");
	insist((idle.channel = ibv_create_comp_channel(caller.id->verbs)) &&
		       (idle.cq = ibv_create_cq(caller.id->verbs, 1, NULL, idle.channel, 0)) &&
		       !ibv_req_notify_cq(idle.cq, 0),
	       "making a CQ");
	unanswered = make_endpoint(rdma_get_src_port(deaf.id), 0);
	unasked = make_endpoint(0, RAI_PASSIVE);
	insist(!rdma_listen(unasked, 1) && !ibv_query_port(caller.id->verbs, 1, &port),
	       "listening");
	if (port.link_layer == IBV_LINK_LAYER_INFINIBAND)
		insist((mad_port = umad_open_port(NULL, 0)) >= 0, "umad_open_port");
}

static void *run(void *wait)
{
	((void (*)(void))wait)();
	return NULL;
}

static void wait_everywhere(bool in_verbs_alone)
{
	static void (*const waits[])(void) = {
		wait_for_async_event, wait_on_idle_channel, wait_for_flush,   poll_for_flush,
		wait_as_caller,	      wait_as_accepted,	    wait_as_listener, wait_in_connect,
		wait_for_request,     wait_for_mad,
	};
	pthread_t threads[sizeof(waits) / sizeof(*waits)];
	size_t count = in_verbs_alone ? WAITS_IN_VERBS : sizeof(waits) / sizeof(*waits);

	set_up();
	for (size_t i = 0; i < count; i++)
		insist(!pthread_create(&threads[i], NULL, run, (void *)waits[i]), "pthread_create");
	insist(in_verbs_alone || poll(&(struct pollfd){ deaf.events->fd, POLLIN }, 1, -1) == 1,
	       "the request");
	puts("ready");
	fflush(stdout);
	for (size_t i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	rdma_destroy_ep(unanswered);
	rdma_destroy_ep(unasked);
	insist(mad_port < 0 || !umad_close_port(mad_port), "umad_close_port");
	end_close(&idle);
	end_close(&deaf);
	end_close(&caller);
	end_close(&accepted);
	end_close(&listener);
}

static void work(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;

	while (context && caller_round())
		continue;
	if (context) {
		await_fatal_event(context);
		insist(!ibv_close_device(context), "ibv_close_device");
	}
	ibv_free_device_list(devices);
}

static void *outlive(void *main_thread)
{
	pthread_join((pthread_t)main_thread, NULL);
	insist(end_exchange(&caller), "traffic after the main thread");
	fputs("done", stdout); /* which only exit() flushes */
	return NULL;
}

static void leave(void)
{
	pthread_t thread;

	insist(end_connect_within(&caller, &listener, &accepted) &&
		       !pthread_create(&thread, NULL, outlive, (void *)pthread_self()),
	       "connecting");
	pthread_exit(NULL);
}

int main(int argc, char **argv)
{
	insist(argc == 2, "usage: orphan wait|verbs|work|leave");
	if (!strcmp(argv[1], "wait") || !strcmp(argv[1], "verbs"))
		wait_everywhere(!strcmp(argv[1], "verbs"));
	else if (!strcmp(argv[1], "work"))
		work();
	else
		leave();
	return 0;
}
