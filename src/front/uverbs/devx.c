/* DEVX, by which a program gives the firmware commands, and the memory and UARs that they name. */
#include "front/uar/uar.h"
#include "front/uverbs/mappings.h"
#include "mlx5/mailbox.h"

/* Each method has its command, and then the answer, after any handle. */
static int execute(struct ucall *call, uint16_t input_id, struct mailbox *mailbox)
{
	struct iovec in = ucall_input(call, input_id), out = ucall_output(call, input_id + 1);

	*mailbox = (struct mailbox){ mailbox->class, in.iov_base, out.iov_base,
				     in.iov_len,     out.iov_len, mailbox->object };
	return LOCKED(mailbox_execute(&process_firmware, ucall_context(call), mailbox));
}

static int run_general(struct ucall *call)
{
	return execute(call, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN, &(struct mailbox){ COMMAND_GENERAL });
}

static int create_object(struct ucall *call)
{
	struct mailbox mailbox = { COMMAND_CREATE };
	int ret = execute(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN, &mailbox);

	if (ret)
		return ret;
	call->made->fw = mailbox.object;
	mailbox.object->handle = call->made;
	if (mailbox.object->kind == FW_CQ)
		uar_note_cq(container_of(mailbox.object, struct fw_cq, object));
	ucall_give_handle(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, call->made->handle);
	return 0;
}

/* The object may be one that a verb has made. */
static int run_on_object(struct ucall *call, enum command_class class)
{
	const struct uobject *object = uobject_find(
		call->file, U_KINDS, ucall_handle(call, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE));

	if (!object || !object->fw)
		return object ? refuse(-EINVAL, "the firmware has no commands for such an object")
			      : refuse_as(-ENOENT);
	return execute(call, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN,
		       &(struct mailbox){ class, .object = object->fw });
}

static int modify_object(struct ucall *call)
{
	return run_on_object(call, COMMAND_MODIFY);
}

static int query_object(struct ucall *call)
{
	return run_on_object(call, COMMAND_QUERY);
}

static int register_umem(struct ucall *call)
{
	scoped_hca_lock(&process_hca);

	int ret = context_enter(ucall_context(call));
	struct fw_umem *umem = ret ? NULL : ucall_add_firmware(call, FW_UMEM, sizeof(*umem));

	if (!umem)
		return ret ?: refuse_as(-ENOMEM);
	ucall_give_handle(call, MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, call->made->handle);
	GIVE(call, MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, umem->object.number);
	return fw_register_umem(umem, NUMBER(call, MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR),
				NUMBER(call, MLX5_IB_ATTR_DEVX_UMEM_REG_LEN),
				(uint32_t)NUMBER(call, MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS));
}

static int allocate_uar(struct ucall *call)
{
	scoped_hca_lock(&process_hca);

	const struct fw_object *uar = ucall_add_firmware(call, FW_UAR, sizeof(*uar));

	if (!uar)
		return refuse_as(-ENOMEM);
	ucall_give_handle(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, call->made->handle);
	GIVE(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET,
	     (uint64_t){ os_page_size() * MAPPING_OF_UAR << MAPPING_KIND_SHIFT });
	GIVE(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, (uint32_t){ (uint32_t)os_page_size() });
	GIVE(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, uar->number);
	return 0;
}

/* An event goes to whoever has subscribed to it, so all vectors are alike. */
static int query_event_queue(struct ucall *call)
{
	uint32_t vector = (uint32_t)NUMBER(call, MLX5_IB_ATTR_DEVX_QUERY_EQN_USER_VEC);

	if (vector >= (uint32_t)call->file->ibv->num_comp_vectors)
		return refuse(-EINVAL, "completion vector %u is not below %d", vector,
			      call->file->ibv->num_comp_vectors);
	GIVE(call, MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN, (uint32_t){ vector % UINT8_MAX + 1 });
	return 0;
}

const struct method devx_methods[] = {
	{ MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER, run_general, VERB_mlx5dv_devx_general_cmd,
	  MAKES_NOTHING, 0, 2 },
	{ MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_QUERY_EQN, query_event_queue,
	  VERB_mlx5dv_devx_query_eqn, MAKES_NOTHING, 0, 2 },
	{ MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE, create_object,
	  VERB_mlx5dv_devx_obj_create, U_DEVX, 0, 3 },
	{ MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_MODIFY, modify_object,
	  VERB_mlx5dv_devx_obj_modify, MAKES_NOTHING, 0, 3 },
	{ MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_QUERY, query_object,
	  VERB_mlx5dv_devx_obj_query, MAKES_NOTHING, 0, 3 },
	{ MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG, register_umem,
	  VERB_mlx5dv_devx_umem_reg, U_UMEM, 0, 6 },
	{ MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC, allocate_uar,
	  VERB_mlx5dv_devx_alloc_uar, U_UAR, 0, 5 },
	{ 0 },
};
