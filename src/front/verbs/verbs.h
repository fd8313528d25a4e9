/* What the files that export libibverbs' functions share. */
#pragma once

#include "front/export.h"
#include "front/process.h"
#include "front/verbs/handles.h"

/* The header wraps these in macros; we define the functions behind them. */
#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/*
 * A verb on one of our objects, whose work gives a negative errno if it is refused. Checks and
 * faults come first, and `instead` is evaluated if they end the call.
 */
#define CALL_ELSE(verb, ours, work, instead)                                                  \
	({                                                                                    \
		bool is_watched = debugging(process_session);                                 \
		int outcome =                                                                 \
			unlikely(is_watched) ? calls_enter(VERB_##verb, &(ours)->object) : 0; \
		if (unlikely(outcome))                                                        \
			(void)(instead);                                                      \
		else                                                                          \
			outcome = (work);                                                     \
		if (unlikely(is_watched))                                                     \
			calls_leave(process_session, VERB_##verb, outcome);                   \
		if (unlikely(outcome < 0))                                                    \
			calls_refuse(process_session, VERB_##verb, &(ours)->object, outcome); \
		outcome;                                                                      \
	})

#define CALL(verb, ours, work) CALL_ELSE(verb, ours, work, 0)

/* The same under the adapter lock. */
#define CONTROL(verb, ours, work) CALL(verb, ours, (explain_forget(), LOCKED(work)))

#define refuse_comp_mask(mask) refuse(-EINVAL, "comp_mask is %#x, and must be 0", mask)

/*
 * Gives 0 or a negative errno, and allocates `handle`, whose object `made` is for `work` to
 * initialise.
 */
#define CREATE(verb, ours, handle, made, work)                                       \
	({                                                                           \
		(handle) = calloc(1, sizeof(*(handle)));                             \
		int created = CONTROL(verb, ours,                                  \
			!(handle) ? refuse_memory("the handle") : (work) ?: verbs_adopt(&(handle)->made, handle)); \
		if (created)                                                         \
			free(handle);                                                \
		(handle) = created ? NULL : (handle);                                \
		created;                                                             \
	})

/*
 * Ends a verb that creates: gives what the program sees, with these fields, or NULL after an error.
 */
#define SHOW(ret, handle, ...)        \
	((ret) ? as_object(ret, NULL) \
	       : ((handle)->ibv = (__typeof__((handle)->ibv)){ __VA_ARGS__ }, &(handle)->ibv))

static inline int verbs_adopt(struct object *object, void *handle)
{
	object->handle = handle;
	return 0;
}
