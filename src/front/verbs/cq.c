#include "front/verbs/cq.h"

#include "diag/lifetimes.h"
#include "diag/receives.h"
#include "front/verbs/channel.h"
#include "front/verbs/destroy.h"
#include "hca/cq_poll.h"
#include "hca/cq_setup.h"
#include "util/tokens.h"

#define KNOWN_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)
#define KNOWN_ATTRS (IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)
#define TIME_FIELDS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define EXTRA_FIELDS \
	(TIME_FIELDS | IBV_WC_EX_WITH_TM_INFO | IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_FLOW_TAG)
#define KNOWN_FIELDS (IBV_WC_STANDARD_FLAGS | EXTRA_FIELDS)

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel;
	int ret = CREATE(ibv_create_comp_channel, to_context(context), channel, object,
			 channel_init(channel, to_context(context)));

	return as_object(ret, channel);
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return DESTROY(ibv_destroy_comp_channel, to_channel(channel));
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct cq_handle *found = NULL;
	int ret = CALL(ibv_get_cq_event, to_channel(channel),
		       channel_get_event(to_channel(channel), &found));

	if (ret)
		return as_status(ret);
	*cq = &found->ibv;
	*cq_context = found->ibv.cq_context;
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	tokens_acknowledge(&cq->mutex, &cq->cond, &cq->comp_events_completed, nevents);
}

static struct cq_handle *from_ex(struct ibv_cq_ex *cq)
{
	return container_of(cq, struct cq_handle, ex);
}

static int poll_current(struct cq_handle *handle)
{
	return cq_poll_with_extras(&handle->cq, &handle->current, &handle->current_extras);
}

/* Takes what poll_current() gave. */
static int show_current(struct ibv_cq_ex *ex, int got)
{
	struct cq_handle *cq = from_ex(ex);

	if (got <= 0)
		return got ? as_errno(got) : ENOENT;
	if (debugging(process_session))
		receives_note_polled(&process_hca, &cq->current, 1);
	ex->wr_id = cq->current.wr_id;
	ex->status = cq->current.status;
	return 0;
}

static int next_poll(struct ibv_cq_ex *ex)
{
	return show_current(ex, CALL(ibv_next_poll, &from_ex(ex)->cq, poll_current(from_ex(ex))));
}

static void end_poll(struct ibv_cq_ex *ex)
{
	if (!from_ex(ex)->single_threaded)
		pthread_mutex_unlock(&from_ex(ex)->batch_mutex);
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	if (!from_ex(ex)->single_threaded)
		pthread_mutex_lock(&from_ex(ex)->batch_mutex);

	int ret = show_current(ex, CALL(ibv_start_poll, &from_ex(ex)->cq,
					attr && attr->comp_mask ? refuse_comp_mask(attr->comp_mask)
								: poll_current(from_ex(ex))));

	if (ret)
		end_poll(ex);
	return ret;
}

#define READER(type, name, value)                     \
	static type read_##name(struct ibv_cq_ex *ex) \
	{                                             \
		return from_ex(ex)->value;            \
	}

READER(enum ibv_wc_opcode, opcode, current.opcode)
READER(uint32_t, vendor_err, current.vendor_err)
READER(uint32_t, byte_len, current.byte_len)
READER(__be32, imm_data, current.imm_data)
READER(uint32_t, qp_num, current.qp_num)
READER(uint32_t, src_qp, current.src_qp)
READER(unsigned int, wc_flags, current.wc_flags)
READER(uint32_t, slid, current.slid)
READER(uint8_t, sl, current.sl)
READER(uint8_t, dlid_path_bits, current.dlid_path_bits)
READER(uint64_t, completion_ts, current_extras.time_ns)
READER(uint16_t, cvlan, current_extras.cvlan)
READER(uint32_t, flow_tag, current_extras.flow_tag)

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *ex)
{
	return os_wall_ns() - (os_now_ns() - read_completion_ts(ex));
}

static void read_tm_info(struct ibv_cq_ex *ex, struct ibv_wc_tm_info *info)
{
	*info = from_ex(ex)->current_extras.tm;
}

