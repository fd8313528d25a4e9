/* What the files that export libibverbs' functions share. */
#pragma once

#include "diag/calls.h"
#include "front/export.h"
#include "hca/context.h"

/* The header wraps these in macros; we define the functions behind them. */
#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/*
 * Runs an expression, which gives 0 or a negative errno, under the adapter lock. It keeps errno,
 * since librdmacm tidies up with verbs after a call of its own has failed.
 */
#define LOCKED(expression)                 \
	({                                 \
		int earlier_errno = errno; \
		adapter_lock();            \
		int result = (expression); \
		adapter_unlock();          \
		errno = earlier_errno;     \
		result;                    \
	})

/*
 * A verb on one of our objects, whose work gives a negative errno if it is refused. Checks and
 * faults come first, and `instead` is evaluated if they end the call.
 */
#define CALL_ELSE(verb, ours, work, instead)                                               \
	({                                                                                 \
		int outcome = debugging() ? calls_enter(VERB_##verb, &(ours)->object) : 0; \
		if (unlikely(outcome))                                                     \
			(void)(instead);                                                   \
		else                                                                       \
			outcome = (work);                                                  \
		if (unlikely(outcome < 0))                                                 \
			calls_refuse(VERB_##verb, &(ours)->object, outcome);               \
		outcome;                                                                   \
	})

#define CALL(verb, ours, work) CALL_ELSE(verb, ours, work, 0)

/* The same under the adapter lock. */
#define CONTROL(verb, ours, work) CALL(verb, ours, (explain_forget(), LOCKED(work)))

/* For a verb that has no object. `device` may be ANY_DEVICE. */
#define CALL_FOR_DEVICE(verb, device, work)                                          \
	({                                                                           \
		int outcome = debugging() ? calls_enter_device(verb, device, 0) : 0; \
		if (!outcome)                                                        \
			outcome = (work);                                            \
		if (outcome < 0)                                                     \
			calls_refuse(verb, NULL, outcome);                           \
		outcome;                                                             \
	})

#define refuse_comp_mask(mask) refuse(-EINVAL, "comp_mask is %#x, and must be 0", mask)

/* After a member has left: ends the contexts that were closed while it shared them. */
void verbs_sweep_contexts(void);

/* Each fills in its part of the tables through which the header's inline verbs call. */
void verbs_add_query_ops(struct verbs_context *verbs);
void verbs_add_memory_ops(struct verbs_context *verbs);
void verbs_add_cq_ops(struct verbs_context *verbs);
void verbs_add_qp_ops(struct verbs_context *verbs);
void verbs_add_steering_ops(struct verbs_context *verbs);
void verbs_add_wr_ops(struct ibv_qp_ex *qp);

extern const struct softhcadv_ops verbs_extensions;

/* qp_destroy() for any type. */
struct qp;
int verbs_destroy_qp(struct qp *qp);

struct srq;
int verbs_destroy_srq(struct srq *srq);

/* Adds to an ibv_wr_* batch. Returns the new request, or NULL if the batch has failed. */
struct request *verbs_wr_add(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t immediate);
