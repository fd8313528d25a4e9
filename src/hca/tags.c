#include "hca/tags.h"

#include "hca/indirect.h"
#include "ipc/doorbell.h"

/* A handle is a tag's number below the low bits of its serial. */
#define NUMBER_BITS 16

/* Under the SRQ's lock. */
struct tags {
	struct tag_list *list;
	uint32_t capacity, free_count;
	uint64_t serial;
	struct {
		uint64_t wr_id, serial;
		uint32_t free_number;
	} notes[];
};

static size_t list_bytes(uint32_t capacity)
{
	return sizeof(struct tag_list) + capacity * sizeof(struct tag_record);
}

int tags_create(struct srq *srq, const struct ibv_tm_cap *cap)
{
	const struct limits *limits = session_limits(&srq->object.hca->session);

	if (!cap->max_num_tags || cap->max_num_tags > limits->tags ||
	    cap->max_ops > limits->tag_ops)
		return refuse(-EINVAL,
			      "an SRQ of %u tags and %u operations is outside 1 to %u, and %u",
			      cap->max_num_tags, cap->max_ops, limits->tags, limits->tag_ops);

	struct tags *tags = calloc(1, sizeof(*tags) + cap->max_num_tags * sizeof(*tags->notes));

	if (!tags || !(srq->rq.record->tags = heap_alloc(&srq->object.hca->session.heap,
							 list_bytes(cap->max_num_tags)))) {
		free(tags);
		return refuse_memory("a tag list");
	}
	tags->capacity = cap->max_num_tags;
	tags->list = arena_at(&srq->object.hca->session.arena, srq->rq.record->tags);
	*tags->list = (struct tag_list){ 0 };
	srq->tags = tags;
	return 0;
}

void tags_destroy(struct srq *srq)
{
	heap_free(&srq->object.hca->session.heap, srq->rq.record->tags,
		  list_bytes(srq->tags->capacity));
	free(srq->tags);
}

static uint64_t release(struct tags *tags, uint32_t number)
{
	store_relaxed(&tags->list->tags[number].claim, 0);
	tags->notes[tags->free_count++].free_number = number;
	return tags->notes[number].wr_id;
}

static int add(struct tags *tags, struct ibv_ops_wr *wr)
{
	uint32_t end = load_relaxed(&tags->list->end), num_sge = (uint32_t)wr->tm.add.num_sge;

	if (num_sge > MAX_TAG_SGE)
		return refuse(-EINVAL, "a tag has %d SGEs, and may have %d", wr->tm.add.num_sge,
			      MAX_TAG_SGE);
	if (!tags->free_count && end == tags->capacity)
		return refuse(-ENOMEM, "the tag list is full, at %u", end);

	uint32_t number = tags->free_count ? tags->notes[--tags->free_count].free_number : end;
	struct tag_record *record = &tags->list->tags[number];

	record->tag = wr->tm.add.tag & wr->tm.add.mask;
	record->mask = wr->tm.add.mask;
	record->num_sge = num_sge;
	for (uint32_t i = 0; i < num_sge; i++)
		record->sges[i] = wr->tm.add.sg_list[i];
	tags->notes[number].wr_id = wr->tm.add.recv_wr_id;
	tags->notes[number].serial = ++tags->serial;
	store_release(&record->claim, tags->serial);
	store_release(&tags->list->end, (uint32_t)max_u64(end, number + 1));
	wr->tm.handle = (uint32_t)tags->serial << NUMBER_BITS | number;
	return 0;
}

static enum ibv_wc_status delete_tag(struct tags *tags, uint32_t handle)
{
	uint32_t number = handle % (1U << NUMBER_BITS);
	uint64_t serial = number < load_relaxed(&tags->list->end) ? tags->notes[number].serial : 0;

	if (!serial || ((uint32_t)serial << NUMBER_BITS | number) != handle ||
	    !atomic_compare_exchange_strong(&tags->list->tags[number].claim, &serial, 0))
		return refuse(IBV_WC_TM_ERR,
			      "tag %#x cannot be deleted: it has matched, or is no tag", handle);
	release(tags, number);
	return IBV_WC_SUCCESS;
}

/* Lets the new tags match, if the program has seen every unexpected message. */
static bool synchronise(struct tags *tags, uint32_t unexpected)
{
	uint64_t phase = load_relaxed(&tags->list->phase);

	while (phase >> 32 == unexpected)
		if (atomic_compare_exchange_weak(&tags->list->phase, &phase,
						 (uint64_t)unexpected << 32 |
							 (uint32_t)tags->serial))
			return true;
	return false;
}

static void report(struct cq *cq, struct qp *qp, struct ibv_wc wc)
{
	cq->next_extras.tm = (struct ibv_wc_tm_info){ 0 };

	struct completion *entry = cq_append(cq);

	if (!entry)
		return;
	*entry = (struct completion){ wc, qp ? &qp->sq.user : NULL };
	cq_notify(cq, wc.status);
}

