/* The owner's side of a tag-matching SRQ: its list, its completions, and the rendezvous. */
#pragma once

#include "hca/qp.h"
#include "hca/tag_match.h"

/* The size of the send queue that such an SRQ takes over from each queue pair. */
#define RENDEZVOUS_SLOTS 16

/* A matched request whose data is still to be read. Under the CQ's lock. */
struct rendezvous {
	struct list node;
	uint64_t wr_id;
	uint32_t header_bytes, num_sge;
	struct ibv_sge sges[MAX_TAG_SGE];
	uint8_t header[MAX_RENDEZVOUS_BYTES];
};

static inline struct ibv_rvh rendezvous_source(const uint8_t *header)
{
	struct ibv_rvh source;

	memcpy(&source, header + sizeof(struct ibv_tmh), sizeof(source));
	return source;
}

/* These two need the adapter lock. */
int tags_create(struct srq *srq, const struct ibv_tm_cap *cap);
void tags_destroy(struct srq *srq);

/* These three need the locks of the CQ and the SRQ. */
int tags_operate(struct srq *srq, struct ibv_ops_wr *wr);

/* Returns false if the tag is not the QP's. */
bool tags_complete(struct qp *qp, const struct tag_note *note, struct ibv_wc *wc);

/* Frees a tag that an unfinished message has taken. Returns false if there is none. */
bool tags_take_back(struct qp *qp, uint64_t *wr_id);

/* The rest needs the queue pair's lock. */
void tags_end_request(struct qp *qp, const struct request *request, enum ibv_wc_status status);
void tags_drop_rendezvous(struct qp *qp);
