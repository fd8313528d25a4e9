/* The configuration space. The hypervisor keeps the MSI-X table itself. */
#pragma once

#include "pci/state.h"

void config_reset(struct function *function);
void config_read(struct function *function, uint32_t offset, uint8_t *to, uint32_t length);
void config_write(struct function *function, uint32_t offset, const uint8_t *from, uint32_t length);
