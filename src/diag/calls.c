#include "diag/calls.h"

#include "abi/names.h"
#include "diag/lifetimes.h"
#include "hca/mr.h"
#include "hca/qp.h"
#include "hca/srq.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static uint32_t number_of(const struct object *object)
{
	switch (object->kind) {
	case RESOURCE_QP:
		return container_of(object, struct qp, object)->qpn;
	case RESOURCE_MR:
		return container_of(object, struct mr, object)->key;
	case RESOURCE_PD:
		return container_of(object, struct pd, object)->handle;
	case RESOURCE_CQ:
		return container_of(object, struct cq, object)->number;
	case RESOURCE_SRQ:
		return container_of(object, struct srq, object)->number;
	default:
		return 0;
	}
}

struct object_text object_text(const struct object *object)
{
	static const char *const names[] = {
		[RESOURCE_PD] = "PD",
		[RESOURCE_AH] = "an address handle",
		[RESOURCE_MR] = "region",
		[RESOURCE_MW] = "a window",
		[RESOURCE_CQ] = "CQ",
		[RESOURCE_SRQ] = "SRQ",
		[RESOURCE_QP] = "QP",
		[RESOURCE_XRCD] = "an XRC domain",
		[RESOURCE_TD] = "a thread domain",
		[RESOURCE_DM] = "device memory",
		[RESOURCE_RULE] = "a flow rule",
		[RESOURCE_RSS_TABLE] = "an indirection table",
		[RESOURCE_COUNTERS] = "a set of counters",
		[RESOURCE_HAIRPIN] = "a hairpin",
		[OBJECT_CHANNEL] = "a completion channel",
	};
	unsigned kind = object->kind;
	struct object_text name;

	if (kind == OBJECT_CONTEXT)
		snprintf(name.text, sizeof(name.text), "a context of %.16s",
			 object->context->device_name);
	else if (kind == RESOURCE_QP || kind == RESOURCE_MR || kind == RESOURCE_PD)
		snprintf(name.text, sizeof(name.text), "%s %#x", names[kind], number_of(object));
	else if (kind == RESOURCE_CQ || kind == RESOURCE_SRQ)
		snprintf(name.text, sizeof(name.text), "%s %u", names[kind], number_of(object));
	else
		snprintf(name.text, sizeof(name.text), "%s", names[kind]);
	return name;
}

int calls_enter_device(struct session *session, enum verb verb, int32_t device, uint32_t qpn)
{
	static _Atomic uint32_t draws[VERB_COUNT];
	struct fabric *fabric = session->fabric;

	if (!fabric || !(fabric->debug_flags & DEBUG_FLAG_OF(INJECT_VERB)))
		return 0;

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

int calls_enter(enum verb verb, const struct object *object)
{
	int ret = lifetimes_check_alive(object);

	return ret ? ret
		   : calls_enter_device(&object->hca->session, verb,
					object->context ? (int32_t)object->context->device
							: ANY_DEVICE,
					object->kind == RESOURCE_QP ? number_of(object) : 0);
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
