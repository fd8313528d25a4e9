#include "caller.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PART_BYTES ((size_t)40000)
#define RESOLVE_MS 20000
#define RETRIES 7

/* What is written, where the peer writes it, where it is read back to, and where a send lands. */
enum part { SOURCE, TARGET, COPY, INBOX, PARTS };

const char *failed_step;

void insist(bool holds, const char *what)
{
	if (!holds)
		err(EXIT_FAILURE, "%s (the last step to fail: %s)", what, failed_step ?: "none");
}

static bool outcome(bool is_good, const char *what)
{
	if (!is_good)
		failed_step = what;
	return is_good;
}

static bool result(bool is_good, const char *what)
{
	insist(outcome(is_good, what) || errno, "a failure has no errno");
	return is_good;
}

#define STEP(condition) (errno = 0, result((condition), #condition))

static bool await_event(struct end *end, enum rdma_cm_event_type type, struct end *owner)
{
	struct rdma_cm_event *event;

	if (!STEP(!rdma_get_cm_event(end->events, &event)))
		return false;

	bool is_expected = event->event == type;

	if (is_expected && type == RDMA_CM_EVENT_CONNECT_REQUEST)
		owner->id = event->id;
	if (is_expected && owner && event->param.conn.private_data_len >= sizeof(owner->peers))
		memcpy(&owner->peers, event->param.conn.private_data, sizeof(owner->peers));
	outcome(is_expected, rdma_event_str(event->event));
	rdma_ack_cm_event(event);
	return is_expected;
}

static struct sockaddr *loopback(struct sockaddr_in *address, __be16 port)
{
	*address = (struct sockaddr_in){ AF_INET, port, { htonl(INADDR_LOOPBACK) } };
	return (struct sockaddr *)address;
}

static bool make_id(struct end *end)
{
	return STEP((end->events = rdma_create_event_channel())) &&
	       STEP(!rdma_create_id(end->events, &end->id, NULL, RDMA_PS_TCP));
}

static struct ibv_sge part_of(const struct end *end, enum part part)
{
	return (struct ibv_sge){ (uintptr_t)end->memory + part * PART_BYTES, PART_BYTES,
				 end->mr->lkey };
}

static bool post_receive(struct end *end)
{
	struct ibv_sge sge = part_of(end, INBOX);
	struct ibv_recv_wr *bad;

	return STEP(!ibv_post_recv(end->id->qp, &(struct ibv_recv_wr){ 0, NULL, &sge, 1 }, &bad));
}

static bool make_queues(struct end *end)
{
	const int rights =
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
	struct ibv_context *context = end->id->verbs;
	char *memory = mmap(NULL, PARTS * PART_BYTES, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (!outcome(memory != MAP_FAILED, "mmap"))
		return false;
	end->memory = memory;
	for (size_t i = 0; i < PART_BYTES; i++)
		memory[i] = (char)(i % 251);
	if (!STEP((end->pd = ibv_alloc_pd(context))) ||
	    !STEP((end->mr = ibv_reg_mr(end->pd, memory, PARTS * PART_BYTES, rights))) ||
	    !STEP((end->channel = ibv_create_comp_channel(context))) ||
	    !STEP((end->cq = ibv_create_cq(context, 16, NULL, end->channel, 0))))
		return false;
	end->own = (struct offer){ part_of(end, TARGET).addr, end->mr->rkey };

	struct ibv_qp_init_attr init = {
		NULL, end->cq, end->cq, NULL, { 4, 4, 1, 1 }, IBV_QPT_RC, 1
	};

	return STEP(!rdma_create_qp(end->id, end->pd, &init)) && post_receive(end);
}

static struct rdma_conn_param terms_of(const struct end *end)
{
	return (struct rdma_conn_param){ &end->own, sizeof(end->own), 1, 1, 0, RETRIES, RETRIES };
}

bool end_listen(struct end *listener, uint16_t port)
{
	struct sockaddr_in address;

	return make_id(listener) &&
	       STEP(!rdma_bind_addr(listener->id, loopback(&address, htons(port)))) &&
	       STEP(!rdma_listen(listener->id, 8));
}

bool end_accept(struct end *end, struct end *listener)
{
	struct rdma_conn_param terms = terms_of(end);

	return await_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST, end) &&
	       STEP((end->events = rdma_create_event_channel())) &&
	       STEP(!rdma_migrate_id(end->id, end->events)) && make_queues(end) &&
	       STEP(!rdma_accept(end->id, &terms));
}

