#include "steering/rss.h"

#include <stdlib.h>

static struct steering *steering(void)
{
	return &session.fabric->steering;
}

/* ---- Tables ---- */

static int check_queues(const struct context *context,
			const struct ibv_rwq_ind_table_init_attr *attr)
{
	if (attr->comp_mask || attr->log_ind_tbl_size > MAX_RSS_TABLE_LOG || !attr->ind_tbl)
		return refuse(-EINVAL,
			      "an indirection table needs queues, no comp_mask, and a "
			      "log_ind_tbl_size up to %u, not %u",
			      MAX_RSS_TABLE_LOG, attr->log_ind_tbl_size);
	for (uint32_t i = 0; i < 1U << attr->log_ind_tbl_size; i++)
		if (!attr->ind_tbl[i] ||
		    !object_belongs(&to_wq(attr->ind_tbl[i])->qp->object, context))
			return refuse(-EINVAL,
				      "entry %u of an indirection table is no WQ of its context",
				      i);
	return 0;
}

static void count_as_user(const struct rss_table *table, int change)
{
	for (uint32_t i = 0; table->queues && i < 1U << table->log_size; i++)
		object_count_users(&to_wq(table->queues[i])->qp->object, change);
}

static void serve_port(struct rss_table *table, uint8_t port_number)
{
	table->port_number = port_number;
	for (uint32_t i = 0; port_number && i < 1U << table->log_size; i++)
		work_queue_serve_port(to_wq(table->queues[i]), port_number);
}

void rss_serve_port(struct rss *rss, uint8_t port_number)
{
	if (rss->table->port_number != port_number)
		serve_port(rss->table, port_number);
}

int rss_table_modify(struct rss_table *table, const struct ibv_rwq_ind_table_init_attr *attr)
{
	int ret = object_check(&table->object);

	if (ret || (ret = check_queues(table->object.context, attr)))
		return ret;

	struct rss_table_record *record = &steering()->tables[table->ibv.ind_tbl_num];
	struct ibv_wq **queues = malloc(sizeof(void *) << attr->log_ind_tbl_size);

	if (!queues)
		return refuse_memory("a table");
	for (uint32_t i = 0; i < 1U << attr->log_ind_tbl_size; i++) {
		queues[i] = attr->ind_tbl[i];
		store_relaxed(&record->qpns[i], queues[i]->wq_num);
	}
	store_release(&record->log_size, attr->log_ind_tbl_size);
	count_as_user(table, -1);
	free(table->queues);
	table->queues = queues;
	table->log_size = attr->log_ind_tbl_size;
	count_as_user(table, 1);
	serve_port(table, table->port_number);
	return 0;
}

int rss_table_create(struct context *context, const struct ibv_rwq_ind_table_init_attr *attr,
		     struct rss_table **result)
{
	struct rss_table *table = object_create(context, RESOURCE_RSS_TABLE, sizeof(*table),
						offsetof(struct rss_table, object));

	if (!table)
		return refuse_as(-errno);

	int index = steering_claim(steering(), POOL_TABLES, session.id);

	table->ibv = (struct ibv_rwq_ind_table){ &context->verbs.context, index, index };

	int ret = index < 0 ? refuse(index, "the fabric has %u indirection tables already",
				     MAX_RSS_TABLES)
			    : rss_table_modify(table, attr);

	if (ret)
		rss_table_destroy(table);
	else
		*result = table;
	return ret;
}

int rss_table_destroy(struct rss_table *table)
{
	int ret = object_check_unused(&table->object);

	if (ret)
		return ret;
	if (!object_is_inherited(&table->object) && table->ibv.ind_tbl_num >= 0) {
		count_as_user(table, -1);
		steering_release(steering(), POOL_TABLES, (uint32_t)table->ibv.ind_tbl_num);
	}
	object_fini(&table->object);
	free(table->queues);
	object_free(table, &table->object);
	return 0;
}

/* ---- Queue pairs ---- */

static int check_hash(const struct ibv_rx_hash_conf *hash)
{
	if (hash->rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ ||
	    hash->rx_hash_fields_mask & ~(uint64_t)TOEPLITZ_FIELDS)
		return refuse(-EOPNOTSUPP,
			      "RSS has hash function %u and fields %#x, not %u and %#llx",
			      IBV_RX_HASH_FUNC_TOEPLITZ, TOEPLITZ_FIELDS, hash->rx_hash_function,
			      (unsigned long long)hash->rx_hash_fields_mask);
	if (hash->rx_hash_key_len != TOEPLITZ_KEY_BYTES || !hash->rx_hash_key)
		return refuse(-EINVAL, "an RSS key has %u bytes, not %u", TOEPLITZ_KEY_BYTES,
			      hash->rx_hash_key ? hash->rx_hash_key_len : 0);
	return 0;
}

static int check_is_rss(const struct qp *qp)
{
	return qp->rss ? object_check(&qp->object)
		       : refuse(-EINVAL, "QP %#x is no RSS queue pair", qp->ibv.qp_num);
}

