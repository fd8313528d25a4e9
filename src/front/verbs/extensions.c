/* What <softhca/dv.h> calls. */
#include "front/verbs/verbs.h"
#include "hca/mkey.h"
#include "steering/hairpin.h"

_Static_assert(offsetof(struct context, extensions) ==
		       offsetof(struct context, verbs.context) + sizeof(struct ibv_context),
	       "the header finds the table right behind the context");

static struct mkey *to_mkey(struct softhcadv_mkey *mkey)
{
	return container_of(mkey, struct mkey, dv);
}

static void query(struct softhcadv_caps *caps, size_t size)
{
	struct softhcadv_caps own = { 0 };

	if (!LOCKED(adapter_start()))
		own = (struct softhcadv_caps){ adapter_limits()->layout_entries,
					       session.subnet ? 0 : MAX_HAIRPIN_CHANNELS };
	memset(caps, 0, size);
	memcpy(caps, &own, min_u64(size, sizeof(own)));
}

static struct softhcadv_mkey *create_mkey(struct ibv_pd *pd, uint32_t max_entries)
{
	struct mkey *mkey = NULL;
	int ret = CONTROL(softhcadv_create_mkey, to_pd(pd),
			  mkey_create(to_pd(pd), max_entries, &mkey));

	return as_object(ret, mkey);
}

static int destroy_mkey(struct softhcadv_mkey *mkey)
{
	return as_errno(
		CONTROL(softhcadv_destroy_mkey, to_mkey(mkey)->mr, mr_destroy(to_mkey(mkey)->mr)));
}

static void wr_reg(struct ibv_qp_ex *ex, struct softhcadv_mkey *mkey,
		   const struct softhcadv_reg *reg, bool has_keys,
		   const struct softhcadv_signature *signature)
{
	struct request *request = verbs_wr_add(ex, WR_REGISTER, 0);
	struct sq *sq = &to_qp(&ex->qp_base)->sq;
	struct registration_request *described;

	if (!request ||
	    (sq->batch_error = mkey_describe(to_mkey(mkey), reg, has_keys, signature, &described)))
		return;
	request->extra = described;
	request->flags |= REQUEST_HAS_EXTRA;
}

static int check_mkey(struct softhcadv_mkey *mkey, struct softhcadv_signature_error *error)
{
	return as_errno(CALL(softhcadv_check_mkey, to_mkey(mkey)->mr,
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
	struct hairpin *hairpin = NULL;
	int ret = CONTROL(softhcadv_create_hairpin, to_pd(pd),
			  hairpin_create(to_pd(pd), attr, &hairpin));

	return as_object(ret, hairpin);
}

static int destroy_hairpin(struct softhcadv_hairpin *hairpin)
{
	return as_errno(CONTROL(softhcadv_destroy_hairpin, to_hairpin(hairpin),
				hairpin_destroy(to_hairpin(hairpin))));
}

static int query_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	return as_errno(
		CONTROL(softhcadv_query_wq, to_wq(wq)->qp, work_queue_query(to_wq(wq), attr)));
}

static int modify_table(struct ibv_rwq_ind_table *table,
			const struct ibv_rwq_ind_table_init_attr *attr)
{
	return as_errno(CONTROL(softhcadv_modify_ind_table, to_rss_table(table),
				rss_table_modify(to_rss_table(table), attr)));
}

static int query_table(struct ibv_rwq_ind_table *table, struct ibv_rwq_ind_table_init_attr *attr)
{
	const struct rss_table *ours = to_rss_table(table);

	return as_errno(CONTROL(
		softhcadv_query_ind_table, ours,
		(*attr = (struct ibv_rwq_ind_table_init_attr){ ours->log_size, ours->queues }, 0)));
}

static int modify_rss(struct ibv_qp *qp, struct ibv_rwq_ind_table *table,
		      const struct ibv_rx_hash_conf *hash)
{
	return as_errno(
		CONTROL(softhcadv_modify_rss, to_qp(qp), rss_qp_modify(to_qp(qp), table, hash)));
}

static int query_rss(struct ibv_qp *qp, struct ibv_rwq_ind_table **table,
		     struct ibv_rx_hash_conf *hash)
{
	return as_errno(
		CONTROL(softhcadv_query_rss, to_qp(qp), rss_qp_query(to_qp(qp), table, hash)));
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
