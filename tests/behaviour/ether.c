#include "ether.h"

#include "path.h"

#include <arpa/inet.h>
#include <stdio.h>

#define OUTGOING_BYTES (512 * KIB)

static uint8_t *put(uint8_t *at, int count, uint64_t value)
{
	while (count--)
		*at++ = (uint8_t)(value >> 8 * count);
	return at;
}

static uint32_t add(uint32_t sum, const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		sum += i % 2 ? bytes[i] : (uint32_t)bytes[i] << 8;
	return sum;
}

static void put_checksum(uint8_t *at, uint32_t sum)
{
	put(at, 2, (0xffff - sum % 0xffff) % 0xffff);
}

static uint8_t *put_link(uint8_t *at, const struct recipe *recipe, bool is_ipoib, uint16_t type)
{
	if (is_ipoib)
		return put(put(at, 2, type), 2, 0);
	at = put(put(at, 6, recipe->to ? recipe->to : NOBODY), 6,
		 recipe->from ? recipe->from : 0x020000000001);
	return put(recipe->vlan ? put(at, 4, 0x81000000 | recipe->vlan) : at, 2, type);
}

static struct built build_layer(struct recipe recipe, bool is_ipoib)
{
	const char *source = recipe.source ? recipe.source : "10.0.0.1";
	bool is_ipv6 = strchr(source, ':');
	size_t address_bytes = is_ipv6 ? 16 : 4, length = (recipe.is_tcp ? 20 : 8) + recipe.payload;
	uint32_t protocol = recipe.is_tcp ? IPPROTO_TCP : IPPROTO_UDP;
	struct built built = { 0 };
	uint8_t *ip = put_link(built.bytes, &recipe, is_ipoib, is_ipv6 ? 0x86dd : 0x0800), *at = ip;

	if (is_ipv6)
		at = put(put(put(at, 4, 6U << 28 | (uint32_t)recipe.tos << 20), 2, length), 2,
			 protocol << 8 | 64);
	else
		at = put(put(put(put(at, 2, 0x4500 | recipe.tos), 2, 20 + length), 2, recipe.id), 6,
			 0x400040000000 | protocol << 16);
	assert_int_equal(inet_pton(is_ipv6 ? AF_INET6 : AF_INET, source, at), 1);
	assert_int_equal(inet_pton(is_ipv6 ? AF_INET6 : AF_INET,
				   recipe.destination ? recipe.destination : "10.0.0.2",
				   at + address_bytes),
			 1);

	uint32_t sum = add(protocol + (uint32_t)length, at, 2 * address_bytes);
	uint8_t *ports = at + 2 * address_bytes;

	at = put(put(ports, 2, recipe.source_port), 2, recipe.port);
	if (recipe.is_tcp)
		at = put(put(put(at, 8, (uint64_t)recipe.sequence << 32 | 1), 4,
			     0x50101000U | (uint32_t)recipe.tcp_flags << 16),
			 4, 0);
	else
		at = put(at, 4, length << 16);
	if (recipe.data)
		memcpy(at, recipe.data, recipe.payload);
	else
		fill(at, recipe.payload, recipe.sequence);
	built.header_bytes = (size_t)(at - built.bytes);
	built.length = built.header_bytes + recipe.payload;
	if (!recipe.lacks_checksums)
		put_checksum(ports + (recipe.is_tcp ? 16 : 6), add(sum, ports, length));
	if (!recipe.lacks_checksums && !is_ipv6)
		put_checksum(ip + 10, add(0, ip, 20));
	return built;
}

struct built build(struct recipe recipe)
{
	uint8_t tunnel[FRAME_ROOM];

	if (recipe.inner) {
		struct built inner = build_layer(*recipe.inner, false);

		memcpy(put(tunnel, 8, 8ULL << 56 | recipe.vni << 8), inner.bytes, inner.length);
		recipe.data = tunnel;
		recipe.payload = 8 + inner.length;
		recipe.port = 4789;
	}
	return build_layer(recipe, on_subnet());
}

void needs_offloads(void)
{
	if (on_subnet())
		needs_default_model("offloads for UD");
}

