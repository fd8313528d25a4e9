/*
 * The objects of a ConnectX, which commands name by number. Most stand on one of the adapter's,
 * which has the rules. Callers hold the adapter lock, unless told otherwise.
 */
#pragma once

#include "hca/mr.h"

enum fw_kind {
	FW_PD,
	FW_UMEM,
	FW_UAR,
	FW_CQ,
	FW_SRQ,
	FW_QP,
	FW_DCT,
	FW_MKEY,
	FW_PSV,
	FW_GENERAL_OBJECT,
	FW_TRANSPORT_DOMAIN,
	FW_TIS,
	FW_RQ,
	FW_SQ,
	FW_RQT,
	FW_TIR,
	FW_FLOW_COUNTER,
	FW_FLOW,
	FW_XRCD,
	FW_EQ,
	FW_Q_COUNTER,
	FW_FLOW_TABLE,
	FW_FLOW_GROUP,
	FW_KINDS
};

/* It bounds the host's memory that a guest can take up. */
#define MAX_GUEST_OBJECTS (1U << 18)

struct fw_object;

struct firmware {
	struct hca *hca;
	struct table objects;

	/* guest_init() sets these, if it is behind a PCI function. */
	struct fw_guest *guest;
	uint32_t memory_key;
	void (*on_destroy)(struct fw_object *object);
};

/* The memory that an object's queues lie in. */
enum fw_pin { PIN_DOORBELL_RECORD, PIN_RING, PIN_SECOND_RING, FW_PINS };

#define FW_MAX_USED 4

struct fw_object {
	struct firmware *firmware;
	struct context *context;
	uint32_t epoch;
	enum fw_kind kind;
	uint32_t place;	     /* in the table, from 1 */
	uint32_t number;     /* its place, unless the adapter gives it one */
	struct object *core; /* the adapter's, or NULL */
	/* Ends what the model has made for it. NULL where that is the front end's. */
	int (*end)(struct fw_object *object);
	/* May be NULL. For what is left to do once the adapter's object has gone. */
	void (*forget)(struct fw_object *object);
	uint32_t users;
	struct fw_object *used[FW_MAX_USED];
	struct mr *pins[FW_PINS];
	struct mkey *ring_key; /* in their place, for a guest */
	void *handle;	       /* the front end's */
};

/* Memory that commands name by a number and an offset. */
struct fw_umem {
	struct fw_object object;
	uint64_t address, length;
};

/* `size` is that of a structure which begins with the object. Returns it zeroed, or NULL. */
void *fw_create(struct firmware *firmware, struct context *context, enum fw_kind kind, size_t size);
/* Returns 0, or -EBUSY if others depend on it. A front end ends an object of its own before. */
int fw_destroy(struct fw_object *object);
int fw_check_unused(const struct fw_object *object);
void fw_use(struct fw_object *object, struct fw_object *used);

/* Needs no lock. Gives NULL unless the place has one of that kind, which is this process's own. */
void *fw_at(const struct firmware *firmware, enum fw_kind kind, uint32_t place);

static inline bool fw_is_inherited(const struct fw_object *object)
{
	return object->epoch != object->firmware->hca->session.epoch;
}

/* Such as "CQ". */
const char *fw_kind_name(enum fw_kind kind);

/*
 * Registers memory for the adapter's own use. Peers reach it too if it `is_shared`. Returns 0 or a
 * negative errno.
 */
int fw_pin(struct fw_object *object, enum fw_pin pin, struct span memory, bool is_shared,
	   struct dma_place *place);
void fw_unpin(struct fw_object *object, enum fw_pin pin);

/* Returns NULL without memory. Commands then name the front end's domain by its `number`. */
struct fw_object *fw_show_pd(struct firmware *firmware, struct pd *pd);

int fw_register_umem(struct fw_umem *umem, uint64_t address, uint64_t length, uint32_t access);

/* The key of a region that reads as zeros and takes any write, for every PD. 0 without memory. */
uint32_t fw_null_key(struct hca *hca, uint32_t device);

/* What keeps the frames of an object's queues from its other queues; see qp_loop_group(). */
static inline uint32_t fw_loop_group(const struct fw_object *domain)
{
	return 1U << 31 | member_slot(domain->context->session->id) << 21 |
	       domain->place % (1U << 21);
}
