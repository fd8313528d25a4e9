#include "front/uverbs/dispatch.h"

#include "front/uverbs/destroy.h"

static const struct method *find_method(uint16_t object, uint64_t id)
{
	static const struct method *const tables[] = { device_methods,	   memory_methods,
						       queue_methods,	   qp_methods,
						       flow_methods,	   devx_methods,
						       devx_event_methods, destroy_methods };

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		for (const struct method *method = tables[i]; method->handler; method++)
			if (method->object == object && method->id == id)
				return method;
	return NULL;
}

static int check_attrs(const struct method *method, const struct ucall *call)
{
	for (const struct ib_uverbs_attr *attr = call->attrs;
	     method->object != WRITTEN && attr < call->attrs + call->count; attr++) {
		unsigned end = attr->attr_id & UVERBS_ID_NS_MASK ? method->driver_attrs
								 : method->common_attrs;

		if (attr->flags & UVERBS_ATTR_F_MANDATORY &&
		    (attr->attr_id & ~(unsigned)UVERBS_ID_NS_MASK) >= end)
			return refuse(-EOPNOTSUPP, "the device has no attribute %#x for it",
				      attr->attr_id);
	}
	return 0;
}

static int run(const struct method *method, struct ucall *call)
{
	int ret = check_attrs(method, call);

	if (ret)
		return ret;
	if (method->makes != MAKES_NOTHING &&
	    !(call->made = uobject_create(call->file, method->makes)))
		return refuse_as(-ENOMEM);
	return method->handler(call);
}

/* The verbs front end does the same for its own verbs. */
static int run_and_tell(const struct method *method, struct ucall *call)
{
	bool is_mlx5s = method->verb >= VERB_mlx5dv_devx_general_cmd &&
			method->verb <= VERB_mlx5dv_query_port;
	int ret = 0;

	explain_forget();
	if (is_mlx5s && debugging(process_session))
		ret = calls_enter_device(process_session, method->verb,
					 (int32_t)ucall_context(call)->device, 0);
	ret = ret ?: run(method, call);
	if (is_mlx5s && debugging(process_session))
		calls_leave(process_session, method->verb, ret);
	if (ret && explain_has_reason())
		calls_refuse(process_session, method->verb, NULL, ret);
	if (ret && call->made)
		uobject_destroy(call->made, NULL);
	return ret;
}

/* NO-REASON: libibverbs asks in order to learn what the kernel has. */
int uverbs_dispatch(struct ufile *file, struct ib_uverbs_ioctl_hdr *header)
{
	struct ucall call = { file, header->attrs, header->num_attrs };
	bool is_written = header->object_id == UVERBS_OBJECT_DEVICE &&
			  header->method_id == UVERBS_METHOD_INVOKE_WRITE;
	uint64_t id =
		is_written ? NUMBER(&call, UVERBS_ATTR_WRITE_CMD) & IB_USER_VERBS_CMD_COMMAND_MASK
			   : header->method_id;
	const struct method *method = find_method(is_written ? WRITTEN : header->object_id, id);

	/* That is how it learns that commands need not be written. */
	if (is_written && id == IB_USER_VERBS_CMD_QUERY_DEVICE &&
	    !ucall_attr(&call, UVERBS_ATTR_CORE_OUT))
		return -ENOSPC;
	if (!file->ibv)
		return file->error;
	return method ? run_and_tell(method, &call) : is_written ? -EOPNOTSUPP : -EPROTONOSUPPORT;
}