int rss_qp_modify(struct qp *qp, struct ibv_rwq_ind_table *table,
		  const struct ibv_rx_hash_conf *hash)
{
	struct rss *rss = qp->rss;
	int ret = check_is_rss(qp);

	if (ret || (hash && (ret = check_hash(hash))))
		return ret;
	if (table && !object_belongs(&to_rss_table(table)->object, qp->object.context))
		return refuse(-EINVAL, "the indirection table is of another context");

	struct rss_record *record = &steering()->rss[rss->index];

	if (table && rss->table) {
		object_count_users(&rss->table->object, -1);
		serve_port(to_rss_table(table), rss->table->port_number);
	}
	if (table) {
		rss->table = to_rss_table(table);
		object_count_users(&rss->table->object, 1);
		store_release(&record->table, (uint32_t)table->ind_tbl_num);
	}
	if (hash) {
		memmove(rss->key, hash->rx_hash_key, sizeof(rss->key));
		toeplitz_init(&record->toeplitz, rss->key);
		record->fields = rss->fields = (uint32_t)hash->rx_hash_fields_mask;
	}
	return 0;
}

int rss_qp_query(struct qp *qp, struct ibv_rwq_ind_table **table, struct ibv_rx_hash_conf *hash)
{
	int ret = check_is_rss(qp);

	if (ret)
		return ret;
	*table = &qp->rss->table->ibv;
	*hash = (struct ibv_rx_hash_conf){ IBV_RX_HASH_FUNC_TOEPLITZ, TOEPLITZ_KEY_BYTES,
					   qp->rss->key, qp->rss->fields };
	return 0;
}

static int check_shape(const struct ibv_qp_init_attr_ex *attr)
{
	if (attr->qp_type != frame_qp_type())
		return refuse(-EOPNOTSUPP, "RSS here is for type %s, not %s",
			      qp_type_name(frame_qp_type()), qp_type_name(attr->qp_type));
	if (~attr->comp_mask & RSS_ATTRS || !attr->rwq_ind_tbl)
		return refuse(-EINVAL, "RSS needs both a hash and an indirection table");
	if (attr->srq || attr->recv_cq || attr->cap.max_recv_wr || attr->cap.max_send_wr)
		return refuse(-EINVAL, "an RSS queue pair has no queues of its own");
	if (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS &&
	    attr->create_flags & IBV_QP_CREATE_CVLAN_STRIPPING)
		return refuse(-EOPNOTSUPP, "with RSS, each work queue strips VLAN tags or not");
	return 0;
}

/* Every queue pair has a CQ, so this one gets one of the library's, which the program never sees.
 */
static int create_body(struct context *context, const struct ibv_qp_init_attr_ex *attr,
		       struct qp **result)
{
	struct ibv_qp_init_attr_ex body = { 0 };
	struct context *internal = context_internal(context->device);
	struct cq *cq;
	int ret = internal ? cq_create(internal, &(struct ibv_cq_init_attr_ex){ 1 }, &cq)
			   : refuse_memory("a queue pair");

	if (ret)
		return ret;
	memcpy(&body, attr, offsetof(struct ibv_qp_init_attr_ex, source_qpn));
	body.comp_mask &= ~(uint32_t)(RSS_ATTRS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
	if (body.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS &&
	    body.create_flags & IBV_QP_CREATE_SOURCE_QPN)
		body.source_qpn = attr->source_qpn;
	body.send_cq = body.recv_cq = &cq->ibv;
	ret = qp_create(context, &body, &qp_sends_nothing, result);
	if (ret) {
		cq_destroy(cq);
		cq_free(cq, false);
		return ret;
	}
	(*result)->ibv.send_cq = (*result)->ibv.recv_cq = NULL;
	(*result)->takes_no_receive = true;
	qp_set_trait(*result, QP_IS_RSS, true);
	return 0;
}

int rss_qp_create(struct context *context, const struct ibv_qp_init_attr_ex *attr,
		  struct qp **result)
{
	int ret = context_enter(context);

	if (ret || (ret = check_shape(attr)))
		return ret;

	struct rss *rss = calloc(1, sizeof(*rss));
	int index = rss ? steering_claim(steering(), POOL_RSS, session.id)
			: refuse_memory("a queue pair");

	ret = index < 0 ? refuse(index, "the fabric has no room for another RSS queue pair")
			: create_body(context, attr, result);
	if (ret) {
		if (index >= 0)
			steering_release(steering(), POOL_RSS, (uint32_t)index);
		free(rss);
		return ret;
	}
	rss->index = (uint32_t)index;
	(*result)->rss = rss;
	ret = rss_qp_modify(*result, attr->rwq_ind_tbl, &attr->rx_hash_conf);
	if (ret) {
		rss_qp_destroy(*result);
		qp_free(*result, false);
	}
	return ret;
}

int rss_qp_destroy(struct qp *qp)
{
	int ret = qp_destroy(qp);

	if (ret)
		return ret;
	if (!object_is_inherited(&qp->object)) {
		cq_destroy(qp->recv_cq);
		cq_free(qp->recv_cq, false);
		if (qp->rss->table)
			object_count_users(&qp->rss->table->object, -1);
		steering_release(steering(), POOL_RSS, qp->rss->index);
	}
	free(qp->rss);
	return 0;
}
