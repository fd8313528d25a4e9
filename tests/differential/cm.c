/* Connecting through librdmacm, with calls that are out of place among those that are not. */
#include "sequences.h"

enum answer { ACCEPT, REJECT, NOBODY_LISTENS };

static struct rdma_event_channel *channel;
static struct rdma_cm_id *listener, *id;
static uint8_t private_bytes;

static void say_result(const char *call, int result)
{
	say("%s: %s", call, errno_name(result ? errno : 0));
}

/* Beyond what was sent, private data is padded as the link's messages require. */
static enum rdma_cm_event_type next_event(void)
{
	struct rdma_cm_event *event;

	await_readable(channel->fd);
	must(!rdma_get_cm_event(channel, &event));

	const struct rdma_conn_param *terms = &event->param.conn;
	enum rdma_cm_event_type type = event->event;
	size_t bytes = terms->private_data_len < private_bytes ? 0 : private_bytes;

	say("%s with status %d and data %.16llx", rdma_event_str(type), event->status,
	    (unsigned long long)digest(bytes ? terms->private_data : "", bytes));
	if (!plan.is_portable)
		say("%u bytes, responder_resources %u, initiator_depth %u", terms->private_data_len,
		    terms->responder_resources, terms->initiator_depth);
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
		id = event->id;
	must(!rdma_ack_cm_event(event));
	return type;
}

/* None of these is valid for an ID that has its route. */
static void call_out_of_place(void)
{
	struct sockaddr *address = (struct sockaddr *)&options.address;
	int on = 1;

	if (plan.is_portable || one_in(2))
		return;
	if (one_in(5))
		say_result("rdma_bind_addr", rdma_bind_addr(id, address));
	else if (one_in(4))
		say_result("rdma_listen", rdma_listen(id, 1));
	else if (one_in(3))
		say_result("rdma_resolve_addr", rdma_resolve_addr(id, NULL, address, 1));
	else if (one_in(2))
		say_result("rdma_resolve_route", rdma_resolve_route(id, 1));
	else
		say_result("rdma_set_option",
			   rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on,
					   sizeof(on)));
}

static void create_qp(void)
{
	struct ibv_qp_init_attr_ex attr = adapter_qp_attributes();

	must(!rdma_create_qp_ex(id, &attr));
	adapter.sender = adapter.responder = id->qp;
	own.sender_qpn = own.responder_qpn = id->qp->qp_num;
}

static struct rdma_conn_param choose_terms(void)
{
	static const uint8_t lengths[] = { 0, 1, 56, 57, 148, 149, 196, 197, 255 };
	static uint8_t data[UINT8_MAX];

	private_bytes = plan.is_portable || !one_in(4) ? (uint8_t)random_below(57) : PICK(lengths);
	pattern_fill(data, sizeof(data), random_word());
	return (struct rdma_conn_param){ .private_data = data,
					 .private_data_len = private_bytes,
					 .responder_resources = plan.read_depth,
					 .initiator_depth = plan.read_depth,
					 .retry_count = 7,
					 .rnr_retry_count = plan.rnr_retry };
}

/* Private data that is too long is refused, and the call is then made without. */
static void call(struct rdma_conn_param terms)
{
	struct sockaddr_in address = options.address;

	address.sin_port = peer.cm_port;
	must(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	must(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, PATIENCE_MS));
	next_event();
	create_qp();
	if (!plan.is_portable && one_in(4))
		say_result("rdma_connect", rdma_connect(id, &terms));
	must(!rdma_resolve_route(id, PATIENCE_MS));
	next_event();
	call_out_of_place();
	if (rdma_connect(id, &terms)) {
		say_result("rdma_connect", -1);
		own.is_refused = true;
	}
}

static void answer(enum answer how, struct rdma_conn_param terms)
{
	if (how == ACCEPT)
		create_qp();

	int result = how == ACCEPT ? rdma_accept(id, &terms)
				   : rdma_reject(id, terms.private_data, terms.private_data_len);

	say_result(how == ACCEPT ? "rdma_accept" : "rdma_reject", result);
	own.is_refused = result;
}

bool cm_connect(void)
{
	enum answer how = plan.is_portable || !one_in(6) ? ACCEPT : REJECT + one_in(2);
	struct rdma_conn_param terms = choose_terms();
	uint64_t seed = random_word();

	own.is_refused = false;
	must(channel = rdma_create_event_channel());
	if (!is_a) {
		must(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
		must(!rdma_bind_addr(listener, (struct sockaddr *)&options.address));
		must(how == NOBODY_LISTENS || !rdma_listen(listener, 1));
		own.cm_port = rdma_get_src_port(listener);
	}
	meet();
	if (is_a)
		call(terms);
	meet();
	if (own.is_refused || peer.is_refused)
		return false;
	random_seed(seed);
	if (!is_a && how != NOBODY_LISTENS)
		next_event();
	terms = choose_terms();
	if (!is_a && how != NOBODY_LISTENS)
		answer(how, terms);
	meet();
	if (own.is_refused || peer.is_refused)
		return false;
	if (is_a || how == ACCEPT)
		next_event();
	if (how != ACCEPT)
		return false;
	call_out_of_place();
	if (!is_iwarp)
		must_be_0(ibv_modify_qp(id->qp, &(struct ibv_qp_attr){ .min_rnr_timer = 1 },
					IBV_QP_MIN_RNR_TIMER));
	return true;
}

void cm_disconnect(void)
{
	bool is_first = one_in(2) == is_a;

	if (is_first)
		say_result("rdma_disconnect", rdma_disconnect(id));
	meet();
	if (!is_first) {
		next_event();
		say_result("rdma_disconnect", rdma_disconnect(id));
	}
	meet();
	if (is_first)
		next_event();
	observe();
}

void cm_finish(void)
{
	meet();
	if (id && id->qp)
		rdma_destroy_qp(id);
	must(!id || !rdma_destroy_id(id));
	must(!listener || !rdma_destroy_id(listener));
	rdma_destroy_event_channel(channel);
	id = listener = NULL;
	adapter.sender = adapter.responder = NULL;
}
