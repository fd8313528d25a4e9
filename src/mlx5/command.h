/* What the files that carry out the firmware's commands share. */
#pragma once

#include "hca/srq.h"
#include "mlx5/firmware.h"
#include "mlx5/guest.h"
#include "proto/fields.h"

/* Shorter input reads as zeros up to here, and output has this much room. */
#define COMMAND_LEAST_INPUT 0x200
#define COMMAND_OUTPUT_BYTES 0x1010

enum {
	IN_OPCODE = FIELD(0x0, 16),
	IN_OP_MOD = FIELD(0x30, 16),
	IN_NUMBER = FIELD(0x48, 24),
	OUT_NUMBER = IN_NUMBER
};
/* The types of general object. */
enum { OBJECT_RESERVED_QPN = 0x2c, OBJECT_AV_QP_MAPPING = 0x3a };

/* Where most output has its context. */
#define OUT_CONTEXT_AT 0x10

struct command {
	struct firmware *firmware;
	struct context *context;
	const uint8_t *in;
	size_t in_length;
	uint8_t *out;
	struct fw_object *object; /* that it is for, or that it makes */
};

/*
 * Returns 0 or a negative errno, which becomes the status. For a command that makes an object,
 * `object` is a new one of the entry's size, which is destroyed again after an error.
 */
typedef int command_handler(struct command *command);

struct command_entry {
	uint16_t opcode;
	const char *name;
	command_handler *handler;
	uint32_t least_input;
	enum command_class {
		COMMAND_GENERAL,
		COMMAND_CREATE,
		COMMAND_MODIFY,
		COMMAND_QUERY,
		COMMAND_DESTROY
	} class;
	enum fw_kind kind; /* but for a general one */
	size_t size;
	uint32_t number_field; /* that names its object, if that is not IN_NUMBER */
};

/* An entry without a name ends each. */
extern const struct command_entry device_commands[], queue_commands[], qp_commands[],
	key_commands[], ethernet_commands[];
command_handler modify_tir;

/*
 * Gives `error`, with a reason that begins with the field and its value. A field's name here is the
 * manual's, in capitals, after that of its structure.
 */
#define refuse_field(error, data, field, ...) \
	(explain(__VA_ARGS__), command_explain_field(#field, field_get64(data, field)), (error))
#define bad_field(data, field, ...) refuse_field(-EINVAL, data, field, __VA_ARGS__)
void command_explain_field(const char *name, uint64_t value);

/* Gives 0, or -EINVAL for a field that asks for what the device lacks. */
#define check_zero(data, field) \
	(field_get64(data, field) ? bad_field(data, field, "which the device does not offer") : 0)

/* The object of this context that a field names, or NULL with the reason. */
#define FIND(command, kind, data, field) command_find(command, kind, #field, field_get(data, field))
void *command_find(const struct command *command, enum fw_kind kind, const char *name,
		   uint32_t number);

/* Where a guest's command has a list of pages, or of a key's entries. */
#define IN_LIST_AT 0x110

/* How a command says where a ring is. The fields are those of `context`. */
struct ring_fields {
	const uint8_t *context;
	uint32_t log_page_size; /* above that of 4 KiB */
	uint32_t page_offset;	/* in 64ths of a page */
};

/*
 * A ring's address, or a doorbell record's: in a program's umem, or in a guest's memory. Both give
 * 0, with the reason, if there is none such.
 */
#define FIND_RING(command, data, id_field, offset, length, ...)                            \
	((command)->firmware->guest                                                        \
		 ? command_list_ring(command, (struct ring_fields){ __VA_ARGS__ }, length) \
		 : FIND_MEMORY(command, data, id_field, offset, length))
#define FIND_RECORD(command, data, id_field, address_field)                                \
	((command)->firmware->guest                                                        \
		 ? field_get64(data, address_field)                                        \
			   ?: refuse_field(0U, data, address_field, "which is no address") \
		 : FIND_MEMORY(command, data, id_field, field_get64(data, address_field),  \
			       DOORBELL_RECORD_BYTES))

uint64_t command_list_ring(const struct command *command, struct ring_fields fields,
			   uint64_t length);

/* A guest may name PD 0 for a queue that needs none. */
#define FIND_PD(command, data, field) command_find_pd(command, #field, field_get(data, field))

struct pd *command_find_pd(const struct command *command, const char *name, uint32_t number);

/* The address of some bytes in a umem, which the new object then uses; or 0, with the reason. */
#define FIND_MEMORY(command, data, id_field, offset, length)                                    \
	command_find_memory(command, FIND(command, FW_UMEM, data, id_field), #id_field, offset, \
			    length)
uint64_t command_find_memory(const struct command *command, struct fw_umem *umem, const char *name,
			     uint64_t offset, uint64_t length);

static inline struct pd *fw_pd(const struct fw_object *object)
{
	return container_of(object->core, struct pd, object);
}

static inline struct srq *fw_srq(const struct fw_object *object)
{
	return object ? container_of(object->core, struct srq, object) : NULL;
}

/* A work queue's context, within that of an RMP, an RQ or an SQ. */
#define WQ_AT 0x30
enum {
	WQ_WQ_TYPE = FIELD(0x0, 4),
	WQ_WQ_SIGNATURE = FIELD(0x4, 1),
	WQ_PAGE_OFFSET = FIELD(0x2b, 5),
	WQ_PD = FIELD(0x48, 24),
	WQ_LOG_WQ_PG_SZ = FIELD(0x113, 5),
	WQ_UAR_PAGE = FIELD(0x68, 24),
	WQ_DBR_ADDR = FIELD(0x80, 64),
	WQ_LWM = FIELD(0x30, 16),
	WQ_LOG_WQ_STRIDE = FIELD(0x10c, 4),
	WQ_LOG_WQ_SZ = FIELD(0x11b, 5),
	WQ_DBR_UMEM_ID = FIELD(0x140, 32),
	WQ_WQ_UMEM_ID = FIELD(0x160, 32),
	WQ_WQ_UMEM_OFFSET = FIELD(0x180, 64),
};
enum { WQ_IS_LIST, WQ_IS_CYCLIC };

struct wq_memory {
	struct pd *pd;
	uint64_t wqes, doorbell_record;
	uint32_t log_size, log_stride;
};

int command_read_wq(const struct command *command, const uint8_t *wq, struct wq_memory *memory);
