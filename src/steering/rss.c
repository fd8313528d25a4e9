#include "steering/rss.h"

#include "hca/internal.h"

static struct steering *steering_of(const struct object *object)
{
	return &object->hca->session.fabric->steering;
}

/* ---- Tables ---- */

static void count_as_user(const struct rss_table *table, int change)
{
	for (uint32_t i = 0; table->queues && i < 1U << table->log_size; i++)
		object_count_users(&table->queues[i]->qp.object, change);
}

static void serve_port(struct rss_table *table, uint8_t port_number)
{
	table->port_number = port_number;
	for (uint32_t i = 0; port_number && i < 1U << table->log_size; i++)
		work_queue_serve_port(table->queues[i], port_number);
}

void rss_serve_port(struct rss *rss, uint8_t port_number)
{
	if (rss->table->port_number != port_number)
		serve_port(rss->table, port_number);
}

int rss_table_modify(struct rss_table *table, uint32_t log_size, struct work_queue *const *queues)
{
	int ret = object_check(&table->object);

	if (ret)
		return ret;
	for (uint32_t i = 0; i < 1U << log_size; i++)
		if (!queues[i] || !object_belongs(&queues[i]->qp.object, table->object.context))
			return refuse(-EINVAL,
				      "entry %u of an indirection table is no WQ of its context",
				      i);

	struct rss_table_record *record = &steering_of(&table->object)->tables[table->index];
	struct work_queue **copy = malloc(sizeof(void *) << log_size);

	if (!copy)
		return refuse_memory("a table");
	for (uint32_t i = 0; i < 1U << log_size; i++) {
		copy[i] = queues[i];
		store_relaxed(&record->qpns[i], queues[i]->qp.qpn);
	}
	store_release(&record->log_size, log_size);
	count_as_user(table, -1);
	free(table->queues);
	table->queues = copy;
	table->log_size = log_size;
	count_as_user(table, 1);
	serve_port(table, table->port_number);
	return 0;
}

int rss_table_init(struct rss_table *table, struct context *context, uint32_t log_size,
		   struct work_queue *const *queues)
{
	int ret = object_init(&table->object, context, RESOURCE_RSS_TABLE);

	if (ret)
		return ret;
	ret = steering_claim(steering_of(&table->object), POOL_TABLES, context->session->id);
	if (ret < 0) {
		object_fini(&table->object);
		return refuse(ret, "the fabric has %u indirection tables already", MAX_RSS_TABLES);
	}
	table->index = (uint32_t)ret;
	if ((ret = rss_table_modify(table, log_size, queues)))
		rss_table_fini(table);
	return ret;
}

void rss_table_fini(struct rss_table *table)
{
	count_as_user(table, -1);
	steering_release(steering_of(&table->object), POOL_TABLES, table->index);
	object_fini(&table->object);
	free(table->queues);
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
		       : refuse(-EINVAL, "QP %#x is no RSS queue pair", qp->qpn);
}

int rss_qp_modify(struct qp *qp, struct rss_table *table, const struct ibv_rx_hash_conf *hash)
{
	struct rss *rss = qp->rss;
	int ret = check_is_rss(qp);

	if (ret || (hash && (ret = check_hash(hash))))
		return ret;
	if (table && !object_belongs(&table->object, qp->object.context))
		return refuse(-EINVAL, "the indirection table is of another context");

	struct rss_record *record = &steering_of(&qp->object)->rss[rss->index];

	if (table && rss->table) {
		object_count_users(&rss->table->object, -1);
		serve_port(table, rss->table->port_number);
	}
	if (table) {
		rss->table = table;
		object_count_users(&rss->table->object, 1);
		store_release(&record->table, table->index);
	}
	if (hash) {
		memmove(rss->key, hash->rx_hash_key, sizeof(rss->key));
		toeplitz_init(&record->toeplitz, rss->key);
		record->fields = rss->fields = (uint32_t)hash->rx_hash_fields_mask;
	}
	return 0;
}

void rss_qp_set_symmetry(struct qp *qp, bool is_symmetric)
{
	steering_of(&qp->object)->rss[qp->rss->index].fields =
		qp->rss->fields | (is_symmetric ? TOEPLITZ_SYMMETRIC : 0);
}

int rss_qp_query(struct qp *qp, struct rss_table **table, struct ibv_rx_hash_conf *hash)
{
	int ret = check_is_rss(qp);

	if (ret)
		return ret;
	*table = qp->rss->table;
	*hash = (struct ibv_rx_hash_conf){ IBV_RX_HASH_FUNC_TOEPLITZ, TOEPLITZ_KEY_BYTES,
					   qp->rss->key, qp->rss->fields };
	return 0;
}

int rss_qp_init(struct qp *qp, struct context *context, struct qp_spec spec,
		struct rss_table *table, const struct ibv_rx_hash_conf *hash)
{
	struct session *session = context->session;

	if (spec.type != frame_qp_type(session))
		return refuse(-EOPNOTSUPP, "RSS here is for type %s, not %s",
			      qp_type_name(frame_qp_type(session)), qp_type_name(spec.type));
	if (!table || !hash)
		return refuse(-EINVAL, "RSS needs both a hash and an indirection table");
	if (spec.srq || spec.recv_cq || spec.cap.max_recv_wr || spec.cap.max_send_wr)
		return refuse(-EINVAL, "an RSS queue pair has no queues of its own");
	if (spec.create_flags & IBV_QP_CREATE_CVLAN_STRIPPING)
		return refuse(-EOPNOTSUPP, "with RSS, each work queue strips VLAN tags or not");
	spec.transport = &qp_sends_nothing;
	spec.send_cq = spec.recv_cq = internal_cq(context->object.hca, context->device);

	struct rss *rss = spec.send_cq ? calloc(1, sizeof(*rss)) : NULL;

	if (!rss)
		return refuse_memory("an RSS queue pair");

	int index = steering_claim(steering_of(&context->object), POOL_RSS, session->id);
	int ret = index < 0 ? refuse(index, "the fabric has no room for another RSS queue pair")
			    : qp_init(qp, context, &spec);

	if (ret) {
		if (index >= 0)
			steering_release(steering_of(&context->object), POOL_RSS, (uint32_t)index);
		free(rss);
		return ret;
	}
	rss->index = (uint32_t)index;
	qp->rss = rss;
	qp->takes_no_receive = true;
	qp_set_trait(qp, QP_IS_RSS, true);
	if ((ret = rss_qp_modify(qp, table, hash)))
		rss_qp_fini(qp);
	return ret;
}

void rss_qp_fini(struct qp *qp)
{
	qp_fini(qp);
	if (qp->rss->table)
		object_count_users(&qp->rss->table->object, -1);
	steering_release(steering_of(&qp->object), POOL_RSS, qp->rss->index);
	free(qp->rss);
}