struct ibv_qp *ether_new_qp(const struct ether *ether, struct ibv_qp_init_attr_ex attr)
{
	bool has_keys = on_subnet() && !(attr.create_flags & IBV_QP_CREATE_SOURCE_QPN);
	const int masks[] = { [IBV_QPS_INIT] =
				      (has_keys || !on_subnet() || !on_mlx5()) * IBV_QP_PORT |
				      has_keys * (IBV_QP_PKEY_INDEX | IBV_QP_QKEY),
			      [IBV_QPS_RTS] = has_keys * IBV_QP_SQ_PSN };
	struct ibv_qp_attr state = { IBV_QPS_INIT, .qkey = QKEY, .port_num = 1 };

	attr.send_cq = ether->send_cq;
	attr.recv_cq = ibv_cq_ex_to_cq(ether->cq);
	attr.cap = (struct ibv_qp_cap){ ETHER_DEPTH, ETHER_DEPTH, 4, 4, 256 };
	attr.qp_type = on_subnet() ? IBV_QPT_UD : IBV_QPT_RAW_PACKET;
	attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
			 IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	attr.pd = ether->pd;
	attr.max_tso_header = 128;
	attr.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_TSO;
	/* libmlx5 has the wr calls only for some types, and TSO only for raw packets. */
	if (on_mlx5() && (on_subnet() || attr.create_flags & IBV_QP_CREATE_SOURCE_QPN))
		attr.comp_mask &= ~(uint32_t)(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS |
					      IBV_QP_INIT_ATTR_MAX_TSO_HEADER);

	struct ibv_qp *qp = ibv_create_qp_ex(ether->context, &attr);

	assert_non_null(qp);
	for (; state.qp_state <= IBV_QPS_RTS; state.qp_state++)
		assert_int_equal(ibv_modify_qp(qp, &state, IBV_QP_STATE | masks[state.qp_state]),
				 0);
	return qp;
}

struct ether ether_open(struct ether_shape shape)
{
	struct ibv_cq_init_attr_ex cq = { 4 * ETHER_DEPTH,
					  .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_CVLAN |
						      IBV_WC_EX_WITH_FLOW_TAG |
						      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP };
	size_t incoming_bytes = (size_t)ETHER_DEPTH * FRAME_ROOM;
	struct ether ether = { open_device(shape.device),
			       .memory = new_pages(incoming_bytes + OUTGOING_BYTES) };

	ether.outgoing = ether.memory + incoming_bytes;
	ether.pd = ibv_alloc_pd(ether.context);
	ether.cq = ibv_create_cq_ex(ether.context, &cq);
	ether.send_cq = ibv_create_cq(ether.context, ETHER_DEPTH, NULL, NULL, 0);
	ether.mr = ibv_reg_mr(ether.pd, ether.memory, incoming_bytes + OUTGOING_BYTES,
			      IBV_ACCESS_LOCAL_WRITE);
	assert_true(ether.cq && ether.send_cq && ether.mr);
	ether.qp = ether_new_qp(&ether,
				(struct ibv_qp_init_attr_ex){ .create_flags = shape.create_flags });
	for (uint64_t i = 0; !shape.lacks_receives && i < ETHER_DEPTH; i++)
		ether_post_receive(&ether, i);
	return ether;
}

void ether_open_two(struct ether *sender, struct ether *receiver, struct ether_shape shape)
{
	*receiver = ether_open(shape);
	*sender = ether_open((struct ether_shape){ .device = 1 });
	if (on_subnet()) {
		struct ibv_ah_attr address = address_of(gid_of(receiver->context));

		sender->ah = ibv_create_ah(sender->pd, &address);
		sender->peer_qpn = receiver->qp->qp_num;
	} else {
		rule_apply(receiver->qp, rule_of(IBV_FLOW_ATTR_ALL_DEFAULT, 0));
	}
}

struct ibv_sge ether_buffer(const struct ether *ether, uint64_t number)
{
	return (struct ibv_sge){ (uintptr_t)ether->memory + number % ETHER_DEPTH * FRAME_ROOM,
				 FRAME_ROOM, ether->mr->lkey };
}

