#include "diag/object_text.h"

#include "hca/mr.h"
#include "hca/qp.h"

uint32_t object_number(const struct object *object)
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

const char *object_kind_name(const struct object *object)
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
		[OBJECT_CONTEXT] = "a context",
	};

	return names[object->kind];
}

struct object_text object_text(const struct object *object)
{
	const char *noun = object_kind_name(object);
	unsigned kind = object->kind;
	struct object_text name;

	if (kind == OBJECT_CONTEXT)
		snprintf(name.text, sizeof(name.text), "a context of %.16s",
			 object->context->device_name);
	else if (kind == RESOURCE_QP || kind == RESOURCE_MR || kind == RESOURCE_PD)
		snprintf(name.text, sizeof(name.text), "%s %#x", noun, object_number(object));
	else if (kind == RESOURCE_CQ || kind == RESOURCE_SRQ)
		snprintf(name.text, sizeof(name.text), "%s %u", noun, object_number(object));
	else
		snprintf(name.text, sizeof(name.text), "%s", noun);
	return name;
}
