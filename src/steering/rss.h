/* Indirection tables, and the queue pairs that spread frames over them. Needs the adapter lock. */
#pragma once

#include "hca/qp_setup.h"
#include "steering/work_queue.h"

struct rss_table {
	struct object object;
	uint32_t index; /* of its record */
	uint32_t log_size;
	struct work_queue **queues;
	uint8_t port_number; /* of the last rule that led to it, or 0 */
};

/* What an RSS queue pair has instead of queues. */
struct rss {
	uint32_t index; /* of its record */
	struct rss_table *table;
	uint8_t key[TOEPLITZ_KEY_BYTES];
	uint32_t fields;
};

/* `log_size` is at most MAX_RSS_TABLE_LOG. */
int rss_table_init(struct rss_table *table, struct context *context, uint32_t log_size,
		   struct work_queue *const *queues);
int rss_table_modify(struct rss_table *table, uint32_t log_size, struct work_queue *const *queues);
void rss_table_fini(struct rss_table *table);

/* `spec` needs no transport and no CQ. */
int rss_qp_init(struct qp *qp, struct context *context, struct qp_spec spec,
		struct rss_table *table, const struct ibv_rx_hash_conf *hash);
/* What is NULL stays as it is. */
int rss_qp_modify(struct qp *qp, struct rss_table *table, const struct ibv_rx_hash_conf *hash);
void rss_qp_set_symmetry(struct qp *qp, bool is_symmetric);
int rss_qp_query(struct qp *qp, struct rss_table **table, struct ibv_rx_hash_conf *hash);
void rss_qp_fini(struct qp *qp);

/* Has its work queues' traffic counted at this port. */
void rss_serve_port(struct rss *rss, uint8_t port_number);
