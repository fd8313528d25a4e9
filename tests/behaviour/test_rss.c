/* Work queues, indirection tables and RSS. */
#include "ether.h"
#include "path.h"

#include <softhca/dv.h>

#define QUEUES 32
#define IPS \
	(IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6)
#define TCP_PORTS (IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP)

/* These are from Microsoft's "Verifying the RSS Hash Calculation". */
static uint8_t key[40] = { 0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67,
			   0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
			   0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30,
			   0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa };
static const struct {
	const char *destination, *source;
	uint16_t port, source_port;
	uint32_t without_ports, with_ports;
} vectors[] = {
	{ "161.142.100.80", "66.9.149.187", 1766, 2794, 0x323e8fc2, 0x51ccc178 },
	{ "65.69.140.83", "199.92.111.2", 4739, 14230, 0xd718262a, 0xc626b0ea },
	{ "12.22.207.184", "24.19.198.95", 38024, 12898, 0xd2d0a5de, 0x5c2b394a },
	{ "209.142.163.6", "38.27.205.30", 2217, 48228, 0x82989176, 0xafc7327f },
	{ "202.188.127.2", "153.39.163.191", 1303, 44251, 0x5d1809c5, 0x10e828a2 },
	{ "3ffe:2501:200:3::1", "3ffe:2501:200:1fff::7", 1766, 2794, 0x2cc18cd5, 0x40207d3d },
	{ "ff02::1", "3ffe:501:8::260:97ff:fe40:efab", 4739, 14230, 0x0f0c461c, 0xdde51bbf },
	{ "fe80::200:f8ff:fe21:67cf", "3ffe:1900:4545:3:200:f8ff:fe21:67cf", 38024, 44251,
	  0x4b61e985, 0x02d1feef },
};

static struct ether sender, receiver;
static struct ibv_wq *queues[QUEUES];
static struct ibv_rwq_ind_table *table;
static struct ibv_qp *spreader;
static struct ibv_flow *flow;

static int move_wq(struct ibv_wq *wq, enum ibv_wq_state state)
{
	return ibv_modify_wq(wq, &(struct ibv_wq_attr){ IBV_WQ_ATTR_STATE, state });
}

static int post_to(struct ibv_wq *wq, uint64_t number)
{
	struct ibv_sge sge = ether_buffer(&receiver, number);
	struct ibv_recv_wr *bad;

	return ibv_post_wq_recv(wq, &(struct ibv_recv_wr){ number, NULL, &sge, 1 }, &bad);
}

static struct ibv_wq *new_wq(struct ibv_cq *cq)
{
	struct ibv_wq *wq = ibv_create_wq(
		receiver.context, &(struct ibv_wq_init_attr){
					  .max_wr = 4, .max_sge = 1, .pd = receiver.pd, .cq = cq });

	assert_non_null(wq);
	return wq;
}

static struct ibv_qp_init_attr_ex spreader_attr(uint64_t fields)
{
	return (struct ibv_qp_init_attr_ex){
		.qp_type = receiver.qp->qp_type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE |
			     IBV_QP_INIT_ATTR_RX_HASH | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = receiver.pd,
		.create_flags = on_subnet() ? IBV_QP_CREATE_SOURCE_QPN : 0,
		.rwq_ind_tbl = table,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, fields },
		.source_qpn = receiver.qp->qp_num,
	};
}

static void open_rss(uint64_t fields)
{
	ether_open_two(&sender, &receiver, (struct ether_shape){ .lacks_receives = true });
	for (uint64_t i = 0; i < QUEUES; i++) {
		queues[i] = new_wq(ibv_cq_ex_to_cq(receiver.cq));
		assert_int_equal(move_wq(queues[i], IBV_WQS_RDY) | post_to(queues[i], i), 0);
	}
	table = ibv_create_rwq_ind_table(receiver.context,
					 &(struct ibv_rwq_ind_table_init_attr){ 5, queues });

	struct ibv_qp_init_attr_ex attr = spreader_attr(fields);

	spreader = ibv_create_qp_ex(receiver.context, &attr);
	assert_non_null(spreader);
	flow = rule_apply(spreader, rule_of(IBV_FLOW_ATTR_NORMAL, 0));
}

