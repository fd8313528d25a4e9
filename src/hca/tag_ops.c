#include "hca/tag_ops.h"

#include "hca/ring.h"
#include "hca/sq_post.h"
#include "ipc/doorbell.h"

int tags_post(struct srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad)
{
	int ret = srq->tags ? object_check_own(&srq->object)
			    : refuse(-EINVAL, "the SRQ does not match tags");

	if (!ret) {
		lock_acquire(&srq->cq->lock, LOCK_CQ);
		rings_drain(srq->cq);
		lock_acquire(&srq->rq.lock, LOCK_RQ);
		while (wr && !(ret = tags_operate(srq, wr)))
			wr = wr->next;
		lock_release(&srq->rq.lock, LOCK_RQ);
		lock_release(&srq->cq->lock, LOCK_CQ);
		doorbell_wake_sleepers(&srq->object.hca->session);
	}
	if (ret)
		*bad = wr;
	return ret;
}

static struct rendezvous *next_rendezvous(struct qp *qp)
{
	struct rendezvous *job = NULL;

	scoped_lock(&qp->recv_cq->lock, LOCK_CQ);
	if (!list_empty(&qp->rendezvous)) {
		job = container_of(qp->rendezvous.next, struct rendezvous, node);
		list_remove(&job->node);
	}
	return job;
}

void tags_start_rendezvous(struct qp *qp)
{
	struct rendezvous *job;

	while (qp->sq.posted - qp->sq.executed + 2 <= RENDEZVOUS_SLOTS &&
	       (job = next_rendezvous(qp))) {
		struct ibv_rvh source = rendezvous_source(job->header);
		struct ibv_sge fin = { (uintptr_t)job->header, job->header_bytes };

		job->header[0] = IBV_TMH_FIN;
		sq_enqueue(qp,
			   &(struct request){
				   job->wr_id, job->sges, be32toh(source.len), 0, IBV_WR_RDMA_READ,
				   REQUEST_IS_RENDEZVOUS, (uint8_t)job->num_sge,
				   .remote = { be64toh(source.va), be32toh(source.rkey) } });
		sq_enqueue(qp, &(struct request){ 0, &fin, fin.length, 0, IBV_WR_SEND,
						  REQUEST_IS_RENDEZVOUS | IBV_SEND_FENCE |
							  IBV_SEND_INLINE,
						  1 });
		free(job);
		sq_run(qp, false);
	}
}
