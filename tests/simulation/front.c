#include "front.h"

#include "hca/qp_modify.h"
#include "hca/serve.h"
#include "hca/sq_post.h"
#include "manager/settings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define ADAPTERS 2

static struct fabric fabric;
static struct adapter adapters[ADAPTERS];
static uint32_t adapter_count;

static void require(bool condition)
{
	if (!condition)
		abort();
}

static struct adapter *adapter_of(struct hca *hca)
{
	return container_of(hca, struct adapter, hca);
}

static int enter(struct context *context)
{
	(void)context;
	return 0;
}

static void note_event(struct context *context, struct object *object, enum ibv_event_type type,
		       uint32_t port)
{
	struct adapter *adapter = adapter_of(context->object.hca);

	(void)port;
	if (adapter->event_count < FRONT_MAX_EVENTS) {
		adapter->events[adapter->event_count].object = object;
		adapter->events[adapter->event_count].type = type;
	}
	adapter->event_count++;
}

static void note_completion(struct cq *cq)
{
	adapter_of(cq->object.hca)->notifications++;
}

static const struct front_end front = { enter, note_event, note_completion };

/* Keys refer to this process's memory, which stays where it is for as long as they last. */
static int pin(const struct key_record *wanted, struct claim **result)
{
	static struct claim everything;

	(void)wanted;
	*result = &everything;
	return 0;
}

static void unpin(struct claim *claim)
{
	(void)claim;
}

static void open_key(struct claim *claim, struct claim_key *link, struct key_record *record,
		     uint32_t key)
{
	(void)claim, (void)link;
	store_release(&record->state, key_state(key, KEY_VALID));
}

static void drop_key(struct claim_key *link)
{
	(void)link;
}

static const struct address_space memory = { pin, unpin, open_key, drop_key };

/* What the manager would hand over when `own` first sends to `other`. */
static void introduce(struct session *own, const struct session *other)
{
	struct message_fds fds = { 2,
				   { [MEMBER_FD_ARENA] = dup(other->arena.fd),
				     [MEMBER_FD_DOORBELL] = dup(other->doorbell) } };

	require(!peer_adopt(own, other->id, &fds));
	message_close_fds(&fds);
	if (own == other)
		return;

	/* With its memory, since qemu-user has no process_vm_writev. */
	struct peer *peer = own->peers.by_slot[member_slot(other->id)];

	peer->memory_fd = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
	require(peer->memory_fd >= 0);
	peer->copy_way = COPY_PROC_MEM;
	peer->way_grant = other->arena.header->grant;
}

struct adapter *front_add_adapter(void)
{
	uint32_t number = adapter_count++;

	require(number < ADAPTERS);

	struct adapter *adapter = &adapters[number];
	struct session *session = &adapter->hca.session;

	if (!number)
		settings_build_fabric(
			&(struct fabric_settings){ "simulation", ADAPTERS, 1, MEMORY_COPY },
			&fabric);
	hca_init(&adapter->hca, &front, &memory, 0);
	producers_init(&adapter->producers);
	adapter->hca.producers = &adapter->producers;
	session->fabric = &fabric;
	session->devices = (struct device_range){ 0, ADAPTERS };
	require(!session_prepare(session));
	session_take_id(session, MAX_MEMBERS + number);
	session->member->presence = (uint64_t)session->id << 32 | (uint32_t)getpid();
	session->member->has_process_vm = true;
	hca_start(&adapter->hca);
	introduce(session, session);
	for (uint32_t i = 0; i < number; i++) {
		introduce(session, &adapters[i].hca.session);
		introduce(&adapters[i].hca.session, session);
	}
	context_init(&adapter->context, &adapter->hca, number);
	require(!pd_init(&adapter->pd, &adapter->context));
	return adapter;
}

void front_serve(struct adapter *adapter)
{
	hca_lock(&adapter->hca);
	hca_serve(&adapter->hca);
	hca_unlock(&adapter->hca);
}

int front_post(struct qp *qp, struct request request)
{
	lock_acquire(&qp->lock, LOCK_QP);

	int ret = sq_check_room(qp, 0) ?: sq_check_opcode(qp, request.opcode) ?: sq_set_buffers(qp, &request, request.sges, request.num_sge);

	if (!ret)
		sq_submit(qp, &request);
	sq_end_posting(qp);
	return ret;
}

static void modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	hca_lock(qp->object.hca);
	require(!qp_modify(qp, attr, IBV_QP_STATE | mask));
	hca_unlock(qp->object.hca);
}

void front_open_qp(struct qp *qp)
{
	modify(qp,
	       &(struct ibv_qp_attr){ IBV_QPS_INIT, .qp_access_flags = REMOTE_ACCESS,
				      .port_num = 1 },
	       IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

void front_connect_qp(struct qp *qp, struct ibv_qp_attr attr)
{
	int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	int requester =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

	attr.qp_state = IBV_QPS_RTR;
	attr.ah_attr.is_global = attr.ah_attr.port_num = 1;
	modify(qp, &attr,
	       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		       (qp_is_reliable(qp) ? responder : 0));
	attr.qp_state = IBV_QPS_RTS;
	modify(qp, &attr, IBV_QP_SQ_PSN | (qp_is_reliable(qp) ? requester : 0));
}
