/* Waits beyond those of examples/hangs: some that hang, and some that can end. The argument names
 * one. */
#include "../../examples/bugs/pair.h"
#include "cases.h"

#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/epoll.h>

static struct self self;

static void write_to_self(const struct self *end)
{
	post_write(end, self_slice(end, 0, 8), end->memory + 8, end->mr->rkey);
}

static void *await_event(void *end)
{
	take_event(end);
	return NULL;
}

static void *await_completion(void *end)
{
	self_await(end);
	return NULL;
}

static pthread_t start(void *(*work)(void *), struct self *end)
{
	pthread_t thread;

	must(!pthread_create(&thread, NULL, work, end), "pthread_create");
	return thread;
}

/* Reads from stdin, which stays open. */
static void *await_the_user(void *nothing)
{
	must(getchar() == EOF, "reading");
	exit(EXIT_SUCCESS);
	return nothing;
}

/* ---- These hang ---- */

static void receives_used_up(void)
{
	struct pair pair = pair_fork();

	self = pair_open(pair);
	if (pair.is_server)
		post_receive(&self, self_slice(&self, 0, 8));
	for (;; self_await(&self))
		if (!pair.is_server)
			post_send(&self, self_slice(&self, 0, 8), 0);
}

static void peer_has_ended(void)
{
	struct pair pair = pair_fork();

	self = pair_open(pair);
	if (pair.is_server)
		return;
	post_receive(&self, self_slice(&self, 0, 8));
	self_await(&self);
}

/* Three processes in a row, whose threads wait for events, and whose first threads for those. */
static void circle_of_three(void)
{
	struct pair pairs[2] = { pair_fork() };
	int count = 1;

	if (pairs->is_server) {
		pairs[1] = pair_fork();
		*pairs = pairs[pairs[1].is_server];
		count += !pairs[1].is_server;
	}
	self = with_channel(self_create(IBV_QPT_RC, 4096));
	for (int i = 0; i < count; i++) {
		self = with_new_qp(self, self.cq, true);
		pair_connect(pairs[i], self.qp);
		post_receive(&self, self_slice(&self, 8 * (size_t)i, 8));
	}
	ibv_req_notify_cq(self.cq, 0);
	pthread_join(start(await_event, &self), NULL);
}

static void unsignalled_beside_a_busy_thread(void)
{
	self = self_create(IBV_QPT_RC, 4096);
	self = with_new_qp(self, self.cq, false);
	self_connect(self.qp, self_attributes(self.qp));
	start(await_the_user, NULL);
	write_to_self(&self);
	for (struct ibv_wc wc; !ibv_poll_cq(self.cq, 1, &wc);)
		usleep(1000);
}

static void unarmed_in_epoll(void)
{
	struct epoll_event event = { EPOLLIN };
	int set = epoll_create1(0);

	self = with_channel(self_create(IBV_QPT_RC, 4096));
	epoll_ctl(set, EPOLL_CTL_ADD, self.cq->channel->fd, &event);
	epoll_ctl(set, EPOLL_CTL_ADD, STDIN_FILENO, &event);
	write_to_self(&self);
	while (epoll_wait(set, &event, 1, 700) <= 0)
		continue;
}

static void cq_event_not_acknowledged(void)
{
	struct ibv_cq *cq;
	void *context;

	self = with_channel(self_create(IBV_QPT_RC, 4096));
	ibv_req_notify_cq(self.cq, 0);
	write_to_self(&self);
	ibv_get_cq_event(self.cq->channel, &cq, &context);
	close_channel(&self);
}

static struct rdma_cm_id *resolve(in_port_t port, struct rdma_cm_event **event)
{
	struct sockaddr_in to = { AF_INET, port, { htobe32(INADDR_LOOPBACK) } };
	struct rdma_cm_id *id;

	must(!rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP) &&
		     !rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, 1000) &&
		     !rdma_get_cm_event(id->channel, event),
	     "resolving");
	return id;
}

static void cm_event_not_acknowledged(void)
{
	struct rdma_cm_event *event;

	rdma_destroy_id(resolve(1, &event));
}

static struct rdma_cm_id *listen_anywhere(void)
{
	struct sockaddr_in any = { AF_INET };
	struct rdma_cm_id *listener;

	must(!rdma_create_id(rdma_create_event_channel(), &listener, NULL, RDMA_PS_TCP) &&
		     !rdma_bind_addr(listener, (struct sockaddr *)&any) &&
		     !rdma_listen(listener, 1),
	     "listening");
	return listener;
}

static void request_not_read(void)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct rdma_cm_event *event;
	struct rdma_cm_id *id = resolve(rdma_get_src_port(listen_anywhere()), &event);

	must(!rdma_resolve_route(id, 1000) && !rdma_get_cm_event(id->channel, &event) &&
		     !rdma_create_qp(id, NULL, &attr) && !rdma_connect(id, NULL),
	     "connecting");
	rdma_get_cm_event(id->channel, &event);
}

/* ---- These can end ---- */

static void server_of_an_idle_client(void)
{
	struct pair pair = pair_fork();

	self = pair_open(pair);
	post_receive(&self, self_slice(&self, 0, 8));
	if (pair.is_server)
		self_await(&self);
	start(await_completion, &self);
	await_the_user(NULL);
}

static void server_without_clients(void)
{
	struct rdma_cm_event *event;

	self = with_channel(self_create(IBV_QPT_RC, 4096));
	start(await_event, &self);
	rdma_get_cm_event(listen_anywhere()->channel, &event);
}

static void server_that_polls_alone(void)
{
	self = self_open(IBV_QPT_RC, 4096);
	post_receive(&self, self_slice(&self, 0, 8));
	self_await(&self);
}

/* Only every so many of its sends would be signalled. */
static void reaper_of_an_idle_sender(void)
{
	self = self_create(IBV_QPT_RC, 4096);
	self = with_new_qp(self, self.cq, false);
	self_connect(self.qp, self_attributes(self.qp));
	write_to_self(&self);
	start(await_completion, &self);
	await_the_user(NULL);
}

static void receiver_that_is_behind(void)
{
	struct pair pair = pair_fork();

	self = pair_open(pair);
	if (pair.is_server) {
		post_receive(&self, self_slice(&self, 0, 8));
		await_the_user(NULL);
	}
	for (;; self_await(&self))
		post_send(&self, self_slice(&self, 0, 8), 0);
}

/* Both look for messages now and then. */
static void workers_that_compute(void)
{
	struct pair pair = pair_fork();

	self = pair_open(pair);
	post_receive(&self, self_slice(&self, 0, 8));
	for (struct ibv_wc wc; !ibv_poll_cq(self.cq, 1, &wc); usleep(20000))
		for (volatile int work = 0; work < 4000000; work++)
			continue;
}

int main(int argc, char **argv)
{
	static const struct named_case cases[] = { CASE(receives_used_up),
						   CASE(peer_has_ended),
						   CASE(circle_of_three),
						   CASE(unsignalled_beside_a_busy_thread),
						   CASE(unarmed_in_epoll),
						   CASE(cq_event_not_acknowledged),
						   CASE(cm_event_not_acknowledged),
						   CASE(request_not_read),
						   CASE(server_of_an_idle_client),
						   CASE(server_without_clients),
						   CASE(server_that_polls_alone),
						   CASE(reaper_of_an_idle_sender),
						   CASE(receiver_that_is_behind),
						   CASE(workers_that_compute),
						   { 0 } };

	case_named(cases, argc, argv)();
	return EXIT_SUCCESS;
}
