/* The stock librdmacm. A listens and B connects. */
#include "link.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <netdb.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <sys/syscall.h>

struct socket_address {
	struct sockaddr_storage storage;
};

#define ADDRESS(host, port) ((struct sockaddr *)&(struct socket_address[]){ parse(host, port) }[0])

static struct socket_address parse(const char *host, uint16_t port)
{
	struct socket_address address = { 0 };
	struct addrinfo *found;

	assert_int_equal(
		getaddrinfo(host, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found),
		0);
	memcpy(&address, found->ai_addr, found->ai_addrlen);
	((struct sockaddr_in *)&address)->sin_port = port;
	freeaddrinfo(found);
	return address;
}

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	assert_int_equal(rdma_create_id(rdma_create_event_channel(), &id, NULL, space), 0);
	return id;
}

struct seen {
	struct rdma_cm_event event;
	uint8_t private_data[256];
};

static struct seen expect_cm(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
			     int status)
{
	struct rdma_cm_event *event;

	assert_true(becomes_readable(channel->fd, PATIENCE_MS));
	assert_int_equal(rdma_get_cm_event(channel, &event), 0);
	assert_string_equal(rdma_event_str(event->event), rdma_event_str(type));
	assert_int_equal(event->status, status);

	struct seen seen = { *event };

	if (event->param.conn.private_data_len)
		memcpy(seen.private_data, event->param.conn.private_data,
		       event->param.conn.private_data_len);
	rdma_ack_cm_event(event);
	return seen;
}

/* InfiniBand's reason, or what iWARP gives for any. */
static int rejection(int reason)
{
	return is_iwarp() ? -ECONNREFUSED : reason;
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1 },
					 .qp_type = id->qp_type,
					 .sq_sig_all = 1 };

	assert_int_equal(rdma_create_qp(id, NULL, &attr), 0);
}

