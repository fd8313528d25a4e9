/* Management datagrams between programs, and from the agents: timeouts, RMPP, M_Keys and traps. */
#include "smp.h"

#include <fcntl.h>

#define VENDOR_CLASS 0x30
#define VENDOR_OUI 0x025348
#define VENDOR_HEADER_BYTES 40

struct agent {
	int fd, id;
	uint8_t class;
};

/* It takes requests of `method`, unless that is 0. */
static struct agent open_agent(const char *device, uint8_t class, int method, uint8_t rmpp)
{
	struct umad_reg_attr attr = { class, 1, 0, { (1U << method) & ~1U }, VENDOR_OUI, rmpp };
	struct agent agent = { umad_open_port(device, 1), .class = class };
	uint32_t id = 0;

	assert_true(agent.fd >= 0);
	agent.id = umad_register2(agent.fd, &attr, &id) ? -1 : (int)id;
	return agent;
}

static void *vendor_request(uint16_t lid, size_t data_bytes)
{
	void *umad = new_pages(umad_size() + IB_MAD_SIZE + data_bytes), *mad = umad_get_mad(umad);

	umad_set_addr(umad, lid, 1, 0, (int)IB_DEFAULT_QP1_QKEY);
	mad_set_field(mad, 0, IB_MAD_BASEVER_F, 1);
	mad_set_field(mad, 0, IB_MAD_MGMTCLASS_F, VENDOR_CLASS);
	mad_set_field(mad, 0, IB_MAD_CLASSVER_F, 1);
	mad_set_field(mad, 0, IB_MAD_METHOD_F, IB_MAD_METHOD_GET);
	mad_set_field64(mad, 0, IB_MAD_TRID_F, 77 + data_bytes);
	mad_set_field(mad, 0, IB_VEND2_OUI_F, VENDOR_OUI);
	return umad;
}

static void *take(struct agent agent, int expected_length)
{
	int length = IB_MAD_SIZE;
	void *umad = new_pages(umad_size() + IB_MAD_SIZE + (size_t)expected_length);

	if (expected_length > length)
		assert_int_equal(umad_recv(agent.fd, umad, &length, PATIENCE_MS), -ENOSPC);
	assert_int_equal(umad_recv(agent.fd, umad, &length, PATIENCE_MS), agent.id);
	assert_int_equal(length, expected_length);
	return umad;
}

static uint16_t lid_at(int switch_port)
{
	return (uint16_t)mad_get_field(smp_port_info(switch_port).data, 0, IB_PORT_LID_F);
}

SOLO_TEST(mad_is_repeated_and_then_times_out)
{
	struct agent server = open_agent("softhca1", VENDOR_CLASS, IB_MAD_METHOD_GET, 0);
	struct agent client = open_agent("softhca0", VENDOR_CLASS, 0, 0);
	uint64_t start_ms = now_ms();

	assert_int_equal(
		umad_send(client.fd, client.id, vendor_request(lid_at(3), 0), IB_MAD_SIZE, 20, 2),
		0);
	assert_int_equal(umad_status(take(client, 24)), ETIMEDOUT);
	assert_true(now_ms() - start_ms >= 60);
	for (int i = 0; i < 3; i++)
		assert_int_equal(be16toh(umad_get_mad_addr(take(server, IB_MAD_SIZE))->lid),
				 lid_at(1));
	assert_false(becomes_readable(server.fd, 0));
}

SOLO_TEST(mad_method_has_one_agent_and_without_one_is_refused)
{
	struct agent server = open_agent("softhca1", VENDOR_CLASS, IB_MAD_METHOD_GET, 0);
	struct agent client = open_agent("softhca0", VENDOR_CLASS, 0, 0);

	assert_int_equal(open_agent("softhca1", VENDOR_CLASS, IB_MAD_METHOD_GET, 0).id, -1);
	assert_int_equal(open_agent("softhca1", VENDOR_CLASS, IB_MAD_METHOD_SET, 0).id, 0);
	assert_int_equal(umad_unregister(server.fd, server.id), 0);
	assert_int_equal(umad_send(client.fd, client.id, vendor_request(lid_at(3), 0), IB_MAD_SIZE,
				   PATIENCE_MS, 0),
			 0);
	assert_int_equal(mad_get_field(umad_get_mad(take(client, IB_MAD_SIZE)), 0, IB_MAD_STATUS_F),
			 IB_MAD_STS_METHOD_ATTR_NOT_SUPPORTED);
}

