/* The function's life, and the accesses that a hypervisor passes on to it. */
#pragma once

#include "pci/state.h"

/* For the adapter, all of whose contexts are then functions. */
extern const struct front_end function_front_end;

/* Takes zeroed memory, which must last. Returns 0 or a negative errno. */
int function_init(struct function *function, struct hca *hca, uint32_t device);

/* It ends all that the guest has made, and keeps its memory mapped. */
void function_reset(struct function *function);

enum function_space { SPACE_CONFIG, SPACE_BAR };

/* These return 0, or -EINVAL for bytes outside the space. */
int function_read(struct function *function, enum function_space space, uint64_t offset,
		  uint8_t *to, uint32_t length);
int function_write(struct function *function, enum function_space space, uint64_t offset,
		   const uint8_t *from, uint32_t length);