int tags_operate(struct srq *srq, struct ibv_ops_wr *wr)
{
	struct ibv_wc wc = { wr->wr_id, .opcode = IBV_WC_TM_ADD + wr->opcode };
	int ret = 0;

	if (wr->opcode == IBV_WR_TAG_ADD)
		ret = add(srq->tags, wr);
	else if (wr->opcode == IBV_WR_TAG_DEL)
		wc.status = delete_tag(srq->tags, wr->tm.handle);
	else if (wr->opcode != IBV_WR_TAG_SYNC)
		ret = refuse(-EINVAL, "opcode %u is unknown", wr->opcode);
	if (ret)
		return ret;
	wc.wc_flags = synchronise(srq->tags, wr->tm.unexpected_cnt) ? 0 : IBV_WC_TM_SYNC_REQ;
	if (wc.status)
		tell(&srq->object.hca->session,
		     "the tag operation with wr_id %" PRIu64 " ends with %s", wc.wr_id,
		     status_name(wc.status));
	if (wc.status || wr->flags & IBV_OPS_SIGNALED)
		report(srq->cq, NULL, wc);
	return 0;
}

/* Returns false if the buffer is too short, or there is no memory. */
static bool queue_rendezvous(struct qp *qp, const struct tag_record *record,
			     const struct tag_note *note, const struct ibv_wc *wc)
{
	struct rendezvous *job = calloc(1, sizeof(*job));
	uint32_t left = be32toh(rendezvous_source(note->header).len);

	for (; job && left && job->num_sge < record->num_sge; job->num_sge++) {
		struct ibv_sge *sge = &job->sges[job->num_sge];

		*sge = record->sges[job->num_sge];
		sge->length = (uint32_t)min_u64(sge->length, left);
		left -= sge->length;
	}
	if (!job || left) {
		free(job);
		return false;
	}
	job->wr_id = wc->wr_id;
	job->header_bytes = (uint32_t)min_u64(wc->byte_len, sizeof(job->header));
	memcpy(job->header, note->header, job->header_bytes);
	list_append(&qp->rendezvous, &job->node);
	doorbell_ring_self(qp->session, DOORBELL_QP, qp->index);
	return true;
}

/* The program gets as much of the request as fits, and must finish it. */
static void leave_to_program(struct qp *qp, const struct tag_record *record,
			     const struct tag_note *note, struct ibv_wc *wc)
{
	struct scatter_list list;
	uint64_t room = 0;

	for (uint32_t i = 0; i < record->num_sge; i++)
		room += record->sges[i].length;
	wc->byte_len = (uint32_t)min_u64(min_u64(wc->byte_len, room), sizeof(note->header));
	wc->status = !tag_scatter(&qp->session->arena, qp->rq->record, note, wc->byte_len, &list) &&
				     indirect_copy_in(qp->session, &list, note->header)
			     ? refuse(IBV_WC_TM_RNDV_INCOMPLETE,
				      "a rendezvous of %u bytes met a tag with %" PRIu64,
				      be32toh(rendezvous_source(note->header).len), room)
			     : refuse_as(IBV_WC_LOC_PROT_ERR);
	qp_tell_failure(qp, "tagged receive", wc->wr_id, wc->status);
}

bool tags_complete(struct qp *qp, const struct tag_note *note, struct ibv_wc *wc)
{
	struct tags *tags = qp->srq->tags;
	struct ibv_tmh header;

	if (!tags || note->number >= load_relaxed(&tags->list->end) ||
	    load_acquire(&tags->list->tags[note->number].claim) != claim_by(qp->qpn))
		return false;

	const struct tag_record *record = &tags->list->tags[note->number];

	memcpy(&header, note->header, sizeof(header));
	qp->recv_cq->next_extras.tm =
		(struct ibv_wc_tm_info){ be64toh(header.tag), be32toh(header.app_ctx) };
	wc->wr_id = tags->notes[note->number].wr_id;
	wc->wc_flags |= IBV_WC_TM_MATCH;
	if (note->outcome == TAG_EAGER) {
		wc->wc_flags |= IBV_WC_TM_DATA_VALID;
		wc->byte_len -= (uint32_t)sizeof(header);
	} else if (queue_rendezvous(qp, record, note, wc)) {
		wc->byte_len = be32toh(rendezvous_source(note->header).len);
	} else {
		leave_to_program(qp, record, note, wc);
	}
	release(tags, note->number);
	return true;
}

bool tags_take_back(struct qp *qp, uint64_t *wr_id)
{
	struct tags *tags = qp->srq ? qp->srq->tags : NULL;

	for (uint32_t i = 0; tags && i < load_relaxed(&tags->list->end); i++) {
		if (load_relaxed(&tags->list->tags[i].claim) == claim_by(qp->qpn)) {
			*wr_id = release(tags, i);
			return true;
		}
	}
	return false;
}

void tags_end_request(struct qp *qp, const struct request *request, enum ibv_wc_status status)
{
	struct cq *cq = qp->recv_cq;

	scoped_lock(&cq->lock, LOCK_CQ);
	if (request->opcode == IBV_WR_RDMA_READ) {
		report(cq, qp,
		       (struct ibv_wc){ request->wr_id, status, IBV_WC_TM_RECV,
					.byte_len = status ? 0 : request->length, .qp_num = qp->qpn,
					.wc_flags = status ? 0 : IBV_WC_TM_DATA_VALID });
	} else if (!list_empty(&qp->rendezvous)) {
		doorbell_ring_self(qp->session, DOORBELL_QP, qp->index);
	}
}

void tags_drop_rendezvous(struct qp *qp)
{
	scoped_lock(&qp->recv_cq->lock, LOCK_CQ);
	list_for_each(struct rendezvous, job, &qp->rendezvous, node)
		free(job);
	list_init(&qp->rendezvous);
}
