#include "smp.h"

struct ibmad_port *smp_port(void)
{
	static struct ibmad_port *port;

	if (!port)
		port = mad_rpc_open_port("softhca0", 1,
					 (int[]){ IB_SMI_CLASS, IB_SMI_DIRECT_CLASS }, 2);
	assert_non_null(port);
	return port;
}

ib_portid_t smp_route(int switch_port)
{
	return (ib_portid_t){ .drpath = { switch_port == 1 ? 0 : 1 + !!switch_port,
					  { 0, 1, (uint8_t)switch_port },
					  0xffff,
					  0xffff } };
}

struct attribute smp_get(int switch_port, unsigned id, unsigned modifier)
{
	ib_portid_t route = smp_route(switch_port);
	struct attribute attribute = { 0 };

	assert_non_null(smp_query_via(attribute.data, &route, id, modifier, 0, smp_port()));
	return attribute;
}

void smp_put(int switch_port, unsigned id, unsigned modifier, struct attribute *attribute)
{
	ib_portid_t route = smp_route(switch_port);

	assert_non_null(smp_set_via(attribute->data, &route, id, modifier, 0, smp_port()));
}

struct attribute smp_port_info(int switch_port)
{
	struct attribute info = smp_get(switch_port, IB_ATTR_PORT_INFO, 0);

	mad_set_field(info.data, 0, IB_PORT_STATE_F, 0);
	mad_set_field(info.data, 0, IB_PORT_PHYS_STATE_F, 0);
	return info;
}

void smp_change_port(int switch_port, enum MAD_FIELDS field, uint32_t value)
{
	struct attribute info = smp_port_info(switch_port);

	mad_set_field(info.data, 0, field, value);
	smp_put(switch_port, IB_ATTR_PORT_INFO, 0, &info);
}

void smp_forward(uint16_t lid, uint8_t switch_port)
{
	struct attribute table = smp_get(0, IB_ATTR_LINEARFORWTBL, lid / IB_SMP_DATA_SIZE);
	struct attribute info = smp_get(0, IB_ATTR_SWITCH_INFO, 0);

	table.data[lid % IB_SMP_DATA_SIZE] = switch_port;
	smp_put(0, IB_ATTR_LINEARFORWTBL, lid / IB_SMP_DATA_SIZE, &table);
	if (mad_get_field(info.data, 0, IB_SW_LINEAR_FDB_TOP_F) < lid)
		mad_set_field(info.data, 0, IB_SW_LINEAR_FDB_TOP_F, lid);
	smp_put(0, IB_ATTR_SWITCH_INFO, 0, &info);
}

void smp_set_pkeys(int switch_port, uint16_t first, uint16_t second)
{
	struct attribute table = { 0 };

	memcpy(table.data, (__be16[]){ htobe16(first), htobe16(second) }, 2 * sizeof(__be16));
	smp_put(switch_port, IB_ATTR_PKEY_TBL, 0, &table);
}

struct ibv_port_attr port_of(const struct link *link, uint8_t number)
{
	struct ibv_port_attr port = { 0 };

	assert_int_equal(ibv_query_port(link->context, number, &port), 0);
	return port;
}

static void run_fault(void *words)
{
	execv(SOFTHCA_COMMAND, (char **)words);
	fail_msg("cannot run %s", SOFTHCA_COMMAND);
}

void fault(const char *what, const char *port)
{
	in_child(run_fault, (void *)(const char *[]){ "softhca", "fault", what, port, NULL });
}

struct link link_across(const struct side *side, struct shape shape)
{
	shape.device = !side->is_a;
	return link_create(shape);
}