static uint32_t queue_of(struct recipe recipe)
{
	ether_send(&sender, recipe);

	struct ibv_wc wc = ether_expect(&receiver, recipe).wc;

	if (!on_mlx5()) /* whose CQE has the flow tag in that place */
		assert_int_equal(wc.qp_num, queues[wc.wr_id]->wq_num);
	assert_int_equal(post_to(queues[wc.wr_id], wc.wr_id), 0);
	return (uint32_t)wc.wr_id;
}

static void set_hash(struct ibv_rx_hash_conf hash)
{
	struct ibv_qp_init_attr_ex attr = spreader_attr(0);

	if (!on_mlx5()) {
		assert_int_equal(softhcadv_modify_rss(spreader, NULL, &hash), 0);
		return;
	}
	attr.rx_hash_conf = hash;
	assert_true(!ibv_destroy_flow(flow) && !ibv_destroy_qp(spreader));
	assert_non_null(spreader = ibv_create_qp_ex(receiver.context, &attr));
	flow = rule_apply(spreader, rule_of(IBV_FLOW_ATTR_NORMAL, 0));
}

/* A queue shows five bits of the hash. A key that is moved along moves the next five there. */
static uint32_t hash_of(struct recipe recipe, uint64_t fields)
{
	uint32_t hash = 0;

	for (unsigned shift = 0; shift < 32; shift += 5) {
		uint8_t moved[sizeof(key)] = { 0 };

		for (unsigned bit = shift; bit < 8 * sizeof(key); bit++)
			if (key[(bit - shift) / 8] & 0x80 >> (bit - shift) % 8)
				moved[bit / 8] |= (uint8_t)(0x80 >> bit % 8);
		set_hash((struct ibv_rx_hash_conf){ IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), moved,
						    fields });
		hash |= queue_of(recipe) << shift;
	}
	return hash;
}

SOLO_TEST(rss_gives_microsofts_hashes)
{
	open_rss(IPS);
	for (size_t i = 0; i < COUNT(vectors); i++) {
		struct recipe tcp = { .source = vectors[i].source,
				      .destination = vectors[i].destination,
				      .is_tcp = true,
				      .source_port = vectors[i].source_port,
				      .port = vectors[i].port },
			      udp = tcp;

		udp.is_tcp = false;
		assert_int_equal(hash_of(tcp, IPS), vectors[i].without_ports);
		assert_int_equal(hash_of(tcp, IPS | TCP_PORTS), vectors[i].with_ports);
		assert_int_equal(hash_of(udp, IPS | TCP_PORTS), vectors[i].without_ports);
		assert_int_equal(
			hash_of(udp, IPS | IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP),
			vectors[i].with_ports);
		assert_int_equal(hash_of((struct recipe){ .inner = &tcp },
					 IPS | TCP_PORTS | IBV_RX_HASH_INNER),
				 vectors[i].with_ports);
		udp.inner = &(struct recipe){ 0 };
		assert_int_equal(hash_of(udp, IPS), vectors[i].without_ports);
	}
}

