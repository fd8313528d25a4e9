/* The BAR: the initialisation segment, and then the UARs. Its registers are big-endian. */
#pragma once

#include "pci/state.h"

#define HEALTH_END 0x240

uint32_t bar_register(struct function *function, uint32_t offset);
void bar_read(struct function *function, uint32_t offset, uint8_t *to, uint32_t length);
void bar_write(struct function *function, uint32_t offset, const uint8_t *from, uint32_t length);
