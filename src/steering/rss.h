/* Indirection tables, and the queue pairs that spread frames over them. Needs the adapter lock. */
#pragma once

#include "steering/work_queue.h"

struct rss_table {
	struct ibv_rwq_ind_table ibv;
	struct object object;
	uint32_t log_size;
	struct ibv_wq **queues;
	uint8_t port_number; /* of the last rule that led to it, or 0 */
};

/* What an RSS queue pair has instead of queues. */
struct rss {
	uint32_t index; /* of its record */
	struct rss_table *table;
	uint8_t key[TOEPLITZ_KEY_BYTES];
	uint32_t fields;
};

static inline struct rss_table *to_rss_table(struct ibv_rwq_ind_table *table)
{
	return container_of(table, struct rss_table, ibv);
}

int rss_table_create(struct context *context, const struct ibv_rwq_ind_table_init_attr *attr,
		     struct rss_table **result);
int rss_table_modify(struct rss_table *table, const struct ibv_rwq_ind_table_init_attr *attr);
int rss_table_destroy(struct rss_table *table);

#define RSS_ATTRS (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)

int rss_qp_create(struct context *context, const struct ibv_qp_init_attr_ex *attr,
		  struct qp **result);
/* What is NULL stays as it is. */
int rss_qp_modify(struct qp *qp, struct ibv_rwq_ind_table *table,
		  const struct ibv_rx_hash_conf *hash);
int rss_qp_query(struct qp *qp, struct ibv_rwq_ind_table **table, struct ibv_rx_hash_conf *hash);
int rss_qp_destroy(struct qp *qp);

/* Has its work queues' traffic counted at this port. */
void rss_serve_port(struct rss *rss, uint8_t port_number);
