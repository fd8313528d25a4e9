/* What a program has pointers to: each is libibverbs' structure, and then the adapter's object. */
#pragma once

#include "hca/dm.h"
#include "hca/mkey.h"
#include "hca/xrc_handle.h"
#include "steering/hairpin.h"
#include "steering/rule.h"

struct context_handle {
	/* Newer releases of libibverbs put further verbs in front, and must find none there. */
	void *later_verbs[64];
	struct verbs_context verbs;
	const struct softhcadv_ops *extensions; /* where <softhca/dv.h> looks */
	struct context context;
	bool lingers; /* the program has closed it, and other processes have not */
	_Atomic bool has_ended;
	struct list channels;
	pthread_mutex_t events_mutex; /* for `events`, and for those of its objects */
	struct list events;
};

struct channel {
	struct ibv_comp_channel ibv; /* its `refcnt` counts the CQs, under the adapter lock */
	struct object object;
	uint32_t serial;
	_Atomic bool has_ended; /* with its context */
	pthread_mutex_t mutex;
	struct list ready;	/* CQs with events */
	struct list unfinished; /* CQs that were armed with completions still in them */
};

struct pd_handle {
	struct ibv_pd ibv;
	struct pd pd;
	struct ibv_parent_domain_init_attr parent;
};

struct cq_handle {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct cq cq;

	/* Held from ibv_start_poll to ibv_end_poll, between which the program may post. */
	pthread_mutex_t batch_mutex;
	bool single_threaded;
	struct ibv_wc current;
	struct completion_extras current_extras;

	/* Under its channel's mutex. */
	struct list ready_node, unfinished_node;
	uint32_t pending, handed;
};

struct qp_handle {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	void *later_calls[8]; /* where newer headers than ours have further ibv_wr_* calls */
	bool is_extended;

	/* The ibv_wr_* batch that is being built in the send queue's next slots. */
	struct batch {
		struct lock lock; /* held from ibv_wr_start on; taken first by all who post */
		struct request *latest;
		uint32_t count;
		int error;
		bool needs_address;
	} batch;

	union {
		struct qp qp;
		struct xrc_handle xrc;
	};
};

struct table_handle {
	struct ibv_rwq_ind_table ibv;
	struct rss_table table;
	struct ibv_wq *queried[1 << MAX_RSS_TABLE_LOG];
};

struct hairpin_handle {
	struct softhcadv_hairpin ibv;
	struct hairpin hairpin;
	struct qp_handle qp;
};

/* The others have nothing else. */
#define HANDLE(name, given, ours) \
	struct name##_handle {    \
		struct given ibv; \
		struct ours name; \
	}

struct td {
	struct object object;
};

HANDLE(td, ibv_td, td);
HANDLE(ah, ibv_ah, ah);
HANDLE(mr, ibv_mr, mr);
HANDLE(mw, ibv_mw, mw);
HANDLE(dm, ibv_dm, dm);
HANDLE(srq, ibv_srq, srq);
HANDLE(xrcd, ibv_xrcd, xrcd);
HANDLE(wq, ibv_wq, work_queue);
HANDLE(rule, ibv_flow, rule);
HANDLE(counters, ibv_counters, rule_counters);
HANDLE(mkey, softhcadv_mkey, mkey);

/* to_pd() and its like give the adapter's object for the program's pointer, and NULL for NULL. */
#define CONVERT(name, given, ours)                                           \
	static ALWAYS_INLINE struct ours *to_##name(const struct given *ibv) \
	{                                                                    \
		return ibv ? &((struct name##_handle *)ibv)->name : NULL;    \
	}

CONVERT(pd, ibv_pd, pd)
CONVERT(td, ibv_td, td)
CONVERT(ah, ibv_ah, ah)
CONVERT(mr, ibv_mr, mr)
CONVERT(mw, ibv_mw, mw)
CONVERT(dm, ibv_dm, dm)
CONVERT(cq, ibv_cq, cq)
CONVERT(qp, ibv_qp, qp)
CONVERT(srq, ibv_srq, srq)
CONVERT(xrcd, ibv_xrcd, xrcd)
CONVERT(wq, ibv_wq, work_queue)
CONVERT(rule, ibv_flow, rule)
CONVERT(counters, ibv_counters, rule_counters)
CONVERT(table, ibv_rwq_ind_table, rss_table)
CONVERT(mkey, softhcadv_mkey, mkey)
CONVERT(hairpin, softhcadv_hairpin, hairpin)

static inline struct context *to_context(struct ibv_context *context)
{
	return &container_of(context, struct context_handle, verbs.context)->context;
}

static inline struct context_handle *context_handle(const struct context *context)
{
	return container_of(context, struct context_handle, context);
}

static inline struct channel *to_channel(struct ibv_comp_channel *channel)
{
	return container_of(channel, struct channel, ibv);
}

static ALWAYS_INLINE struct cq_handle *cq_handle(const struct cq *cq)
{
	return container_of(cq, struct cq_handle, cq);
}

static ALWAYS_INLINE struct qp_handle *qp_handle(const struct qp *qp)
{
	return container_of(qp, struct qp_handle, qp);
}
