/*
 * What the kernel keeps for a program: its open devices, and their objects by handle. Each object
 * is one of the verbs front end's, one of the firmware's, or both. Callers hold uverbs_lock().
 */
#pragma once

#include "front/verbs/verbs.h"
#include "mlx5/firmware.h"

enum uobject_kind {
	/* The handles of these are their keys, by which other processes import them. */
	U_PD,
	U_MR,
	U_DM,
	U_MW,
	U_AH,
	U_XRCD,
	U_CQ,
	U_SRQ,
	U_QP,
	U_WQ,
	U_TABLE,
	U_FLOW,
	U_COUNTERS,
	U_MATCHER,
	U_DEVX,
	U_UMEM,
	U_UAR,
	/* These are known by a descriptor. */
	U_DEVICE,
	U_ASYNC_EVENTS,
	U_CHANNEL,
	U_DEVX_EVENTS,
	U_KINDS
};

struct uobject {
	struct ufile *file; /* NULL once that has been closed */
	enum uobject_kind kind;
	uint32_t handle, place;
	struct list node;
	void *ibv;	      /* the verbs front end's, or NULL */
	struct fw_object *fw; /* or NULL */
	void *data;	      /* its own, which free() destroys */
	int fd;		      /* or -1 */
	bool signals_all;     /* as a queue pair was made; libmlx5 sees to that */
	_Atomic bool
		may_lack_times; /* a CQ that was made without them, until libmlx5 first polls it */
	uint64_t user_handle;	/* libibverbs' structure for it */
	void *stock_call; /* of libmlx5's, where provider.c has put its own in that structure */
	_Atomic uint32_t completion_events, async_events; /* that the program has read */
	struct list subscriptions;			  /* see devx_events.c */
};

struct ufile {
	struct ibv_context *ibv; /* NULL if it could not be opened */
	int error;
	uint32_t number; /* among the program's devices */
	struct list objects;
	void *by_key;			    /* a tree of <search.h> */
	struct fw_object *transport_domain; /* or NULL, until it has a queue pair for frames */
	_Atomic bool is_mapped;		    /* by libmlx5, which keeps it open, as in Linux */
	uint16_t last_page;		    /* of device memory */
};

extern struct firmware process_firmware;

/* Its holder cannot be cancelled. */
void uverbs_lock(void);
void uverbs_unlock(void);

/* Returns NULL, with the reason, without memory. */
struct uobject *uobject_create(struct ufile *file, enum uobject_kind kind);
/* These two return 0 or a negative errno. */
int uobject_set_key(struct uobject *object, uint32_t key);
int uobject_set_fd(struct uobject *object, int fd);
void uobject_drop_fd(struct uobject *object);
/* For one whose `ibv` and `fw` have been destroyed. */
void uobject_free(struct uobject *object);

/* Returns NULL, with the reason, unless the file has one of that kind. U_KINDS stands for any. */
struct uobject *uobject_find(struct ufile *file, enum uobject_kind kind, uint64_t handle);

/* These two need no lock, and may give NULL. The first is for a handle that is no key. */
extern struct table uobjects;
static ALWAYS_INLINE struct uobject *uobject_at(uint32_t handle)
{
	return table_get(&uobjects, handle);
}
struct uobject *uobject_of_fd(int fd);
