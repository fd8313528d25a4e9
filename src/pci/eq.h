/* Event queues, each with its MSI-X vector. */
#pragma once

#include "mlx5/command.h"
#include "mlx5/eqe.h"
#include "pci/state.h"

#define MAX_LOG_EQ 22

extern const struct command_entry eq_commands[];

/* The first that has asked for events of that type, or NULL. */
struct fw_object *eq_for_event(const struct function *function, enum eqe_type type);

/* `object` is an EQ, or NULL. */
void eq_post(struct fw_object *object, const struct eqe *eqe);

/* `value` has an EQ's number above its consumer counter. */
void eq_ring(struct function *function, uint32_t uar, uint32_t value, bool arms);
