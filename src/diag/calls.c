#include "diag/calls.h"

#include "abi/injection_match.h"
#include "abi/names.h"
#include "diag/accesses.h"
#include "diag/lifetimes.h"
#include "diag/memcheck.h"
#include "diag/object_text.h"
#include "diag/trace.h"

static NOINLINE int meet_fault(struct session *session, enum verb verb, int32_t device,
			       uint32_t qpn)
{
	static _Atomic uint32_t draws[VERB_COUNT];
	struct fabric *fabric = session->fabric;
	struct fault_context fault_context = {
		{ { .run = debug_settings.run, qpn, device } }, 1, OPERATIONS, verb, draws[verb]++
	};
	struct process *process = &fault_context.ends->process;

	if (session->member) {
		*process = session->member->process;
	} else {
		process->pid = getpid();
		snprintf(process->name, sizeof(process->name), "%s", program_invocation_short_name);
	}

	const struct injection_record *fault =
		injection_strikes(fabric, INJECT_VERB, &fault_context);

	if (!fault)
		return 0;
	injection_explain(&fault->terms);
	return refuse_as(-fault->terms.error);
}

static bool has_faults(const struct session *session)
{
	return session->fabric && session->fabric->debug_flags & DEBUG_FLAG_OF(INJECT_VERB);
}

int calls_enter_device(struct session *session, enum verb verb, int32_t device, uint32_t qpn)
{
	if (trace_is_on(session))
		trace_enter(session, verb, NULL);
	return has_faults(session) ? meet_fault(session, verb, device, qpn) : 0;
}

static bool moves_data(enum verb verb)
{
	return (verb >= VERB_ibv_poll_cq && verb <= VERB_ibv_req_notify_cq) ||
	       verb == VERB_ibv_post_send || verb == VERB_ibv_wr_complete;
}

int calls_enter(enum verb verb, const struct object *object)
{
	struct session *session = &object->hca->session;

	if (trace_is_on(session))
		trace_enter(session, verb, object);
	if (moves_data(verb))
		memcheck_mute();
	if (unlikely(object->ended_at))
		return lifetimes_check_alive(object);
	return unlikely(has_faults(session))
		       ? meet_fault(session, verb,
				    object->context ? (int32_t)object->context->device : ANY_DEVICE,
				    object->kind == RESOURCE_QP ? object_number(object) : 0)
		       : 0;
}

void calls_leave(struct session *session, enum verb verb, int result)
{
	memcheck_unmute();
	accesses_judge_any(container_of(session, struct hca, session));
	if (trace_is_on(session))
		trace_leave(session, verb, result);
}

/* Programs ask these in order to get that answer. */
static bool is_an_answer(enum verb verb, int error)
{
	if (verb == VERB_ibv_get_async_event || verb == VERB_ibv_get_cq_event ||
	    verb == VERB_rdma_get_cm_event)
		return error == -EAGAIN || error == -EINTR;
	return verb == VERB_ibv_query_gid && error == -ENODATA;
}

void calls_refuse(struct session *session, enum verb verb, const struct object *object, int error)
{
	if (is_an_answer(verb, error))
		explain_forget();
	else if (object)
		tell(session, "%s on %s fails with %s", verb_name(verb), object_text(object).text,
		     error_name(-error));
	else
		tell(session, "%s fails with %s", verb_name(verb), error_name(-error));
}
