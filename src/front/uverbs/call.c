#include "front/uverbs/call.h"

struct ib_uverbs_attr *ucall_attr(const struct ucall *call, uint16_t id)
{
	for (uint32_t i = 0; i < call->count; i++)
		if (call->attrs[i].attr_id == id)
			return &call->attrs[i];
	return NULL;
}

/* Input of up to 8 bytes is in the attribute itself. */
struct iovec ucall_input(const struct ucall *call, uint16_t id)
{
	struct ib_uverbs_attr *attr = ucall_attr(call, id);

	if (!attr)
		return (struct iovec){ 0 };
	return (struct iovec){ attr->len <= sizeof(attr->data) ? &attr->data
							       : to_pointer(attr->data),
			       attr->len };
}

struct iovec ucall_output(const struct ucall *call, uint16_t id)
{
	struct ib_uverbs_attr *attr = ucall_attr(call, id);

	if (!attr)
		return (struct iovec){ 0 };
	attr->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
	return (struct iovec){ to_pointer(attr->data), attr->len };
}

static void copy_padded(void *to, size_t size, const void *from, size_t length)
{
	if (size)
		memset(to, 0, size);
	if (size && length)
		memcpy(to, from, min_u64(size, length));
}

void ucall_take(const struct ucall *call, uint16_t id, void *value, size_t size)
{
	struct iovec given = ucall_input(call, id);

	copy_padded(value, size, given.iov_base, given.iov_len);
}

void ucall_give(const struct ucall *call, uint16_t id, const void *value, size_t size)
{
	struct iovec room = ucall_output(call, id);

	copy_padded(room.iov_base, room.iov_len, value, size);
}

uint64_t ucall_handle(const struct ucall *call, uint16_t id)
{
	const struct ib_uverbs_attr *attr = ucall_attr(call, id);

	return attr ? attr->data : UINT64_MAX;
}

void ucall_give_handle(const struct ucall *call, uint16_t id, uint64_t handle)
{
	struct ib_uverbs_attr *attr = ucall_attr(call, id);

	if (attr)
		attr->data = handle;
}

void *ucall_ibv(const struct ucall *call, enum uobject_kind kind, uint64_t handle)
{
	const struct uobject *object = uobject_find(call->file, kind, handle);

	return object ? object->ibv : NULL;
}

void *ucall_optional(const struct ucall *call, enum uobject_kind kind, uint16_t id, int *error)
{
	void *ibv = ucall_attr(call, id) ? ucall_ibv(call, kind, ucall_handle(call, id)) : NULL;

	if (!ibv && ucall_attr(call, id))
		*error = refuse_as(-EINVAL);
	return ibv;
}

void *ucall_add_firmware(const struct ucall *call, enum fw_kind kind, size_t size)
{
	struct fw_object *fw = call->made->fw =
		fw_create(&process_firmware, ucall_context(call), kind, size);

	if (fw)
		fw->handle = call->made;
	return fw;
}