PAIR_TEST(mad_of_any_length_is_asked_and_answered_by_rmpp)
{
	static const size_t sizes[] = { 0, 1, 216, 217, 3991, 3992, 3993, 64 * 216 + 1, MIB };
	struct agent agent = open_agent(side->is_a ? "softhca0" : "softhca1", VENDOR_CLASS,
					side->is_a ? 0 : IB_MAD_METHOD_GET, 1);

	meet(side);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		int length = (int)(VENDOR_HEADER_BYTES + sizes[i]);
		void *umad = side->is_a ? vendor_request(lid_at(3), sizes[i]) : take(agent, length);
		uint8_t *mad = umad_get_mad(umad);

		if (!side->is_a) {
			check_filled(mad + VENDOR_HEADER_BYTES, sizes[i], 1);
			mad_set_field(mad, 0, IB_MAD_RESPONSE_F, 1);
		}
		mad_set_field(mad, 0, IB_SA_RMPP_FLAGS_F, IB_RMPP_FLAG_ACTIVE);
		fill(mad + VENDOR_HEADER_BYTES, sizes[i], side->is_a);
		assert_int_equal(
			umad_send(agent.fd, agent.id, umad, length, side->is_a * PATIENCE_MS, 0),
			0);
		if (side->is_a)
			check_filled((uint8_t *)umad_get_mad(take(agent, length)) +
					     VENDOR_HEADER_BYTES,
				     sizes[i], 0);
	}
}

static int open_issm(const char *device, int flags)
{
	char path[UMAD_MAX_DEVICES * 8];

	assert_int_equal(umad_get_issm_path(device, 1, path, sizeof(path)), 0);
	return open(path, O_RDWR | flags);
}

PAIR_TEST(mad_issm_sets_the_capability_until_its_holder_dies)
{
	struct link link = link_create((struct shape){ 0 });

	assert_false(port_of(&link, 1).port_cap_flags & IBV_PORT_SM);
	meet(side);
	if (!side->is_a)
		assert_true(open_issm("softhca0", 0) >= 0);
	meet(side);
	if (!side->is_a)
		pause();
	assert_true(port_of(&link, 1).port_cap_flags & IBV_PORT_SM);
	assert_false(port_of(&link, 2).port_cap_flags & IBV_PORT_SM);
	assert_int_equal(open_issm("softhca0", O_NONBLOCK) < 0 ? errno : 0, EAGAIN);
	kill_b(side);
	assert_int_equal(close(open_issm("softhca0", 0)), 0);
	for (uint64_t end_ms = now_ms() + PATIENCE_MS;
	     port_of(&link, 1).port_cap_flags & IBV_PORT_SM;)
		assert_true(now_ms() < end_ms);
}

/* Becomes the manager that the switch and softhca1's first port report to. */
static struct agent await_traps(void)
{
	assert_true(open_issm("softhca0", 0) >= 0);
	smp_change_port(0, IB_PORT_SMLID_F, lid_at(1));
	smp_change_port(3, IB_PORT_SMLID_F, lid_at(1));
	return open_agent("softhca0", IB_SMI_CLASS, IB_MAD_METHOD_TRAP, 0);
}

/* Returns its notice. */
static uint8_t *expect_trap(struct agent agent, uint32_t number, int switch_port)
{
	static uint64_t repressed;
	uint8_t *mad;
	void *umad;

	do
		mad = umad_get_mad(umad = take(agent, IB_MAD_SIZE));
	while (mad_get_field64(mad, 0, IB_MAD_TRID_F) == repressed);
	repressed = mad_get_field64(mad, 0, IB_MAD_TRID_F);
	mad_set_field(mad, 0, IB_MAD_METHOD_F, IB_MAD_METHOD_TRAP_REPRESS);
	assert_int_equal(umad_send(agent.fd, agent.id, umad, IB_MAD_SIZE, 0, 0), 0);
	mad += IB_SMP_DATA_OFFS;
	assert_int_equal(mad_get_field(mad, 0, IB_NOTICE_TRAP_NUMBER_F), number);
	assert_int_equal(mad_get_field(mad, 0, IB_NOTICE_ISSUER_LID_F), lid_at(switch_port));
	return mad;
}