void ether_post_receive(const struct ether *ether, uint64_t number)
{
	struct ibv_sge sge = ether_buffer(ether, number);
	struct ibv_recv_wr *bad;

	assert_int_equal(
		ibv_post_recv(ether->qp, &(struct ibv_recv_wr){ number, NULL, &sge, 1 }, &bad), 0);
}

struct ibv_send_wr ether_request(const struct ether *ether, struct ibv_sge *sge, size_t length)
{
	*sge = (struct ibv_sge){ (uintptr_t)ether->outgoing, (uint32_t)length, ether->mr->lkey };
	return (struct ibv_send_wr){ 0,
				     NULL,
				     sge,
				     1,
				     IBV_WR_SEND,
				     IBV_SEND_SIGNALED,
				     .wr.ud = { ether->ah, ether->peer_qpn, QKEY } };
}

enum ibv_wc_status ether_perform(const struct ether *ether, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	assert_int_equal(ibv_post_send(ether->qp, wr, &bad), 0);
	return next_completion(ether->send_cq).status;
}

void ether_send_bytes(const struct ether *ether, const void *bytes, size_t length, unsigned flags)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr = ether_request(ether, &sge, length);

	memcpy(ether->outgoing, bytes, length);
	wr.send_flags |= flags;
	assert_int_equal(ether_perform(ether, &wr), IBV_WC_SUCCESS);
}

void ether_send(const struct ether *ether, struct recipe recipe)
{
	struct built built = build(recipe);

	ether_send_bytes(ether, built.bytes, built.length, 0);
}

struct got ether_next(const struct ether *ether)
{
	struct ibv_cq_ex *cq = ether->cq;
	size_t skipped = on_subnet() ? GRH : 0;

	for (uint64_t start = now_ms(); ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });
	     sched_yield())
		assert_true(now_ms() - start < PATIENCE_MS);

	struct got got = { { cq->wr_id, cq->status, ibv_wc_read_opcode(cq),
			     .qp_num = ibv_wc_read_qp_num(cq), .src_qp = ibv_wc_read_src_qp(cq),
			     .wc_flags = ibv_wc_read_wc_flags(cq) },
			   ibv_wc_read_flow_tag(cq),
			   ibv_wc_read_cvlan(cq),
			   ibv_wc_read_completion_ts(cq),
			   (uint8_t *)ether_buffer(ether, cq->wr_id).addr + skipped,
			   ibv_wc_read_byte_len(cq) - skipped };

	ibv_end_poll(cq);
	return got;
}

struct got ether_expect(const struct ether *ether, struct recipe recipe)
{
	struct built built = build(recipe);
	struct got got = ether_next(ether);

	assert_int_equal(got.wc.status, IBV_WC_SUCCESS);
	assert_int_equal(got.length, built.length);
	assert_memory_equal(got.bytes, built.bytes, built.length);
	return got;
}

int ether_drain(const struct ether *ether)
{
	struct ibv_wc wc;
	int count = 0;

	for (; ibv_poll_cq(ibv_cq_ex_to_cq(ether->cq), 1, &wc) == 1; count++)
		ether_post_receive(ether, wc.wr_id);
	return count;
}

struct rule rule_of(enum ibv_flow_attr_type type, uint16_t priority)
{
	return (struct rule){ { .type = type,
				.size = sizeof(struct ibv_flow_attr),
				.priority = priority,
				.port = 1 } };
}

void rule_add(struct rule *rule, const void *spec, uint16_t size)
{
	char *at = (char *)rule + rule->attr.size;

	memcpy(at, spec, size);
	memcpy(at + offsetof(struct ibv_flow_spec, hdr.size), &size, sizeof(size));
	rule->attr.size += size;
	rule->attr.num_of_specs++;
}

struct ibv_flow *rule_apply(struct ibv_qp *qp, struct rule rule)
{
	struct ibv_flow *flow = ibv_create_flow(qp, &rule.attr);

	assert_non_null(flow);
	return flow;
}

unsigned long long port_counter(int device, const char *name)
{
	char path[128];

	snprintf(path, sizeof(path), "ports/1/hw_counters/%s", name);
	return read_number(device_file(device, path));
}
