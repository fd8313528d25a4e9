/* The performance management agent of every node (IBTA 16.1). */
#pragma once

#include "abi/subnet.h"

/* Carries out a Get or a Set that came to an end port, and returns the status. */
int pma_answer(struct subnet *subnet, uint32_t port, uint8_t *mad);