SOLO_TEST(trap_tells_of_a_link_a_capability_and_a_description)
{
	struct agent agent = await_traps();
	FILE *description = fopen("/sys/class/infiniband/softhca1/node_desc", "w");

	fault("link-down", "softhca1:2");
	assert_int_equal(mad_get_field(expect_trap(agent, 128, 0), 0, IB_NOTICE_DATA_LID_F),
			 lid_at(0));
	assert_true(
		mad_get_field(smp_get(0, IB_ATTR_SWITCH_INFO, 0).data, 0, IB_SW_STATE_CHANGE_F));
	assert_true(open_issm("softhca1", 0) >= 0);
	assert_true(mad_get_field(expect_trap(agent, 144, 3), 0, IB_NOTICE_DATA_144_CAPMASK_F) &
		    IBV_PORT_SM);
	assert_true(description && fputs("db7 HCA-1\n", description) > 0 && !fclose(description));
	expect_trap(agent, 144, 3);
	assert_string_equal(smp_get(3, IB_ATTR_NODE_DESC, 0).data, "db7 HCA-1");
}

SOLO_TEST(trap_tells_of_a_bad_q_key_and_a_bad_p_key)
{
	struct link from = link_create((struct shape){ IBV_QPT_UD });
	struct link to = link_create((struct shape){ IBV_QPT_UD, .device = 1 });
	struct agent agent = await_traps();
	struct ibv_sge sge = slice(&from, 0, 1);

	link_connect_both(&from, &to);

	struct ibv_send_wr wr = request(&from, IBV_WR_SEND, &sge, from.peer.memory);

	wr.wr.ud.remote_qkey = 5;
	post(&from, &wr);
	assert_int_equal(mad_get_field(expect_trap(agent, 258, 3), 0, IB_NOTICE_DATA_144_LID_F),
			 lid_at(1));
	smp_set_pkeys(3, 0x8002, 0);
	assert_int_equal(send_slice(&from, 0, 1), IBV_WC_SUCCESS);
	expect_trap(agent, 257, 3);
	assert_int_equal(port_of(&to, 1).qkey_viol_cntr, 1);
	assert_int_equal(port_of(&to, 1).bad_pkey_cntr, 1);
	smp_change_port(3, IB_PORT_PKEY_VIOL_F, 0);
	assert_int_equal(port_of(&to, 1).qkey_viol_cntr, 1);
	assert_int_equal(port_of(&to, 1).bad_pkey_cntr, 0);
}

SOLO_TEST(m_key_guards_a_port_at_each_level)
{
	struct agent agent = await_traps();
	ib_portid_t route = smp_route(3);

	mad_rpc_set_retries(smp_port(), 1);
	for (uint32_t level = 0; level <= 2; level++) {
		struct attribute info = smp_port_info(3), seen = { 0 };

		mad_set_field64(info.data, 0, IB_PORT_MKEY_F, 0xfeed);
		mad_set_field(info.data, 0, IB_PORT_MKEY_PROT_BITS_F, level);
		smp_put(3, IB_ATTR_PORT_INFO, 0, &info);
		smp_mkey_set(smp_port(), 1);
		if (level < 2) {
			assert_int_equal(mad_get_field64(smp_port_info(3).data, 0, IB_PORT_MKEY_F),
					 level ? 0 : 0xfeed);
			assert_null(smp_set_via(seen.data, &route, IB_ATTR_PKEY_TBL, 0, 20,
						smp_port()));
		} else {
			assert_null(smp_query_via(seen.data, &route, IB_ATTR_NODE_INFO, 0, 20,
						  smp_port()));
		}
		smp_mkey_set(smp_port(), 0xfeed);
		expect_trap(agent, 256, 3);
		assert_int_equal(mad_get_field(smp_port_info(3).data, 0, IB_PORT_MKEY_VIOL_F),
				 level + 1);
	}
}
