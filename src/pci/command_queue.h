/* The command queue: one page of entries, each with its chains of mailboxes. */
#pragma once

#include "pci/state.h"

#define LOG_COMMAND_SLOTS 5
#define LOG_COMMAND_STRIDE 6

/* Carries out the command of each slot that has its bit. */
void command_queue_ring(struct function *function, uint32_t slots);
