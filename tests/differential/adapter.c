/* The device, its memory, and the objects of one sequence. */
#include "sequences.h"

#include <fcntl.h>
#include <sys/mman.h>

#define DEPTH 64
#define SPARE_IOVA 0x7000000

struct adapter adapter;
bool is_iwarp;

static void show_region(enum key key, const struct ibv_mr *mr, uint64_t base)
{
	own.keys[key].base = base;
	own.keys[key].lkey = mr->lkey;
	own.keys[key].rkey = mr->rkey;
}

static struct ibv_mr *register_all(struct ibv_pd *pd, enum key key)
{
	unsigned rights = IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS | IBV_ACCESS_MW_BIND;
	struct ibv_mr *mr = ibv_reg_mr(pd, adapter.memory, sizeof(struct memory), rights);

	must(mr);
	show_region(key, mr, (uintptr_t)adapter.memory);
	return mr;
}

static void find_address(const struct rdma_cm_id *id)
{
	struct ibv_ah_attr *address = &adapter.address;
	struct ibv_port_attr port;

	must_be_0(ibv_query_port(id->verbs, id->port_num, &port));
	*address = (struct ibv_ah_attr){
		.grh.hop_limit = 9, .dlid = port.lid, .is_global = 1, .port_num = id->port_num
	};
	for (;; address->grh.sgid_index++) {
		must(!ibv_query_gid(id->verbs, id->port_num, address->grh.sgid_index,
				    &address->grh.dgid));
		if (!memcmp(&address->grh.dgid, &id->route.addr.addr.ibaddr.sgid,
			    sizeof(union ibv_gid)))
			break;
	}
	must(adapter.ah = ibv_create_ah(adapter.pd, address));
}

void adapter_open(void)
{
	struct ibv_xrcd_init_attr xrcd = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };
	struct rdma_cm_id *id; /* stays, so that librdmacm keeps the device open */
	struct ibv_pd *other_pd;

	must(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	must(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&options.address, PATIENCE_MS));
	adapter.context = id->verbs;
	is_iwarp = id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
	must(!fcntl(id->verbs->async_fd, F_SETFL, O_NONBLOCK));
	must(adapter.pd = ibv_alloc_pd(id->verbs));
	must(other_pd = ibv_alloc_pd(id->verbs));
	adapter.memory = mmap(NULL, sizeof(struct memory), PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	must(adapter.memory != MAP_FAILED);
	adapter.whole = register_all(adapter.pd, KEY_WHOLE);
	register_all(other_pd, KEY_FOREIGN);
	own.keys[KEY_UNKNOWN] = own.keys[KEY_WINDOW] = own.keys[KEY_WHOLE];
	own.keys[KEY_UNKNOWN].lkey ^= 1;
	own.keys[KEY_UNKNOWN].rkey ^= 1;
	if (is_iwarp)
		return;
	find_address(id);
	must(!has("xrc") || (adapter.xrcd = ibv_open_xrcd(id->verbs, &xrcd)));
	connect_fence();
}

/* Registers it if it is gone, and otherwise deregisters it. */
void adapter_renew_spare(void)
{
	uint64_t iova = one_in(2) ? SPARE_IOVA : (uintptr_t)adapter.memory;
	unsigned rights = IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS;

	if (adapter.spare) {
		must_be_0(ibv_dereg_mr(adapter.spare));
		adapter.spare = NULL;
		say("deregisters the spare region");
		return;
	}
	if (one_in(2))
		rights &= (unsigned)random_word();
	if (!(rights & IBV_ACCESS_LOCAL_WRITE))
		rights &= IBV_ACCESS_REMOTE_READ;
	must(adapter.spare = ibv_reg_mr_iova2(adapter.pd, adapter.memory, sizeof(struct memory),
					      iova, rights));
	show_region(KEY_SPARE, adapter.spare, iova);
	say("registers the spare region with rights %#x", rights);
}

static void create_srq(void)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { DEPTH, MAX_SGE },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = adapter.pd,
		.xrcd = adapter.xrcd,
		.cq = adapter.recv_cq,
	};

	if (plan.type != IBV_QPT_XRC_SEND) {
		must(adapter.srq = ibv_create_srq(adapter.pd,
						  &(struct ibv_srq_init_attr){ NULL, attr.attr }));
		return;
	}
	must(adapter.srq = ibv_create_srq_ex(adapter.context, &attr));
	must_be_0(ibv_get_srq_num(adapter.srq, &own.srq_number));
}

struct ibv_qp_init_attr_ex adapter_qp_attributes(void)
{
	bool is_xrc = plan.type == IBV_QPT_XRC_SEND;
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = adapter.send_cq,
		.recv_cq = is_xrc ? NULL : adapter.recv_cq,
		.srq = is_xrc ? NULL : adapter.srq,
		.cap = { DEPTH, plan.has_srq ? 0 : DEPTH, MAX_SGE, plan.has_srq ? 0 : MAX_SGE,
			 MAX_INLINE },
		.qp_type = plan.type,
		.sq_sig_all = plan.signals_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = adapter.pd,
	};

	if (plan.is_extended) {
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags =
			IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
	}
	return attr;
}

void adapter_begin_sequence(void)
{
	pattern_fill((uint8_t *)adapter.memory, sizeof(struct memory), random_word() + is_a);
	for (int i = 0; i < BATCH; i++) /* for a compare and swap to find */
		memset(adapter.memory->target[i], 0, 2 * sizeof(uint64_t));
	must(adapter.channel = ibv_create_comp_channel(adapter.context));
	must(!fcntl(adapter.channel->fd, F_SETFL, O_NONBLOCK));
	must(adapter.send_cq = ibv_create_cq(adapter.context, 2 * DEPTH, NULL, NULL, 0));
	must(adapter.recv_cq = ibv_create_cq(adapter.context, 2 * DEPTH, NULL, adapter.channel, 0));
	if (plan.has_srq)
		create_srq();
	if (has("windows")) {
		must(adapter.window = ibv_alloc_mw(adapter.pd, IBV_MW_TYPE_2));
		own.keys[KEY_WINDOW].rkey = adapter.window->rkey;
	}
	adapter_renew_spare();
	forget_receives();
}

void adapter_end_sequence(void)
{
	must(adapter.responder == adapter.sender || !ibv_destroy_qp(adapter.responder));
	must(!adapter.sender || !ibv_destroy_qp(adapter.sender));
	must(!adapter.window || !ibv_dealloc_mw(adapter.window));
	must(!adapter.srq || !ibv_destroy_srq(adapter.srq));
	must(!adapter.spare || !ibv_dereg_mr(adapter.spare));
	must_be_0(ibv_destroy_cq(adapter.send_cq));
	must_be_0(ibv_destroy_cq(adapter.recv_cq));
	must_be_0(ibv_destroy_comp_channel(adapter.channel));
	adapter.sender = adapter.responder = NULL;
	adapter.srq = NULL;
	adapter.spare = NULL;
}
