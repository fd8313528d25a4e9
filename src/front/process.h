/* The one adapter of a process that has loaded the library, and the layers that stand on it. */
#pragma once

#include "abi/model.h"
#include "diag/calls.h"

extern struct hca process_hca;
/* That of the library. Each has its own definition. */
extern const enum model process_model;

#define process_session (&process_hca.session)

/*
 * Runs an expression, which gives 0 or a negative errno, under the adapter lock. It keeps errno,
 * since librdmacm tidies up with verbs after a call of its own has failed.
 */
#define LOCKED(expression)                 \
	({                                 \
		int earlier_errno = errno; \
		hca_lock(&process_hca);    \
		int result = (expression); \
		hca_unlock(&process_hca);  \
		errno = earlier_errno;     \
		result;                    \
	})

/* For a verb that has no object. `device` may be ANY_DEVICE. */
#define CALL_FOR_DEVICE(verb, device, work)                                                  \
	({                                                                                   \
		bool is_watched = debugging(process_session);                                \
		int outcome = unlikely(is_watched)                                           \
				      ? calls_enter_device(process_session, verb, device, 0) \
				      : 0;                                                   \
		if (!outcome)                                                                \
			outcome = (work);                                                    \
		if (unlikely(is_watched))                                                    \
			calls_leave(process_session, verb, outcome);                         \
		if (outcome < 0)                                                             \
			calls_refuse(process_session, verb, NULL, outcome);                  \
		outcome;                                                                     \
	})

/* What the progress thread tells the front ends, with the adapter lock. */
struct process_events {
	void (*member_left)(void);
	void (*fabric_lost)(void);
	/* May be NULL. At each wake-up; it returns when it is due again. */
	uint64_t (*serve)(void);
};

/* Before any verb is called. */
void process_init(const struct front_end *front, struct process_events events);

/*
 * With the adapter lock: joins the fabric and starts the progress thread, once. Returns 0 or a
 * negative errno.
 */
int process_start(void);

/*
 * For pthread_atfork(). The child is no member of the fabric, and joins as a new one if it uses a
 * verb.
 */
void process_before_fork(void);
void process_after_fork(void);
void process_in_child(void);

void process_finish(void);