static void resolve(struct rdma_cm_id *id, const char *host, uint16_t port)
{
	assert_int_equal(rdma_resolve_addr(id, NULL, ADDRESS(host, port), 1000), 0);
	expect_cm(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	assert_int_equal(rdma_resolve_route(id, 1000), 0);
	expect_cm(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	add_qp(id);
}

/* Gives A its listener, and B an ID that is ready to connect to it. */
static struct rdma_cm_id *prepare(struct side *side, enum rdma_port_space space,
				  const char *listen_on, const char *host)
{
	struct rdma_cm_id *id = new_id(space);

	if (side->is_a) {
		assert_int_equal(rdma_bind_addr(id, ADDRESS(listen_on, 0)), 0);
		assert_int_equal(rdma_listen(id, 1), 0);
	}

	uint16_t port = (uint16_t)exchange_number(side, rdma_get_src_port(id));

	if (!side->is_a)
		resolve(id, host, port);
	return id;
}

static struct rdma_cm_id *establish(struct side *side, struct rdma_cm_id *id)
{
	uint8_t data[197];
	struct rdma_conn_param param = { data,
					 side->is_a ? 197 : 57,
					 .responder_resources = 3,
					 .initiator_depth = 2,
					 .retry_count = 7,
					 .rnr_retry_count = 7 };

	fill(data, sizeof(data), side->is_a);
	if (side->is_a) {
		struct seen seen = expect_cm(id->channel, RDMA_CM_EVENT_CONNECT_REQUEST, 0);

		assert_ptr_equal(seen.event.listen_id, id);
		assert_int_equal(seen.event.param.conn.responder_resources, 2);
		assert_int_equal(seen.event.param.conn.initiator_depth, 3);
		check_filled(seen.private_data, 56, 0);
		id = seen.event.id;
		add_qp(id);
		param.private_data_len--;
		assert_int_equal(rdma_accept(id, &param), 0);
		expect_cm(id->channel, RDMA_CM_EVENT_ESTABLISHED, 0);
		return id;
	}
	if (!is_iwarp()) {
		assert_int_equal(rdma_connect(id, &param), -1);
		assert_int_equal(errno, EINVAL);
	}
	param.private_data_len--;
	assert_int_equal(rdma_connect(id, &param), 0);
	check_filled(expect_cm(id->channel, RDMA_CM_EVENT_ESTABLISHED, 0).private_data, 196, 1);
	return id;
}

static void swap_messages(struct side *side, struct rdma_cm_id *id)
{
	uint8_t buffer[200];
	struct ibv_mr *mr = rdma_reg_msgs(id, buffer, sizeof(buffer));
	struct ibv_wc wc;

	fill(buffer, 100, side->is_a);
	assert_int_equal(rdma_post_recv(id, NULL, buffer + 100, 100, mr), 0);
	pace(side);
	assert_int_equal(rdma_post_send(id, NULL, buffer, 100, mr, 0), 0);
	assert_true(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	assert_true(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	check_filled(buffer + 100, 100, !side->is_a);
	assert_int_equal(rdma_dereg_mr(mr), 0);
	meet(side);
}

PAIR_TEST(cm_connects_carries_data_and_disconnects)
{
	static const struct {
		const char *listener, *peer;
		int device;
	} routes[] = {
		{ "0.0.0.0", "127.0.0.1" },
		{ "::", "::1" },
		{ "::", "127.9.9.9" },
		{ "127.0.1.2", "127.0.1.2", 1 },
	};
	bool has_ipv6 = !access("/proc/net/if_inet6", F_OK) &&
			!rdma_bind_addr(new_id(RDMA_PS_TCP), ADDRESS("::1", 0));

	for (size_t i = 0; i < COUNT(routes); i++) {
		if (strchr(routes[i].peer, ':') && !has_ipv6)
			continue;

		struct rdma_cm_id *id = establish(
			side, prepare(side, RDMA_PS_TCP, routes[i].listener, routes[i].peer));

		assert_string_equal(id->verbs->device->name, device_name(routes[i].device));
		assert_int_equal(exchange_number(side, rdma_get_src_port(id)),
				 rdma_get_dst_port(id));
		swap_messages(side, id);
		if (side->is_a == i % 2)
			assert_int_equal(rdma_disconnect(id), 0);
		expect_cm(id->channel, RDMA_CM_EVENT_DISCONNECTED, 0);
		assert_int_equal(rdma_disconnect(id), 0);
		if (i == 0 && !is_iwarp())
			expect_cm(id->channel, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
		rdma_destroy_qp(id);
		assert_int_equal(rdma_destroy_id(id), 0);
	}
}

PAIR_TEST(cm_reject_carries_its_reason_and_data)
{
	struct rdma_cm_id *id = prepare(side, RDMA_PS_TCP, "0.0.0.0", "127.0.0.1");
	uint8_t data[148];

	if (side->is_a) {
		fill(data, sizeof(data), 1);
		assert_int_equal(
			rdma_reject(
				expect_cm(id->channel, RDMA_CM_EVENT_CONNECT_REQUEST, 0).event.id,
				data, sizeof(data)),
			0);
		return;
	}
	assert_int_equal(rdma_connect(id, NULL), 0);
	check_filled(expect_cm(id->channel, RDMA_CM_EVENT_REJECTED, rejection(28)).private_data,
		     sizeof(data), 1);

	id = new_id(RDMA_PS_TCP);
	resolve(id, "127.0.0.1", htobe16(9));
	assert_int_equal(rdma_connect(id, NULL), 0);
	expect_cm(id->channel, RDMA_CM_EVENT_REJECTED, rejection(8));
}

SOLO_TEST(cm_request_finds_a_listener_that_comes_just_after_it)
{
	struct rdma_cm_id *listener = new_id(RDMA_PS_TCP), *id = new_id(RDMA_PS_TCP);

	assert_int_equal(rdma_bind_addr(listener, ADDRESS("127.0.0.1", 0)), 0);
	resolve(id, "127.0.0.1", rdma_get_src_port(listener));
	assert_int_equal(rdma_connect(id, NULL), 0);
	assert_int_equal(rdma_listen(listener, 1), 0);
	expect_cm(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
}

PAIR_TEST(cm_listener_that_goes_rejects_its_unread_requests)
{
	struct rdma_cm_id *id = prepare(side, RDMA_PS_TCP, "0.0.0.0", "127.0.0.1");
	struct rdma_event_channel *channel = id->channel;

	if (side->is_a) {
		assert_true(becomes_readable(channel->fd, PATIENCE_MS));
		assert_int_equal(rdma_destroy_id(id), 0);
		assert_false(becomes_readable(channel->fd, 0));
	} else {
		assert_int_equal(rdma_connect(id, NULL), 0);
		expect_cm(channel, RDMA_CM_EVENT_REJECTED, rejection(28));
	}
}

PAIR_TEST(cm_killed_peer_is_a_disconnect)
{
	struct rdma_cm_id *id = establish(side, prepare(side, RDMA_PS_TCP, "0.0.0.0", "127.0.0.1"));

	meet(side);
	if (!side->is_a)
		pause();
	kill_b(side);
	expect_cm(id->channel, RDMA_CM_EVENT_DISCONNECTED, 0);
}

PAIR_TEST(cm_looks_up_a_datagram_service)
{
	needs_infiniband("datagrams");

	struct rdma_cm_id *id = prepare(side, RDMA_PS_UDP, "0.0.0.0", "127.0.0.1");
	uint8_t buffer[GRH + 20];

	if (side->is_a) {
		id = expect_cm(id->channel, RDMA_CM_EVENT_CONNECT_REQUEST, 0).event.id;
		add_qp(id);
	}

	struct ibv_mr *mr = rdma_reg_msgs(id, buffer, sizeof(buffer));

	if (side->is_a) {
		assert_int_equal(rdma_post_recv(id, NULL, buffer, sizeof(buffer), mr), 0);
		assert_int_equal(rdma_accept(id, &(struct rdma_conn_param){ 0 }), 0);
		expect_completion(id->recv_cq, 0, IBV_WC_SUCCESS);
		check_filled(buffer + GRH, 20, 1);
		return;
	}
	assert_int_equal(rdma_connect(id, &(struct rdma_conn_param){ 0 }), 0);

	struct rdma_ud_param service =
		expect_cm(id->channel, RDMA_CM_EVENT_ESTABLISHED, 0).event.param.ud;

	assert_int_equal(service.qkey, RDMA_UDP_QKEY);
	fill(buffer, 20, 1);
	assert_int_equal(rdma_post_ud_send(id, NULL, buffer, 20, mr, 0,
					   ibv_create_ah(id->pd, &service.ah_attr), service.qp_num),
			 0);
	expect_completion(id->send_cq, 0, IBV_WC_SUCCESS);
}

SOLO_TEST(cm_joins_and_leaves_a_group)
{
	needs_infiniband("datagrams");

	struct rdma_cm_id *id = new_id(RDMA_PS_UDP);
	uint8_t buffer[GRH + 8] = { 0 };

	assert_int_equal(rdma_bind_addr(id, ADDRESS("127.0.0.1", 0)), 0);
	add_qp(id);
	assert_int_equal(rdma_join_multicast(id, ADDRESS("127.0.0.1", 0), NULL), -1);
	assert_int_equal(rdma_join_multicast(id, ADDRESS("239.0.0.7", 0), NULL), 0);

	struct rdma_ud_param group =
		expect_cm(id->channel, RDMA_CM_EVENT_MULTICAST_JOIN, 0).event.param.ud;
	struct ibv_ah *ah = ibv_create_ah(id->pd, &group.ah_attr);
	struct ibv_mr *mr = rdma_reg_msgs(id, buffer, sizeof(buffer));

	for (int joined = 1; joined >= 0; joined--) {
		assert_int_equal(rdma_post_recv(id, NULL, buffer, sizeof(buffer), mr), 0);
		assert_int_equal(rdma_post_ud_send(id, NULL, buffer, 8, mr, 0, ah, group.qp_num),
				 0);
		expect_completion(id->send_cq, 0, IBV_WC_SUCCESS);
		if (joined) {
			expect_completion(id->recv_cq, 0, IBV_WC_SUCCESS);
			assert_int_equal(rdma_leave_multicast(id, ADDRESS("239.0.0.7", 0)), 0);
		}
		expect_empty(id->recv_cq);
	}
}

static int bind_error(struct rdma_cm_id *id, const char *host, uint16_t port)
{
	return rdma_bind_addr(id, ADDRESS(host, port)) ? errno : 0;
}

static struct rdma_cm_id *id_with(int option)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	int on = 1;

	assert_int_equal(rdma_set_option(id, RDMA_OPTION_ID, option, &on, sizeof(on)), 0);
	return id;
}

SOLO_TEST(cm_port_numbers_follow_the_rules_of_linux)
{
	struct rdma_cm_id *first = id_with(RDMA_OPTION_ID_REUSEADDR),
			  *second = id_with(RDMA_OPTION_ID_REUSEADDR);
	uint16_t port = htobe16(1234);

	assert_int_equal(bind_error(first, "127.0.0.1", port), 0);
	assert_int_equal(bind_error(second, "0.0.0.0", port), 0);
	assert_null(second->verbs);
	assert_int_equal(rdma_listen(first, 1) ? errno : 0, EADDRNOTAVAIL);
	assert_int_equal(rdma_destroy_id(second), 0);
	assert_int_equal(rdma_listen(first, 1), 0);
	assert_int_equal(bind_error(id_with(RDMA_OPTION_ID_REUSEADDR), "127.0.0.1", port),
			 EADDRINUSE);
	assert_int_equal(bind_error(new_id(RDMA_PS_TCP), "::", port), EADDRNOTAVAIL);
	assert_int_equal(bind_error(new_id(RDMA_PS_TCP), "0.0.0.0", port), EADDRNOTAVAIL);
	assert_int_equal(bind_error(id_with(RDMA_OPTION_ID_AFONLY), "::", port), 0);
	assert_int_equal(bind_error(new_id(RDMA_PS_TCP), "127.0.0.2", port), 0);
	if (!is_iwarp())
		assert_int_equal(bind_error(new_id(RDMA_PS_UDP), "127.0.0.1", port), 0);
}

SOLO_TEST(cm_refuses_the_binds_that_linux_refuses)
{
	assert_int_equal(bind_error(new_id(RDMA_PS_TCP), "224.0.0.9", 0), EADDRNOTAVAIL);
	assert_int_equal(bind_error(new_id(RDMA_PS_TCP), "ff05::9", 0), EADDRNOTAVAIL);
	assert_int_equal(bind_error(new_id(RDMA_PS_TCP), "255.255.255.255", 0), EADDRNOTAVAIL);
	assert_int_equal(bind_error(new_id(RDMA_PS_TCP), "127.255.255.255", 0), EADDRNOTAVAIL);
	assert_int_equal(bind_error(new_id(RDMA_PS_TCP), "fe80::1", 0), EINVAL);
	syscall(SYS_capset, &(struct __user_cap_header_struct){ _LINUX_CAPABILITY_VERSION_3 },
		(struct __user_cap_data_struct[2]){ 0 });
	assert_int_equal(bind_error(new_id(RDMA_PS_TCP), "127.0.0.1", htobe16(1023)), EACCES);
	assert_int_equal(bind_error(new_id(RDMA_PS_TCP), "127.0.0.1", htobe16(1024)), 0);
}

/* The write has completed, and on a stream may still be far from placed. */
PAIR_TEST(cm_disconnect_comes_after_the_writes_that_had_completed)
{
	size_t bytes = 4 * MIB;
	uint8_t *buffer = new_pages(bytes);

	for (uint8_t round = 1; round <= 20; round++) {
		struct rdma_cm_id *id =
			establish(side, prepare(side, RDMA_PS_TCP, "127.0.0.1", "127.0.0.1"));
		struct ibv_mr *mr = rdma_reg_write(id, buffer, bytes);
		struct target target = share_region(side, mr);
		struct ibv_wc wc;

		if (!side->is_a) {
			memset(buffer, round, bytes);
			assert_int_equal(rdma_post_write(id, NULL, buffer, bytes, mr, 0,
							 target.address, target.rkey),
					 0);
			assert_true(rdma_get_send_comp(id, &wc) == 1 && !wc.status);
			assert_int_equal(rdma_disconnect(id), 0);
		}
		expect_cm(id->channel, RDMA_CM_EVENT_DISCONNECTED, 0);
		assert_int_equal(buffer[bytes - 1], round);
		check_all(buffer, bytes, round);
		assert_int_equal(rdma_dereg_mr(mr), 0);
	}
}

/* Resolving sends nothing: without a network interface, another host is simply out of reach. */
SOLO_TEST(cm_address_of_another_host_is_an_error)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

	assert_int_equal(bind_error(id, "2001:db8::1", 0), EADDRNOTAVAIL);
	assert_int_equal(rdma_resolve_addr(id, NULL, ADDRESS("2001:db8::1", 1), 1000), 0);
	expect_cm(id->channel, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
}

PAIR_TEST(cm_options_reach_the_queue_pair)
{
	needs_infiniband("address vectors or ACK timeouts");

	struct rdma_cm_id *id = prepare(side, RDMA_PS_TCP, "0.0.0.0", "127.0.0.1");
	uint8_t tos = 0x60, timeout = 21;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1), 0);
	assert_int_equal(
		rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1), 0);
	assert_int_equal(rdma_set_option(id, RDMA_OPTION_ID, 99, &tos, 1) ? errno : 0, ENOSYS);
	id = establish(side, id);
	assert_int_equal(ibv_query_qp(id->qp, &attr, IBV_QP_AV | IBV_QP_TIMEOUT, &init), 0);
	assert_int_equal(attr.ah_attr.grh.traffic_class, tos);
	assert_int_equal(attr.timeout, timeout);
}

SOLO_TEST(cm_migration_takes_the_unread_events_along)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
	struct rdma_event_channel *old = id->channel, *new = rdma_create_event_channel();
	struct rdma_cm_event *event;

	assert_int_equal(rdma_resolve_addr(id, NULL, ADDRESS("127.0.0.1", 1), 1000), 0);
	assert_int_equal(rdma_migrate_id(id, new), 0);
	fcntl(old->fd, F_SETFL, O_NONBLOCK);
	assert_false(becomes_readable(old->fd, 0));
	assert_int_equal(rdma_get_cm_event(old, &event) ? errno : 0, EAGAIN);
	rdma_destroy_event_channel(old);
	assert_ptr_equal(expect_cm(new, RDMA_CM_EVENT_ADDR_RESOLVED, 0).event.id, id);

	assert_int_equal(rdma_migrate_id(id, NULL), 0);
	assert_int_equal(rdma_resolve_route(id, 1000), 0);
	assert_int_equal(id->event->event, RDMA_CM_EVENT_ROUTE_RESOLVED);
}