static int init_cq(struct cq_handle *handle, struct ibv_context *context,
		   const struct ibv_cq_init_attr_ex *attr)
{
	uint32_t flags = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
	bool has_parent = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD;
	struct channel *channel = attr->channel ? to_channel(attr->channel) : NULL;
	struct cq_spec spec = { attr->cqe,
				has_parent ? to_pd(attr->parent_domain) : NULL,
				channel,
				flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
				attr->wc_flags & EXTRA_FIELDS,
				attr->wc_flags & TIME_FIELDS };
	int ret = channel ? lifetimes_check_alive(&channel->object) : 0;

	if (ret)
		return ret;
	if (has_parent &&
	    (!spec.parent || !spec.parent->base || attr->parent_domain->context != context))
		return refuse(-EINVAL, "the CQ's parent_domain is no parent domain of its context");
	if (attr->comp_vector >= (uint32_t)context->num_comp_vectors)
		return refuse(-EINVAL, "completion vector %d is not below %d",
			      (int)attr->comp_vector, context->num_comp_vectors);
	if (channel && !object_belongs(&channel->object, to_context(context)))
		return refuse(-EINVAL, "the completion channel is of another context");
	if (attr->wc_flags & ~(uint64_t)KNOWN_FIELDS || attr->comp_mask & ~(uint32_t)KNOWN_ATTRS ||
	    flags & ~(uint32_t)KNOWN_FLAGS)
		return refuse(-EOPNOTSUPP,
			      "the CQ's wc_flags, comp_mask or flags ask for an unknown feature");
	if ((ret = cq_init(&handle->cq, to_context(context), &spec)))
		return ret;
	handle->ibv = (struct ibv_cq){ context,
				       attr->channel,
				       attr->cq_context,
				       handle->cq.record->id,
				       (int)handle->cq.capacity,
				       PTHREAD_MUTEX_INITIALIZER,
				       PTHREAD_COND_INITIALIZER };
	pthread_mutex_init(&handle->batch_mutex, NULL);
	handle->single_threaded =
		flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED || handle->cq.lock.is_eager;
	list_init(&handle->ready_node);
	list_init(&handle->unfinished_node);
	if (channel) {
		channel->ibv.refcnt++;
		handle->cq.record->waiter_bit = channel_bit(channel);
	}
	return 0;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct cq_handle *cq;
	int ret = CREATE(ibv_create_cq, to_context(context), cq, cq.object,
			 init_cq(cq, context, attr));

	if (ret)
		return as_object(ret, NULL);
	cq->ex.start_poll = start_poll;
	cq->ex.next_poll = next_poll;
	cq->ex.end_poll = end_poll;
	cq->ex.read_opcode = read_opcode;
	cq->ex.read_vendor_err = read_vendor_err;
	cq->ex.read_byte_len = read_byte_len;
	cq->ex.read_imm_data = read_imm_data;
	cq->ex.read_qp_num = read_qp_num;
	cq->ex.read_src_qp = read_src_qp;
	cq->ex.read_wc_flags = read_wc_flags;
	cq->ex.read_slid = read_slid;
	cq->ex.read_sl = read_sl;
	cq->ex.read_dlid_path_bits = read_dlid_path_bits;
	cq->ex.read_completion_ts = read_completion_ts;
	cq->ex.read_completion_wallclock_ns = read_completion_wallclock_ns;
	cq->ex.read_tm_info = read_tm_info;
	cq->ex.read_cvlan = read_cvlan;
	cq->ex.read_flow_tag = read_flow_tag;
	return &cq->ex;
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				    struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = (uint32_t)cqe,
					    .cq_context = cq_context,
					    .channel = channel,
					    .comp_vector = (uint32_t)comp_vector };

	return ibv_cq_ex_to_cq(create_cq_ex(context, &attr));
}

EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	int ret = CONTROL(ibv_resize_cq, to_cq(cq), cq_resize(to_cq(cq), cqe));

	if (!ret)
		cq->cqe = (int)to_cq(cq)->capacity;
	return as_errno(ret);
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	return as_errno(CONTROL(ibv_modify_cq, to_cq(cq), cq_moderate(to_cq(cq), attr)));
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return DESTROY(ibv_destroy_cq, to_cq(cq));
}

static int poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
	int got = CALL(ibv_poll_cq, to_cq(cq), cq_poll(to_cq(cq), num_entries, wc));

	if (debugging(process_session))
		receives_note_polled(&process_hca, wc, got);
	return got;
}

static int arm(struct cq *cq, bool solicited_only)
{
	int ret = object_check_own(&cq->object);

	if (ret || !cq_handle(cq)->ibv.channel)
		return ret;
	cq_arm(cq, solicited_only);
	if (cq_is_armed_with_completions(cq))
		channel_note_unfinished(cq);
	return 0;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return as_errno(CALL(ibv_req_notify_cq, to_cq(cq), arm(to_cq(cq), solicited_only)));
}

void verbs_add_cq_ops(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
	verbs->modify_cq = modify_cq;
	verbs->context.ops.poll_cq = poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
}
