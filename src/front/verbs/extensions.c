#include "front/verbs/extensions.h"

#include "front/verbs/destroy.h"

#include "front/verbs/qp.h"
#include "front/verbs/steering.h"
#include "front/verbs/wr.h"
#include "hca/qp_setup.h"

_Static_assert(offsetof(struct context_handle, extensions) ==
		       offsetof(struct context_handle, verbs.context) + sizeof(struct ibv_context),
	       "the header finds the table right behind the context");

static void query(struct softhcadv_caps *caps, size_t size)
{
	struct softhcadv_caps own = { 0 };

	if (!LOCKED(process_start()))
		own = (struct softhcadv_caps){ session_limits(process_session)->layout_entries,
					       process_session->subnet ? 0 : MAX_HAIRPIN_CHANNELS };
	memset(caps, 0, size);
	memcpy(caps, &own, min_u64(size, sizeof(own)));
}

static struct softhcadv_mkey *create_mkey(struct ibv_pd *pd, uint32_t max_entries)
{
	struct mkey_handle *handle;
	int ret = CREATE(softhcadv_create_mkey, to_pd(pd), handle, mkey.mr.object,
			 mkey_init(&handle->mkey, to_pd(pd), max_entries));

	return SHOW(ret, handle, pd, handle->mkey.mr.key, handle->mkey.mr.key);
}

static int destroy_mkey(struct softhcadv_mkey *mkey)
{
	return DESTROY(softhcadv_destroy_mkey, &to_mkey(mkey)->mr);
}

static void wr_reg(struct ibv_qp_ex *ex, struct softhcadv_mkey *mkey,
		   const struct softhcadv_reg *reg, bool has_keys,
		   const struct softhcadv_signature *signature)
{
	struct request *request = wr_add(ex, WR_REGISTER, 0);
	struct batch *batch = &container_of(ex, struct qp_handle, ex)->batch;
	struct registration_request *described;

	if (!request ||
	    (batch->error = mkey_describe(to_mkey(mkey), reg, has_keys, signature, &described)))
		return;
	mkey->lkey = mkey->rkey = reg->key;
	request->extra = described;
	request->flags |= REQUEST_HAS_EXTRA;
}

static int check_mkey(struct softhcadv_mkey *mkey, struct softhcadv_signature_error *error)
{
	return as_errno(CALL(softhcadv_check_mkey, &to_mkey(mkey)->mr,
			     mkey_take_error(to_mkey(mkey), error)));
}

static int block_loopback(struct ibv_qp *qp, bool blocks)
{
	return as_errno(CONTROL(softhcadv_block_multicast_loopback, to_qp(qp),
				qp_block_loopback(to_qp(qp), blocks)));
}

static struct softhcadv_hairpin *create_hairpin(struct ibv_pd *pd,
						const struct softhcadv_hairpin_attr *attr)
{
	bool has_peer = !attr->comp_mask && attr->peer && softhcadv_is_supported(attr->peer);
	struct hairpin_spec spec = { has_peer ? to_context(attr->peer) : NULL, attr->peer_port,
				     attr->channels };
	struct hairpin_handle *handle;
	int ret = CREATE(softhcadv_create_hairpin, to_pd(pd), handle, hairpin.object,
			 hairpin_init(&handle->hairpin, &handle->qp.qp, to_pd(pd), &spec)
				 ?: verbs_adopt(&handle->qp.qp.object, &handle->qp));

	if (!ret)
		handle->ibv.qp = verbs_as_qp(0, &handle->qp, pd->context, NULL, pd);
	return as_object(ret, handle);
}

static int destroy_hairpin(struct softhcadv_hairpin *hairpin)
{
	return DESTROY(softhcadv_destroy_hairpin, to_hairpin(hairpin));
}

static int query_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	return as_errno(CONTROL(softhcadv_query_wq, &to_wq(wq)->qp, verbs_query_wq(wq, attr)));
}

static int modify_table(struct ibv_rwq_ind_table *table,
			const struct ibv_rwq_ind_table_init_attr *attr)
{
	return as_errno(CONTROL(softhcadv_modify_ind_table, to_table(table),
				verbs_fill_table(to_table(table), NULL, attr)));
}

static int describe_table(struct table_handle *handle, struct ibv_rwq_ind_table_init_attr *attr)
{
	for (uint32_t i = 0; i < 1U << handle->table.log_size; i++)
		handle->queried[i] = handle->table.queues[i]->qp.object.handle;
	*attr = (struct ibv_rwq_ind_table_init_attr){ handle->table.log_size, handle->queried };
	return 0;
}

static int query_table(struct ibv_rwq_ind_table *table, struct ibv_rwq_ind_table_init_attr *attr)
{
	return as_errno(
		CONTROL(softhcadv_query_ind_table, to_table(table),
			describe_table(container_of(table, struct table_handle, ibv), attr)));
}

static int modify_rss(struct ibv_qp *qp, struct ibv_rwq_ind_table *table,
		      const struct ibv_rx_hash_conf *hash)
{
	return as_errno(CONTROL(softhcadv_modify_rss, to_qp(qp),
				rss_qp_modify(to_qp(qp), to_table(table), hash)));
}

/* A hairpin's table is its own, and has no handle. */
static int query_rss(struct ibv_qp *qp, struct ibv_rwq_ind_table **table,
		     struct ibv_rx_hash_conf *hash)
{
	struct rss_table *ours = NULL;
	int ret = CONTROL(softhcadv_query_rss, to_qp(qp), rss_qp_query(to_qp(qp), &ours, hash));

	if (!ret)
		*table = ours->object.handle;
	return as_errno(ret);
}

const struct softhcadv_ops verbs_extensions = {
	sizeof(verbs_extensions),
	query,
	create_mkey,
	destroy_mkey,
	wr_reg,
	check_mkey,
	block_loopback,
	create_hairpin,
	destroy_hairpin,
	query_wq,
	modify_table,
	query_table,
	modify_rss,
	query_rss,
};