static bool start_connecting(struct end *end, __be16 port)
{
	struct rdma_conn_param terms = terms_of(end);
	struct sockaddr_in address;

	return make_id(end) &&
	       STEP(!rdma_resolve_addr(end->id, NULL, loopback(&address, port), RESOLVE_MS)) &&
	       await_event(end, RDMA_CM_EVENT_ADDR_RESOLVED, NULL) &&
	       STEP(!rdma_resolve_route(end->id, RESOLVE_MS)) &&
	       await_event(end, RDMA_CM_EVENT_ROUTE_RESOLVED, NULL) && make_queues(end) &&
	       STEP(!rdma_connect(end->id, &terms));
}

/* A request that fails on its way tells only the side that has made it. */
static bool has_request(const struct end *listener, const struct end *caller)
{
	struct pollfd fds[] = { { listener->events->fd, POLLIN }, { caller->events->fd, POLLIN } };

	return outcome(poll(fds, 2, -1) > 0 && fds[0].revents, "a request");
}

bool end_connect_within(struct end *end, struct end *listener, struct end *accepted)
{
	return end_listen(listener, 0) && start_connecting(end, rdma_get_src_port(listener->id)) &&
	       has_request(listener, end) && end_accept(accepted, listener) &&
	       await_event(end, RDMA_CM_EVENT_ESTABLISHED, end) &&
	       await_event(accepted, RDMA_CM_EVENT_ESTABLISHED, NULL);
}

static bool await_completion(struct end *end)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *unused;
	int got;

	while (STEP(!ibv_req_notify_cq(end->cq, 0))) {
		if ((got = ibv_poll_cq(end->cq, 1, &wc)))
			return outcome(got == 1, "ibv_poll_cq") &&
			       outcome(!wc.status, ibv_wc_status_str(wc.status));
		if (!STEP(!ibv_get_cq_event(end->channel, &cq, &unused)))
			break;
		ibv_ack_cq_events(cq, 1);
	}
	return false;
}

static bool perform(struct end *end, enum ibv_wr_opcode opcode, enum part part)
{
	struct ibv_sge sge = part_of(end, part);
	struct ibv_send_wr *bad, wr = {
		0, NULL, &sge, 1, opcode, .wr.rdma = { end->peers.address, end->peers.rkey }
	};

	return STEP(!ibv_post_send(end->id->qp, &wr, &bad)) && await_completion(end);
}

static bool has_source(const struct end *end, enum part part)
{
	insist(!memcmp(end->memory, end->memory + part * PART_BYTES, PART_BYTES), "wrong bytes");
	return true;
}

bool end_exchange(struct end *end)
{
	return perform(end, IBV_WR_RDMA_WRITE, SOURCE) && perform(end, IBV_WR_RDMA_READ, COPY) &&
	       has_source(end, COPY) && perform(end, IBV_WR_SEND, SOURCE);
}

void end_close(struct end *end)
{
	if (end->id && end->id->qp)
		rdma_destroy_qp(end->id);
	insist(!end->cq || !ibv_destroy_cq(end->cq), "ibv_destroy_cq");
	insist(!end->channel || !ibv_destroy_comp_channel(end->channel),
	       "ibv_destroy_comp_channel");
	insist(!end->mr || !ibv_dereg_mr(end->mr), "ibv_dereg_mr");
	insist(!end->pd || !ibv_dealloc_pd(end->pd), "ibv_dealloc_pd");
	insist(!end->id || !rdma_destroy_id(end->id), "rdma_destroy_id");
	if (end->events)
		rdma_destroy_event_channel(end->events);
	if (end->memory && has_source(end, SOURCE))
		munmap(end->memory, PARTS * PART_BYTES);
	*end = (struct end){ 0 };
}

static bool call_self(void)
{
	struct end caller = { 0 }, listener = { 0 }, accepted = { 0 };
	bool is_good = end_connect_within(&caller, &listener, &accepted) && end_exchange(&caller) &&
		       await_completion(&accepted) && has_source(&accepted, INBOX);

	end_close(&caller);
	end_close(&accepted);
	end_close(&listener);
	return is_good;
}

static bool call_partner(void)
{
	struct end caller = { 0 };
	bool is_good = start_connecting(&caller, htons(PARTNER_PORT)) &&
		       await_event(&caller, RDMA_CM_EVENT_ESTABLISHED, &caller) &&
		       end_exchange(&caller) && STEP(!rdma_disconnect(caller.id));

	end_close(&caller);
	return is_good;
}

bool caller_round(void)
{
	return call_self() && call_partner();
}