SOLO_TEST(rss_tables_change_while_in_use)
{
	needs_default_model("<softhca/dv.h>");
	struct recipe recipe = { .source = vectors[0].source,
				 .destination = vectors[0].destination };
	struct ibv_rwq_ind_table_init_attr contents;
	struct ibv_rwq_ind_table *shown;
	struct ibv_rx_hash_conf hash;

	open_rss(IPS);
	assert_int_equal(queue_of(recipe), vectors[0].without_ports % QUEUES);
	assert_int_equal(softhcadv_modify_ind_table(
				 table, &(struct ibv_rwq_ind_table_init_attr){ 2, queues + 8 }),
			 0);
	assert_int_equal(queue_of(recipe), 8 + vectors[0].without_ports % 4);
	assert_int_equal(softhcadv_query_ind_table(table, &contents), 0);
	assert_true(contents.log_ind_tbl_size == 2 && contents.ind_tbl[3] == queues[11]);
	assert_int_equal(ibv_destroy_wq(queues[0]), 0);

	struct ibv_rwq_ind_table *other = ibv_create_rwq_ind_table(
		receiver.context, &(struct ibv_rwq_ind_table_init_attr){ 0, queues + 20 });

	assert_int_equal(softhcadv_modify_rss(spreader, other, NULL), 0);
	assert_int_equal(queue_of(recipe), 20);
	assert_int_equal(softhcadv_query_rss(spreader, &shown, &hash), 0);
	assert_true(shown == other && hash.rx_hash_fields_mask == IPS &&
		    !memcmp(hash.rx_hash_key, key, sizeof(key)));
	assert_int_equal(ibv_destroy_rwq_ind_table(table), 0);
	assert_int_equal(ibv_close_device(receiver.context), 0);
	ether_send(&sender, recipe);
}

SOLO_TEST(rss_objects_in_use_refuse_to_go)
{
	open_rss(0);
	assert_int_equal(ibv_destroy_qp(spreader), EBUSY);
	assert_int_equal(ibv_destroy_flow(flow), 0);
	assert_int_equal(ibv_destroy_rwq_ind_table(table), EBUSY);
	assert_int_equal(ibv_destroy_qp(spreader), 0);
	assert_int_equal(ibv_destroy_wq(queues[0]), EBUSY);
	assert_int_equal(ibv_destroy_rwq_ind_table(table), 0);

	struct ibv_cq *cq = ibv_create_cq(receiver.context, 1, NULL, NULL, 0);
	struct ibv_wq *wq = new_wq(cq);

	assert_int_equal(ibv_destroy_cq(cq), EBUSY);
	assert_int_equal(ibv_destroy_wq(wq) | ibv_destroy_wq(queues[0]) | ibv_destroy_cq(cq), 0);
}

static int error_of(struct ibv_qp_init_attr_ex *attr)
{
	int error = ibv_create_qp_ex(receiver.context, attr) ? 0 : errno;

	*attr = spreader_attr(IPS);
	return error;
}

SOLO_TEST(rss_keeps_to_what_the_device_advertises)
{
	static struct ibv_wq *too_many[1 << 12];
	struct ibv_device_attr_ex device;
	struct ibv_recv_wr *bad;

	open_rss(IPS);

	struct ibv_qp_init_attr_ex attr = spreader_attr(IBV_RX_HASH_IPSEC_SPI);

	assert_int_equal(ibv_query_device_ex(receiver.context, NULL, &device), 0);
	assert_int_equal(device.rss_caps.supported_qpts, 1 << spreader->qp_type);
	assert_int_equal(device.tso_caps.supported_qpts,
			 on_mlx5() && on_subnet() ? 0 : 1 << spreader->qp_type);
	assert_int_equal(error_of(&attr), EOPNOTSUPP);
	attr.rx_hash_conf.rx_hash_fields_mask = device.rss_caps.rx_hash_fields_mask;
	assert_int_equal(error_of(&attr), 0);
	attr.rx_hash_conf.rx_hash_key_len--;
	assert_int_equal(error_of(&attr), EINVAL);
	if (!on_mlx5()) { /* where libibverbs then looks for its CQs */
		attr.cap.max_send_wr = 1;
		assert_int_equal(error_of(&attr), EINVAL);
		attr.qp_type = IBV_QPT_RC;
		assert_int_equal(error_of(&attr), EOPNOTSUPP);
	}
	for (size_t i = 0; i < COUNT(too_many); i++)
		too_many[i] = queues[0];
	assert_null(ibv_create_rwq_ind_table(
		receiver.context, &(struct ibv_rwq_ind_table_init_attr){ 12, too_many }));
	assert_null(ibv_create_rwq_ind_table(sender.context,
					     &(struct ibv_rwq_ind_table_init_attr){ 0, queues }));
	if (!on_mlx5()) /* which takes it for a queue pair that has a ring */
		assert_int_equal(ibv_post_recv(spreader, &(struct ibv_recv_wr){ 0 }, &bad), EINVAL);
}

