/* The adapter's events, as the entries of an event queue. These need no lock. */
#pragma once

#include "mlx5/firmware.h"

enum eqe_type {
	EQE_COMPLETION = 0x00,
	EQE_PATH_MIGRATED = 0x01,
	EQE_ESTABLISHED = 0x02,
	EQE_SQ_DRAINED = 0x03,
	EQE_CQ_ERROR = 0x04,
	EQE_WQ_FATAL = 0x05,
	EQE_MIGRATION_FAILED = 0x07,
	EQE_PORT_CHANGE = 0x09,
	EQE_COMMANDS = 0x0a,
	EQE_INVALID_REQUEST = 0x10,
	EQE_ACCESS_ERROR = 0x11,
	EQE_SRQ_FATAL = 0x12,
	EQE_LAST_WQE = 0x13,
	EQE_SRQ_LIMIT = 0x14,
};

struct eqe {
	uint8_t reserved_0, type, reserved_2, subtype, reserved_4[28];
	uint8_t data[32];
};

/* Whether an object of that kind can have the event. FW_KINDS stands for none. */
bool eqe_is_for(uint32_t type, enum fw_kind kind);

/* The model's object for a CQ, an SRQ or a queue pair of the adapter's, or NULL. */
struct fw_object *eqe_source(const struct firmware *firmware, const struct object *object);

/* `source` is NULL for an event of a port. Returns false if a ConnectX has no such event. */
bool eqe_describe(struct eqe *eqe, const struct fw_object *source, enum ibv_event_type type,
		  uint32_t port);
void eqe_describe_completion(struct eqe *eqe, const struct fw_object *cq);
