/*
 * One ioctl of libibverbs', with its attributes. The commands that it used to write come by an
 * ioctl too. Each handler holds uverbs_lock(), and returns 0 or a negative errno.
 */
#pragma once

#include "front/uverbs/objects.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

struct ucall {
	struct ufile *file;
	struct ib_uverbs_attr *attrs;
	uint32_t count;
	struct uobject
		*made; /* for a method that makes one; it is destroyed again after an error */
};

/* As an `object`: `id` is a command that used to be written, in its first or its extended form. */
#define WRITTEN UINT16_MAX
#define MAKES_NOTHING U_KINDS

struct method {
	uint16_t object, id;
	int (*handler)(struct ucall *call);
	enum verb verb; /* that it is told as */
	enum uobject_kind makes;
	/* Where the attributes end that it knows: libibverbs' own, and libmlx5's. */
	uint8_t common_attrs, driver_attrs;
};

/* An entry without a handler ends each. */
extern const struct method device_methods[], memory_methods[], queue_methods[], qp_methods[],
	flow_methods[], devx_methods[], devx_event_methods[], destroy_methods[];

/* NULL if it has not been given. */
struct ib_uverbs_attr *ucall_attr(const struct ucall *call, uint16_t id);

/* An attribute's bytes where they lie. A missing one is empty. */
struct iovec ucall_input(const struct ucall *call, uint16_t id);
struct iovec ucall_output(const struct ucall *call, uint16_t id);

/* What the caller's structure lacks is zeros, either way. */
void ucall_take(const struct ucall *call, uint16_t id, void *value, size_t size);
void ucall_give(const struct ucall *call, uint16_t id, const void *value, size_t size);

#define TAKE(type, call, id)                                 \
	({                                                   \
		type taken;                                  \
		ucall_take(call, id, &taken, sizeof(taken)); \
		taken;                                       \
	})
#define GIVE(call, id, ...) ucall_give(call, id, &(__VA_ARGS__), sizeof(__VA_ARGS__))
#define REQUEST(call, name) TAKE(struct ib_uverbs_##name, call, UVERBS_ATTR_CORE_IN)
#define RESPOND(call, name, ...) \
	GIVE(call, UVERBS_ATTR_CORE_OUT, (struct ib_uverbs_##name##_resp){ __VA_ARGS__ })
#define NUMBER(call, id) TAKE(uint64_t, call, id)

/* An attribute that is a handle or a descriptor. */
uint64_t ucall_handle(const struct ucall *call, uint16_t id);
void ucall_give_handle(const struct ucall *call, uint16_t id, uint64_t handle);

/* The verbs front end's object for a handle, or NULL with the reason. */
void *ucall_ibv(const struct ucall *call, enum uobject_kind kind, uint64_t handle);
/* The same for an attribute that may be missing. Sets `*error` for a bad one. */
void *ucall_optional(const struct ucall *call, enum uobject_kind kind, uint16_t id, int *error);

/* Keeps what a verb has made as the call's new object. */
/* NO-REASON: a verb that fails has told why. */
static inline int ucall_keep(const struct ucall *call, void *ibv)
{
	call->made->ibv = ibv;
	return ibv ? 0 : -errno;
}

/* With the adapter lock: gives the new object its part in the firmware. NULL without memory. */
void *ucall_add_firmware(const struct ucall *call, enum fw_kind kind, size_t size);

static inline struct context *ucall_context(const struct ucall *call)
{
	return to_context(call->file->ibv);
}