static enum ibv_wq_state state_of_wq(struct ibv_wq *wq)
{
	struct ibv_wq_attr attr;

	if (on_mlx5())
		return wq->state;
	assert_int_equal(softhcadv_query_wq(wq, &attr), 0);
	assert_int_equal(wq->state, attr.wq_state);
	return attr.wq_state;
}

SOLO_TEST(rss_work_queues_go_through_their_states)
{
	open_rss(0);

	struct ibv_wq *wq = queues[0];
	struct ibv_cq *cq = ibv_cq_ex_to_cq(receiver.cq);

	assert_int_equal(
		ibv_modify_wq(wq, &(struct ibv_wq_attr){ IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE,
							 IBV_WQS_ERR, IBV_WQS_RESET }),
		EINVAL);
	assert_int_equal(move_wq(wq, IBV_WQS_ERR), 0);
	expect_completion(cq, 0, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(move_wq(wq, IBV_WQS_RDY), EINVAL);
	ether_send(&sender, (struct recipe){ 0 });
	assert_int_equal(move_wq(wq, IBV_WQS_RESET), 0);
	assert_int_equal(state_of_wq(wq), IBV_WQS_RESET);
	assert_int_equal(move_wq(wq, IBV_WQS_ERR), EINVAL);
	if (!on_mlx5())
		assert_int_equal(post_to(wq, 0), EINVAL);
	ether_send(&sender, (struct recipe){ 0 });
	assert_int_equal(move_wq(wq, IBV_WQS_RDY) | post_to(wq, 0), 0);
	expect_empty(cq);
	assert_int_equal(queue_of((struct recipe){ .vlan = 9 }), 0);
	assert_int_equal(
		ibv_modify_wq(wq, &(struct ibv_wq_attr){ IBV_WQ_ATTR_FLAGS,
							 .flags = IBV_WQ_FLAGS_CVLAN_STRIPPING,
							 IBV_WQ_FLAGS_CVLAN_STRIPPING }),
		on_subnet() ? EOPNOTSUPP : 0);
	ether_send(&sender, (struct recipe){ .vlan = 9 });
	assert_int_equal(ether_expect(&receiver, (struct recipe){ 0 }).cvlan, on_subnet() ? 0 : 9);

	struct ibv_sge tiny = { (uintptr_t)receiver.memory, 20, receiver.mr->lkey };
	struct ibv_recv_wr *bad;

	assert_int_equal(ibv_post_wq_recv(wq, &(struct ibv_recv_wr){ 7, NULL, &tiny, 1 }, &bad), 0);
	ether_send(&sender, (struct recipe){ 0 });
	expect_completion(cq, 7, IBV_WC_LOC_LEN_ERR);
	if (!on_mlx5()) /* which has no query */
		assert_int_equal(state_of_wq(wq), IBV_WQS_ERR);
}

SOLO_TEST(rss_work_queue_hears_of_its_cq_overrunning)
{
	needs_default_model("<softhca/dv.h>");
	open_rss(0);

	struct link link = { .context = receiver.context };
	struct ibv_wq *wq = new_wq(ibv_create_cq(receiver.context, 1, NULL, NULL, 0));

	assert_int_equal(
		softhcadv_modify_ind_table(table, &(struct ibv_rwq_ind_table_init_attr){ 0, &wq }),
		0);
	assert_int_equal(move_wq(wq, IBV_WQS_RDY) | post_to(wq, 0) | post_to(wq, 1), 0);
	for (int i = 0; i < 2; i++)
		ether_send(&sender, (struct recipe){ 0 });
	expect_event(&link, IBV_EVENT_CQ_ERR);
	assert_ptr_equal(expect_event(&link, IBV_EVENT_WQ_FATAL).element.wq, wq);
	assert_int_equal(softhcadv_modify_ind_table(
				 table, &(struct ibv_rwq_ind_table_init_attr){ 0, queues }),
			 0);
	assert_int_equal(ibv_destroy_wq(wq), 0);
}
